"""Starting, stopping and enabling units. Nothing here masks or reloads."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence

from ..._core.errors import ReadError
from ..._leases.ledger import job_unit
from ..._os.machine import Machine
from ..._os.system import quoted
from ..._vacate.options import SETTLE_TIMEOUT, START_TIMEOUT
from ..units import DOWN_STATES, UnitName, by_manager
from .systemctl import Properties, manager_of, show_units

_ANSWER_TIME = 60.0
_LOG_LINES = 10
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.2
_TO_ANSWER_AGAIN = 30.0  # As after a daemon-reexec.
_TO_KILL = 10.0  # After a unit's own time to stop, systemd has yet to kill it.
_LOOKED_AT = ("Job", "ActiveEnterTimestampMonotonic", "TimeoutStartUSec", "TimeoutStopUSec")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}

NOT_FOUND = "not-found"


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
                answers.update(show_units(self._machine, wanted, _LOOKED_AT, _ANSWER_TIME))
        return answers

    def states(self, units: Sequence[UnitName]) -> dict[UnitName, str]:
        answers = self.look(units)
        return {unit: answers[unit]["ActiveState"] if unit in answers else "unknown" for unit in units}

    def stop(self, units: Sequence[UnitName], timeout: float | None = _ANSWER_TIME) -> None:
        """With no timeout it allows the default, or the longest of the units' own."""
        if timeout is None:
            own = (_seconds(answer, "TimeoutStopUSec") + _TO_KILL for answer in self.look(units).values())
            timeout = max([SETTLE_TIMEOUT, *own])
        for user, run in itertools.groupby(units, lambda unit: unit.user):
            manager_of(self._machine, user, timeout).call(["stop"], [unit.name for unit in run])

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

    def start_and_wait(self, unit: UnitName, timeout: float | None = _ANSWER_TIME) -> None:
        timeout = timeout or _time_to_start(self.look([unit]).get(unit, {}))
        manager_of(self._machine, unit.user, timeout).call(["start"], [unit.name])

    def enablement(self, unit: UnitName) -> str:
        """As the files have it, such as `enabled` or `static`. NOT_FOUND for a unit that has none."""
        done = manager_of(self._machine, unit.user, _ANSWER_TIME).run(["is-enabled"], [unit.name])
        if not done.stdout.strip() and "No such file" not in done.stderr:  # Before 253 it is an error, and no word.
            raise ReadError(f"systemctl is-enabled exited {done.code}: {quoted(done.stderr)}")
        return done.stdout.strip() or NOT_FOUND

    def booted_since(self, uptime: float) -> bool:
        """A soft reboot keeps the boot id, the uptime and /run, but goes through the early targets again."""
        sysinit = UnitName("sysinit.target")
        return (active_since(self.look([sysinit]).get(sysinit)) or 0) > uptime

    def enabled_along_with(self, unit: UnitName) -> list[UnitName]:
        """Also= is no property of the loaded unit, so it is read from the files."""
        text = manager_of(self._machine, unit.user, _ANSWER_TIME).run(["cat"], [unit.name]).stdout
        return [unit._replace(name=name) for line in re.findall(r"(?m)^\s*Also\s*=(.*)", text) for name in line.split()]

    def switch(self, old: Sequence[UnitName], new: Sequence[UnitName]) -> None:
        """The old are disabled on the disk before the new are enabled, so that no boot starts both."""
        self.check_can_enable(new)
        for verb, units, before in (("disable", old, ("enabled",)), ("enable", new, ("disabled", "linked"))):
            for unit in (unit for unit in units if self.enablement(unit) in before):
                manager_of(self._machine, unit.user, _ANSWER_TIME).call([verb, "--no-reload"], [unit.name])
                if (state := self.enablement(unit)) == before[0]:
                    raise ReadError(f"{unit} is {state} after systemctl {verb}")
            self._machine.sync()

    def check_can_enable(self, units: Iterable[UnitName]) -> None:
        for unit in units:
            if (state := self.enablement(unit)) in (NOT_FOUND, "masked", "masked-runtime", "bad"):
                raise ReadError(f"the file of {unit} is {'gone' if state == NOT_FOUND else state}")

    def watch(self, units: Sequence[UnitName], stable_for: float, timeout: float | None) -> dict[UnitName, str]:
        """Read each unit until it has stayed active, and return what became of those that did not.

        With no timeout each has the default, or its own if that is longer.
        """
        start, pause = self._machine.uptime(), _SHORTEST_POLL
        waiting, failures, answered = list(units), {}, dict.fromkeys(units, start)
        first_seen: dict[UnitName, float] = {}
        while waiting:
            # Those that have passed are read too: one may yet fall with another.
            answers, now = self.look(unit for unit in units if unit not in failures), self._machine.uptime()
            waiting = []
            for unit in (unit for unit in units if unit not in failures):
                answer, since = answers.get(unit), active_since(answers.get(unit))
                if answer is None:
                    trouble = "could not be read back" if now - answered[unit] >= _TO_ANSWER_AGAIN else None
                elif since is not None and first_seen.setdefault(unit, since) != since:
                    trouble = "died and was restarted"
                else:
                    answered[unit], trouble = now, _trouble(answer)
                    if not trouble and since is None and now - start >= (timeout or _time_to_start(answer)):
                        trouble = f"is still {answer['ActiveState']} at start_timeout"
                if trouble:
                    failures[unit] = trouble
                elif since is None or now - since < stable_for:
                    waiting.append(unit)
            self._machine.sleep(pause if waiting else 0)
            pause = min(2 * pause, _LONGEST_POLL)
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
            manager_of(machine, None, 3 * _ANSWER_TIME).run(verb, units)


def unit_word(text: str) -> str:
    """Quoted as one word of an Exec line."""
    return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'


def is_up(state: str) -> bool:
    return state not in (*DOWN_STATES, "deactivating", "unknown")


def is_busy(answer: Properties) -> bool:
    return bool(answer.get("Job")) or answer["SubState"] not in ("dead", "exited", "failed", "active")


def active_since(answer: Properties | None) -> float | None:
    if answer and answer["ActiveState"] in ("active", "reloading", "refreshing"):
        return int(answer["ActiveEnterTimestampMonotonic"]) / 1e6
    return None


def _time_to_start(answer: Properties) -> float:
    return max(START_TIMEOUT, _seconds(answer, "TimeoutStartUSec"))


def _seconds(answer: Properties, name: str) -> float:
    """From a span such as `1min 30s`. 0 for `infinity`."""
    parts = re.findall(r"([0-9.]+)([a-z]+)", answer.get(name, ""))
    return sum(float(number) * _SECONDS.get(unit, 0) for number, unit in parts)


def _trouble(answer: Properties) -> str | None:
    if answer["SubState"].startswith("auto-restart"):
        return "died and is being restarted"
    if answer["ActiveState"] in DOWN_STATES and not answer.get("Job"):
        return f"is {answer['ActiveState']}"
    return None
