"""The state of the serving units, and what is alive in their cgroups."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._core.errors import Failure, ReadError
from ..._core.spelling import option
from ..._os import cgroups
from ..._os.system import Account, System
from ..units import DOWN_STATES, Run, ServingUnit, Unit, UnitName, UnitReading
from . import systemctl

_USER_UNIT_FOLDERS = (
    "{home}/.config/systemd/user",
    "{home}/.local/share/systemd/user",
    "/etc/systemd/user",
    "/usr/local/lib/systemd/user",
    "/usr/lib/systemd/user",
)
_BEGAN, _ENDED = "ActiveEnterTimestampMonotonic", "ActiveExitTimestampMonotonic"
_PROPERTIES = ("MainPID", "ControlGroup", "Job", "Type", "RemainAfterExit", "ExecMainStatus", "Result", _BEGAN, _ENDED)


def has_processes(system: System, service: str) -> bool:
    return bool(cgroups.read_cgroup(system, f"/system.slice/{service}"))


def read_units(system: System, entries: Sequence[ServingUnit], *_unused: object) -> UnitReading:
    """The units of one manager."""
    names, user = [entry.unit.name for entry in entries], entries[0].unit.user
    found = _ask(system, None, names) if user is None else _ask_user(system, user, names)
    units: dict[UnitName, tuple[Unit, ...]] = {}
    failures = []
    for entry, unit in zip(entries, found):
        if not (unit.exists or unit.running or entry.optional):
            cause = f"unit {entry.unit} does not exist; correct the name, or move it to {option('optional_units')}"
            failures.append(Failure(cause, permanent=True))
        units[entry.unit] = (unit,)
    return UnitReading(units, tuple(failures))


def _ask(system: System, account: Account | None, names: Sequence[str]) -> list[Unit]:
    answers = systemctl.Systemctl(system, account).show(names, (*_PROPERTIES, "Conflicts"))
    user = account.name if account else None
    return [_unit(system, user, answer)._replace(why_idle=_why_idle(answer, answers)) for answer in answers]


def _why_idle(answer: systemctl.Properties, listed: Sequence[systemctl.Properties]) -> str | None:
    if answer.get("Type") == "oneshot" and answer.get("RemainAfterExit") != "yes":
        return "runs only once"
    for other in (other for other in listed if other["ActiveState"] not in DOWN_STATES):
        if other["Id"] in answer.get("Conflicts", "").split() or answer["Id"] in other.get("Conflicts", "").split():
            return f"would stop {other['Id']}"
    return None


def _ask_user(system: System, user: str, names: Sequence[str]) -> list[Unit]:
    account = system.account(user)
    if account is None:
        return [Unit(name, user, exists=False) for name in names]
    try:
        return _ask(system, account, names)
    except ReadError:
        # Without linger or a login the user has no manager, and so no unit of theirs can be running.
        manager, boot = systemctl.Systemctl(system).show([f"user@{account.uid}.service", "multi-user.target"], ["Job"])
        if manager["ActiveState"] not in DOWN_STATES or system.uid() not in (0, account.uid):
            raise
        if manager.get("Job") or (boot.get("Job") and lingers(system, account.name)):
            raise ReadError(f"the manager of {account.name} is about to start, and may start their units") from None
    return [Unit(name, account.name, exists=_has_unit_file(system, account, name)) for name in names]


def lingers(system: System, user: str) -> bool:
    return system.exists(f"/var/lib/systemd/linger/{user}")


def _has_unit_file(system: System, account: Account, name: str) -> bool:
    files = {name, re.sub(r"@.*\.", "@.", name)}
    return any(
        system.exists(f"{folder.format(home=account.home)}/{file}") for folder in _USER_UNIT_FOLDERS for file in files
    )


def _unit(system: System, user: str | None, answer: systemctl.Properties) -> Unit:
    cgroup = answer.get("ControlGroup") or None
    pids = cgroups.read_cgroup(system, cgroup) if cgroup else []
    main_pid, is_down = answer.get("MainPID", ""), answer["ActiveState"] in DOWN_STATES
    boot = system.clock() - system.uptime()
    began, ended = (int(answer.get(key) or 0) / 1e6 for key in (_BEGAN, _ENDED))
    # A stop leaves a unit failed too, if its process exits with the signal's code or has to be killed.
    was_stopped = answer.get("ExecMainStatus") in ("130", "143") or answer.get("Result") == "timeout"
    return Unit(
        name=answer["Id"],
        user=user,
        exists=answer["LoadState"] != "not-found",
        state=answer["ActiveState"],
        sub_state=answer["SubState"],
        pid=(int(main_pid) if main_pid.isdecimal() else 0) or min(pids, default=0) or None,
        cgroup=cgroup,
        processes=len(pids),
        host_memory=cgroups.memory_of(system, cgroup, pids) if cgroup else 0,
        start_queued=is_down and bool(answer.get("Job")),
        last_run=(Run(boot + began, boot + ended) if is_down else Run(boot + began)) if began else None,
        crashed=answer["ActiveState"] == "failed" and not was_stopped,
    )
