"""The timer that runs the watchdog, on the machine that has the inventory.

Its units are named after their text, so systemd has never seen a changed one, and loads it with no reload. Their
variables are in `/etc/gpufleet/gpufleet-watchdog-*.env`, for root alone.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.errors import OptionError, ReadError, Refused
from .._os.machine import PRIVATE, Machine
from .._workloads.systemd.control import Control
from .._workloads.systemd.own_unit import UNITS_FOLDER, OwnUnit, file_word
from .._workloads.systemd.systemctl import variable_line
from .._workloads.units import UnitName

_SETTINGS = "/etc/gpufleet"
_TO_TRY, _LINES = 1800.0, 12
_ADVICE = (
    "There, target and subject are watchdog_target and watchdog_subject. If a host could not be reached or changed, "
    "that user needs an SSH key that works without an agent, and sudo without a password."
)
_SERVICE_TEXT = """\
[Unit]
Description=Restart the pairs that are not ready (gpufleet.admission)
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=oneshot
{settings}
ExecStart={command}
SyslogIdentifier=gpufleet-watchdog
"""
_TIMER_TEXT = """\
[Unit]
Description=Run the watchdog of gpufleet.admission

[Timer]
OnActiveSec={interval:.0f}
OnUnitInactiveSec={interval:.0f}
AccuracySec=1
"""


class Run(NamedTuple):
    """How one round of the watchdog is run."""

    argv: Sequence[str]
    user: str
    folder: str
    env: Mapping[str, str]  # It can hold secrets.
    interval: float

    @property
    def for_systemd(self) -> list[str]:
        """The words, with no variable for systemd to fill in."""
        return [word.replace("$", "$$") for word in self.argv]


class WatchdogTimer:
    """A machine has one for each subject."""

    def __init__(self, machine: Machine, subject: str | None) -> None:
        self._machine, self._control = machine, Control(machine)
        self._prefix = "-".join(["gpufleet-watchdog", *re.findall(r"[A-Za-z0-9]+", subject or "")[:4]])[:80]
        self._prefix += f"-{_digest(subject)[:4]}" if subject else ""

    def install(self, run: Run, check_mode: bool) -> dict[str, Any]:
        name = f"{self._prefix}-{_digest((_SERVICE_TEXT, _TIMER_TEXT, run._replace(env={})))}"
        timer, files = UnitName(f"{name}.timer"), _timer_of(name)
        is_up = not self._control.status([timer], strict=True)[timer].is_down and files.is_enabled(self._machine)
        has_variables = self._machine.read_optional(f"{_SETTINGS}/{name}.env") == _variables(run)
        changed = not (is_up and has_variables and self._installed() == [name])
        if changed and not check_mode:
            self._machine.check_root()
            try:
                self._try(f"{name}-trial", run)
                self._write(name, run)
                self._control.start_and_wait(timer)
                files.enable(self._machine)
                self._remove([each for each in self._installed() if each != name])
            except (OSError, ReadError) as error:
                raise Refused(f"The watchdog was not installed: {error}") from None
        return {"changed": changed, "timer": timer.name}

    def remove(self, check_mode: bool) -> dict[str, Any]:
        names = self._installed()
        if names and not check_mode:
            self._machine.check_root()
            self._remove(names)
        return {"changed": bool(names)}

    def _write(self, name: str, run: Run) -> None:
        self._machine.write(f"{_SETTINGS}/{name}.env", _variables(run).encode(), PRIVATE)
        command = " ".join(map(file_word, run.for_systemd))
        settings = "\n".join(_settings(name, run)).replace("%", "%%")
        OwnUnit(f"{name}.service").write(self._machine, _SERVICE_TEXT.format(settings=settings, command=command))
        _timer_of(name).write(self._machine, _TIMER_TEXT.format(interval=run.interval))

    def _try(self, name: str, run: Run) -> None:
        """Run a round in check mode, as the timer will: with no SSH agent, and nobody to type a password."""
        argv = ["systemd-run", "--quiet", "--wait", "--pipe", "--collect", f"--unit={name}"]
        argv += [f"--property={line}" for line in _settings(name, run)]
        argv += ["--", *run.for_systemd, "--check"]
        self._machine.write(f"{_SETTINGS}/{name}.env", _variables(run).encode(), PRIVATE)
        try:
            done = self._machine.run(argv, _TO_TRY)
        finally:
            self._machine.remove(f"{_SETTINGS}/{name}.env")
        if done.code:
            lines = [line for line in f"{done.stdout}\n{done.stderr}".split("\n") if line.strip()]
            telling = [line for line in lines if re.match(r"fatal:|\[?ERROR", line)] or lines
            raise ReadError(
                f"a trial in check mode, as {run.user} and with nobody present, exited {done.code}.\n"
                + "\n".join([*dict.fromkeys(telling[-_LINES:]), _ADVICE])
            )

    def _installed(self) -> list[str]:
        pattern = rf"({re.escape(self._prefix)}-[0-9a-f]{{8}})\.service"
        names = self._machine.list_dir(UNITS_FOLDER)
        return sorted(match[1] for name in names if (match := re.fullmatch(pattern, name)))

    def _remove(self, names: Sequence[str]) -> None:
        """Remove them. A round that is under way goes on to its end, since it may have a pair down."""
        for name in names:
            with contextlib.suppress(ReadError):
                self._control.stop([UnitName(f"{name}.timer")])
            _timer_of(name).remove(self._machine)
            self._machine.remove(f"{_SETTINGS}/{name}.env")
            OwnUnit(f"{name}.service").remove(self._machine)


def check_run(machine: Machine, run: Run) -> Run:
    """Refuse what this machine could not run. Returns it with the program's full path."""
    if not all(text.isprintable() for text in (*run.argv, run.folder)):
        raise OptionError("watchdog_command", "has a newline or another character that cannot be printed")
    if machine.account(run.user) is None:
        raise OptionError("watchdog_user", f"this machine has no user {run.user}")
    if not machine.can_run(run.argv[0]):
        raise OptionError(
            "watchdog_command",
            f"this machine has no {run.argv[0]}. Apply the role to the machine that has Ansible and the inventory, "
            "and give this variable if that is not the one that you run the role from",
        )
    return run._replace(argv=[machine.which(run.argv[0]) or "", *run.argv[1:]])


def _timer_of(name: str) -> OwnUnit:
    return OwnUnit(f"{name}.timer", wanted_by="timers.target")


def _variables(run: Run) -> str:
    return "".join(variable_line(name, value) for name, value in run.env.items())


def _settings(name: str, run: Run) -> list[str]:
    return [f"User={run.user}", f"WorkingDirectory={run.folder}", f"EnvironmentFile={_SETTINGS}/{name}.env"]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]
