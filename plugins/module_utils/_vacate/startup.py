"""Bringing a set of units up: the old ones in a restore, or the new ones in a cutover's trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Optional

from .._core.errors import Refused
from .._core.quantities import span
from .._workloads.plans import Stopped, with_their_containers
from .._workloads.runtime import START_TIMEOUT, Status
from .._workloads.units import UNKNOWN, UnitName, definition_of
from .context import VacateContext
from .probe import why_not_ready
from .probe_options import Probe

# Seconds after which the host carries on by itself. Where a unit failed, trying again at once would wear it out.
RETRY_SOON, RETRY_LATE = 2.0, 30.0

_LONGEST_ATTEMPT, _SHORTEST_ATTEMPT, _BETWEEN_ATTEMPTS = 30.0, 2.0, 1.0
_UNITS_TURN, _BETWEEN_LOOKS = 30.0, 0.1  # For so long a unit that runs may yet start a container of its by itself.

_Check = Callable[[float], Optional[str]]  # Given when its time ends, it says why a unit is not ready.


class Unfinished(Refused):
    """The units are not up and ready. The logs of the culprits may say why."""

    def __init__(self, problem: str, retry_in: float, culprits: tuple[UnitName, ...] = ()) -> None:
        super().__init__(problem)
        self.retry_in = retry_in
        self.culprits = culprits


class Blocked(Unfinished):
    """Something is in the way of the start, and may go by itself."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem, RETRY_SOON)


class NotYetReady(Refused):
    """The probe has time left, but this call has not."""


class Startup:
    """Each method raises Unfinished, after it has tried every unit."""

    def __init__(
        self,
        context: VacateContext,
        units: Sequence[Stopped],
        heading: str,
        probes: Mapping[UnitName, Probe],
        keep_down: Sequence[UnitName] = (),
    ) -> None:
        """`probes` has the units' own, by the names that they are listed under."""
        self._context, self._workloads, self._machine = context, context.workloads, context.machine
        self._heading, self._probes = heading, probes
        self._began = context.machine.uptime()
        self.main = with_their_containers(stopped for stopped in units if not stopped.start_last)
        self._last = [stopped for stopped in units if stopped.start_last]
        self._owners = {run.unit: stopped for stopped in units for run in stopped.runs}
        self._sleepers = context.workloads.with_engines(keep_down)

    def start(self, awaits: bool) -> None:
        """One at a time, since models that load together can crash. Each is active, and ready, before the next.

        Those that look up are started too: one may have a stop still queued, which this replaces. Without
        `awaits` it does not wait for them to stay up, and defers the rest at the first unit that has a probe, a health
        check or a start command to wait for, as that may need a peer to start first.
        """
        probes = self._own_probes()
        failures: dict[UnitName, str] = {}
        for stopped in (each for each in self.main if not each.pulled):
            trouble = self._start(stopped)
            if not (trouble or awaits) and stopped.scripted and not self._status(stopped).active_since:
                return self._defer(failures)
            trouble = trouble or self._watch([stopped], 0)
            if stopped.scripted or not self._workloads.of(stopped.unit).has_engine:
                self._context.stop_quietly(self._sleepers, "was down before")  # As `compose up` starts every service.
            for timeout, check in () if trouble else self._checks(stopped, probes.get(stopped.unit, ())):
                if not awaits:
                    return self._defer(failures)
                trouble = trouble or self._await_unit(stopped, timeout, check)
            failures.update(trouble)
        rest = [each for each in self.main if each.unit not in failures]
        self._raise_for({**failures, **self._watch(rest, self._context.asked.stable_for if awaits else 0)})

    def start_triggers(self) -> None:
        failures = self._workloads.start(stopped.unit for stopped in self._last)
        failures.update(self._watch([each for each in self._last if each.unit not in failures], 0))
        self._raise_for({**failures, **self._workloads.start(self._workloads.to_catch_up(self._last))})

    def await_ready(self, probe: Probe | None, ready_by: float) -> None:
        """Or raise NotYetReady, once this call's patience is spent."""
        while True:
            self._raise_for(self._watch(self.main, self._context.asked.stable_for))
            if probe is None or (why := self._why_not_ready(probe, ready_by)) is None:
                return
            if self._machine.uptime() >= ready_by:
                services = tuple(each.unit for each in self.main if each.unit.is_program)
                raise Unfinished(f"Not ready within {span(probe.timeout)}: {why}.", RETRY_SOON, services)
            self._pause("Not ready yet", ready_by, why)

    def _start(self, stopped: Stopped) -> dict[UnitName, str]:
        if stopped.scripted and not definition_of(stopped.unit, self._context.settings.definitions).start:
            return {stopped.unit: "has lost its start command (restore it with its entry in gpufleet_workloads)"}
        if (owner := self._owners.get(stopped.unit)) and (problem := self._leave_to(owner, stopped)):
            return {stopped.unit: problem} if stopped.steady else {}
        return self._workloads.start([stopped.unit], self._context.asked.start_timeout)

    def _leave_to(self, owner: Stopped, container: Stopped) -> str | None:
        """Give a unit time to start its container. Returns once that runs, or is there for us to start."""
        limit = self._workloads.time_to_start(container.unit, self._context.asked.start_timeout) or START_TIMEOUT
        while (own := self._status(container)).is_down:
            unit = self._status(owner)
            if unit.active_since is None:
                return f"was not started, since {owner.unit} is {unit.state}"
            waited = self._machine.uptime() - unit.active_since if unit.is_busy else float("inf")
            if waited >= (limit if own.defect and container.steady else min(limit, _UNITS_TURN)):
                return own.defect and f"was not started by {owner.unit}, and {own.defect}"
            self._machine.sleep(_BETWEEN_LOOKS)
        return None

    def _defer(self, failures: Mapping[UnitName, str]) -> None:
        self._context.deferred = True
        self._raise_for(failures)

    def _own_probes(self) -> dict[UnitName, list[Probe]]:
        """By the units' own names, as the record has them. One that has containers is asked after the last of them."""
        names = {**self._workloads.own_names(self._probes), **{each.unit.entry: each.unit for each in self.main}}
        last = {owner.unit: container for container, owner in self._owners.items()}
        probes: dict[UnitName, list[Probe]] = {}
        for unit in (unit for unit in self._probes if unit in names):
            probes.setdefault(last.get(names[unit], names[unit]), []).append(self._probes[unit])
        return probes

    def _checks(self, stopped: Stopped, probes: Sequence[Probe]) -> list[tuple[float, _Check]]:
        """What it has yet to pass, each with its timeout: its runtime's health check, and then its entry's probe."""

        def why_not_healthy(_ready_by: float) -> str | None:
            health = self._status(stopped).health
            return health and f"its health check says {health}"

        checks: list[tuple[float, _Check]] = []
        if stopped.steady and self._workloads.of(stopped.unit).has_health_checks and why_not_healthy(0):
            timeout = self._workloads.time_to_start(stopped.unit, self._context.asked.start_timeout)
            checks.append((timeout or START_TIMEOUT, why_not_healthy))
        return [*checks, *((probe.timeout, partial(self._why_not_ready, probe)) for probe in probes)]

    def _status(self, stopped: Stopped) -> Status:
        unread = Status(stopped.unit, UNKNOWN, is_down=False, health="nothing")
        return self._workloads.status([stopped.unit]).get(stopped.unit, unread)

    def _await_unit(self, stopped: Stopped, timeout: float, check: _Check) -> dict[UnitName, str]:
        """The time runs from the unit's start, so every call finds the same."""
        ready_by = (self._status(stopped).active_since or self._machine.uptime()) + timeout
        while (why := check(ready_by)) is not None:
            if self._machine.uptime() >= ready_by:
                return {stopped.unit: f"was not ready within {span(timeout)} ({why})"}
            if trouble := self._watch([stopped], 0):
                return trouble
            self._pause(f"{stopped.unit} is not ready yet", ready_by, why)
        return {}

    def _why_not_ready(self, probe: Probe, ready_by: float) -> str | None:
        seconds = max(_SHORTEST_ATTEMPT, min(_LONGEST_ATTEMPT, ready_by - self._machine.uptime()))
        return why_not_ready(self._machine, probe, seconds)

    def _pause(self, what: str, ready_by: float, why: str) -> None:
        now, patience = self._machine.uptime(), self._context.asked.patience
        if patience is not None and now - self._began >= patience:
            raise NotYetReady(f"{what}, with {span(ready_by - now)} left: {why}.")
        self._machine.sleep(_BETWEEN_ATTEMPTS)

    def _watch(self, units: Sequence[Stopped], stable_for: float) -> dict[UnitName, str]:
        steady = [stopped.unit for stopped in units if stopped.steady]
        return self._workloads.watch(steady, stable_for, self._context.asked.start_timeout, self._machine.sleep)

    def _raise_for(self, failures: Mapping[UnitName, str]) -> None:
        if failures:
            problem = "; ".join(f"{unit} {trouble}" for unit, trouble in failures.items())
            raise Unfinished(f"{self._heading}: {problem}.", RETRY_LATE, tuple(failures))
