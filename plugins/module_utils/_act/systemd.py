"""Starting, stopping and enabling units. Nothing here masks or reloads."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence

from .._model.errors import ReadError
from .._model.ledger import job_unit
from .._model.units import DOWN_STATES, UnitName, by_manager
from .._read.systemctl import Properties, manager_of, show_units
from .machine import Machine

_ANSWER_TIME = 60.0
_LOG_LINES = 10
_POLL = 0.2


class Systemd:
    """A call that fails raises ReadError, unless it returns its failures unit by unit."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def look(self, units: Iterable[UnitName]) -> dict[UnitName, Properties]:
        """A unit whose manager does not answer is left out, so that it cannot keep the others down."""
        answers = {}
        for user, names in by_manager(units).items():
            with contextlib.suppress(ReadError):
                wanted = [UnitName(name, user) for name in names]
                answers.update(
                    show_units(self._machine, wanted, ("Job", "ActiveEnterTimestampMonotonic"), _ANSWER_TIME)
                )
        return answers

    def states(self, units: Sequence[UnitName]) -> dict[UnitName, str]:
        answers = self.look(units)
        return {unit: answers[unit]["ActiveState"] if unit in answers else "unknown" for unit in units}

    def stop(self, units: Iterable[UnitName], timeout: float = _ANSWER_TIME) -> None:
        for user, names in by_manager(units).items():
            manager_of(self._machine, user, timeout).call(["stop"], names)

    def start(self, units: Iterable[UnitName]) -> dict[UnitName, str]:
        """Queue the starts, each on its own, and return why any was turned down."""
        failures = {}
        for unit in units:
            try:
                manager = manager_of(self._machine, unit.user, _ANSWER_TIME)
                # This clears its start limit. It fails for a unit that is not loaded, which has none.
                with contextlib.suppress(ReadError):
                    manager.call(["reset-failed"], [unit.name])
                manager.call(["start", "--no-block"], [unit.name])
            except ReadError as error:
                failures[unit] = f"could not be started ({error})"
        return failures

    def start_and_wait(self, unit: UnitName, timeout: float = _ANSWER_TIME) -> None:
        manager_of(self._machine, unit.user, timeout).call(["start"], [unit.name])

    def enablement(self, unit: UnitName) -> str:
        """As the files have it, such as `enabled` or `static`. Empty for a unit that has none."""
        return manager_of(self._machine, unit.user, _ANSWER_TIME).call(["is-enabled"], [unit.name], check=False).strip()

    def enabled_along_with(self, unit: UnitName) -> list[UnitName]:
        """Also= is no property of the loaded unit, so it is read from the files."""
        text = manager_of(self._machine, unit.user, _ANSWER_TIME).call(["cat"], [unit.name], check=False)
        return [unit._replace(name=name) for line in re.findall(r"(?m)^\s*Also\s*=(.*)", text) for name in line.split()]

    def switch(self, old: Sequence[UnitName], new: Sequence[UnitName]) -> None:
        """The old are disabled on the disk before the new are enabled, so that no boot starts both."""
        for verb, units, before in (("disable", old, "enabled"), ("enable", new, "disabled")):
            for unit in units:
                if self.enablement(unit) in (before, "linked" if verb == "enable" else before):
                    manager_of(self._machine, unit.user, _ANSWER_TIME).call([verb, "--no-reload"], [unit.name])
                state = self.enablement(unit)
                if state == before or (verb == "enable" and not state):
                    raise ReadError(f"{unit} is {state or 'not found'} after systemctl {verb}")
            self._machine.sync()

    def watch(self, units: Sequence[UnitName], stable_for: float, timeout: float) -> dict[UnitName, str]:
        """Read each unit until it has stayed active, and return what became of those that did not."""
        end = self._machine.uptime() + timeout + stable_for
        waiting, failures = list(units), {}
        first_seen: dict[UnitName, float] = {}
        while waiting:
            # Those that have passed are read too: one may yet fall with another.
            answers, now = self.look(unit for unit in units if unit not in failures), self._machine.uptime()
            waiting = []
            for unit in (unit for unit in units if unit not in failures):
                since = _active_since(answers.get(unit))
                trouble = _trouble(answers.get(unit))
                if since is not None and first_seen.setdefault(unit, since) != since:
                    trouble = "died and was restarted"
                if trouble:
                    failures[unit] = trouble
                elif since is None and now >= end:
                    failures[unit] = f"is still {answers[unit]['ActiveState']} at start_timeout"
                elif since is None or now - since < stable_for:
                    waiting.append(unit)
            self._machine.sleep(_POLL if waiting else 0)
        return failures

    def log_of(self, unit: UnitName) -> list[str]:
        account = self._machine.account(unit.user) if unit.user else None
        which = [f"_SYSTEMD_USER_UNIT={unit.name}", f"_UID={account.uid}"] if account else [f"--unit={unit.name}"]
        argv = ["journalctl", "--no-pager", "--quiet", "--output=cat", f"--lines={_LOG_LINES}", *which]
        try:
            return [line[:500] for line in self._machine.run(argv, _ANSWER_TIME).stdout.splitlines()[-_LOG_LINES:]]
        except ReadError as error:
            return [f"({error})"]


def stop_jobs(machine: Machine, job_ids: Iterable[str], block: bool) -> None:
    """A unit that is not there has ended, or will find the ledger's mark when it starts."""
    if units := [job_unit(each) for each in job_ids]:
        with contextlib.suppress(ReadError):
            verb = ["stop"] if block else ["stop", "--no-block"]
            manager_of(machine, None, 3 * _ANSWER_TIME).call(verb, units, check=False)


def unit_word(text: str) -> str:
    """Quoted as one word of an Exec line."""
    return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'


def is_up(state: str) -> bool:
    return state not in (*DOWN_STATES, "deactivating", "unknown")


def is_busy(answer: Properties) -> bool:
    return bool(answer.get("Job")) or answer["SubState"] not in ("dead", "exited", "failed", "active")


def _active_since(answer: Properties | None) -> float | None:
    if answer and answer["ActiveState"] in ("active", "reloading", "refreshing"):
        return int(answer["ActiveEnterTimestampMonotonic"]) / 1e6
    return None


def _trouble(answer: Properties | None) -> str | None:
    if answer is None:
        return "could not be read back"
    if answer["SubState"].startswith("auto-restart"):
        return "died and is being restarted"
    if answer["ActiveState"] in DOWN_STATES and not answer.get("Job"):
        return f"is {answer['ActiveState']}"
    return None
