"""Starting and stopping units. Nothing here masks or reloads."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence

from ..._core.errors import ReadError
from ..._os.machine import Machine
from ..runtime import ANSWER_TIME, LOG_LINES, SETTLE_TIMEOUT, START_TIMEOUT, Status, last_lines
from ..units import DOWN_STATES, UnitName, by_manager
from .systemctl import Properties, manager_of, show_units

_TO_KILL = 10.0  # After a unit's own time to stop, systemd has yet to kill it.
_LOOKED_AT = ("Job", "ActiveEnterTimestampMonotonic", "TimeoutStartUSec", "TimeoutStopUSec")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}


class Control:
    """Reads, stops and starts systemd units. See Runtime for what each method does."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def look(self, units: Iterable[UnitName]) -> dict[UnitName, Properties]:
        """Read the units. One whose manager does not answer is left out, so that it cannot keep the others down."""
        answers = {}
        for user, names in by_manager(units).items():
            with contextlib.suppress(ReadError):
                wanted = [UnitName(name, user) for name in names]
                answers.update(show_units(self._machine, wanted, _LOOKED_AT, ANSWER_TIME))
        return answers

    def status(self, units: Sequence[UnitName], strict: bool) -> dict[UnitName, Status]:
        answers = show_units(self._machine, units, _LOOKED_AT, ANSWER_TIME) if strict else self.look(units)
        return {unit: self._status(unit, answer) for unit, answer in answers.items()}

    def _status(self, unit: UnitName, answer: Properties) -> Status:
        account, load = self._machine.account(unit.user) if unit.user else None, answer["LoadState"]
        return Status(
            own_name=UnitName(answer["Id"], account.name if account else None),
            state=answer["ActiveState"],
            is_down=answer["ActiveState"] in DOWN_STATES and not answer.get("Job"),
            is_busy=bool(answer.get("Job")) or answer["SubState"] not in ("dead", "exited", "failed", "active"),
            active_since=_active_since(answer),
            defect={"loaded": None, "not-found": "does not exist"}.get(load, f"is {load}"),
            trouble=_trouble(answer),
            start_timeout=_time_to_start(answer),
            stop_timeout=max(SETTLE_TIMEOUT, _seconds(answer, "TimeoutStopUSec") + _TO_KILL),
        )

    def stop(self, units: Sequence[UnitName], timeout: float | None = ANSWER_TIME) -> None:
        if timeout is None:
            timeout = max([SETTLE_TIMEOUT, *(each.stop_timeout for each in self.status(units, strict=False).values())])
        for user, run in itertools.groupby(units, lambda unit: unit.user):
            manager_of(self._machine, user, timeout).call(["stop"], [unit.name for unit in run])

    def start(self, unit: UnitName, timeout: float | None = None) -> str | None:
        try:
            manager = manager_of(self._machine, unit.user, ANSWER_TIME)
            # This clears its start limit. It fails for a unit that is not loaded, which has none.
            with contextlib.suppress(ReadError):
                manager.run(["reset-failed"], [unit.name])
            manager.call(["start", "--no-block"], [unit.name])
        except ReadError as error:
            return f"could not be started ({error})"
        return None

    def start_and_wait(self, unit: UnitName, timeout: float | None = ANSWER_TIME) -> None:
        timeout = timeout or _time_to_start(self.look([unit]).get(unit, {}))
        manager_of(self._machine, unit.user, timeout).call(["start"], [unit.name])

    def log_of(self, unit: UnitName) -> list[str]:
        account = self._machine.account(unit.user) if unit.user else None
        which = [f"_SYSTEMD_USER_UNIT={unit.name}", f"_UID={account.uid}"] if account else [f"--unit={unit.name}"]
        return journal_of(self._machine, which)


def journal_of(machine: Machine, matches: Sequence[str]) -> list[str]:
    argv = ["journalctl", "--no-pager", "--quiet", "--output=cat", f"--lines={LOG_LINES}", *matches]
    try:
        return last_lines(machine.run(argv, ANSWER_TIME).stdout)
    except ReadError as error:
        return [f"({error})"]


def _active_since(answer: Properties | None) -> float | None:
    if answer and answer["ActiveState"] in ("active", "reloading", "refreshing"):
        return int(answer["ActiveEnterTimestampMonotonic"]) / 1e6
    return None


def _time_to_start(answer: Properties) -> float:
    return max(START_TIMEOUT, _seconds(answer, "TimeoutStartUSec"))


def _seconds(answer: Properties, name: str) -> float:
    """Parse a span such as `1min 30s` into seconds. `infinity` gives 0."""
    parts = re.findall(r"([0-9.]+)([a-z]+)", answer.get(name, ""))
    return sum(float(number) * _SECONDS.get(unit, 0) for number, unit in parts)


def _trouble(answer: Properties) -> str | None:
    if answer["SubState"].startswith("auto-restart"):
        return "died and is being restarted"
    if answer["ActiveState"] in DOWN_STATES and not answer.get("Job"):
        return f"is {answer['ActiveState']}"
    return None
