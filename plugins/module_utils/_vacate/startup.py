"""Bringing a set of units up: the old ones in a restore, or the new ones in a cutover's trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Optional

from .._core.figures import NOTABLE
from .._core.quantities import gib, span
from .._os.proc import read_memory
from .._state.record import Record
from .._workloads.plans import Stopped, with_their_containers
from .._workloads.runtime import START_TIMEOUT, Failures, Status
from .._workloads.units import UNKNOWN, UnitName, definition_of
from .context import VacateContext
from .errors import RETRY_LATE, RETRY_SOON, Pending, Unfinished
from .health import why_unready
from .owner import CALLERS_RESTORE
from .preparation import let_restart, try_another_way
from .probe import why_not_ready
from .probe_options import Probe
from .proof import Proof, advice_on_demand
from .standing import NOT_PROVEN, NOT_READY, NOT_STARTED

_LONGEST_ATTEMPT, _SHORTEST_ATTEMPT, _BETWEEN_ATTEMPTS = 30.0, 2.0, 1.0
_UNITS_TURN, _BETWEEN_LOOKS = 30.0, 0.1  # For so long a unit that runs may yet start a container of its by itself.

_USUAL_WINDOW, _AFTER_AN_ANSWER = 3.0, 1.0
_Check = Callable[[float], Optional[str]]  # Given when its time ends, it says why a unit is not ready.


def left_to_a_peer(context: VacateContext, record: Record) -> list[UnitName]:
    """The record's units that are not up, and that only a peer's command starts."""
    units = [each.unit for each in record.units if is_started_by_a_peer(context, each.unit)]
    return [unit for unit, status in context.workloads.status(units).items() if status.active_since is None]


def is_started_by_a_peer(context: VacateContext, unit: UnitName) -> bool:
    return [word.rpartition("/")[2] for word in definition_of(unit, context.settings.definitions).start] == ["true"]


class Startup:
    """Starts a set of units and awaits them. Each method raises Unfinished only after it has tried every unit."""

    def __init__(
        self,
        context: VacateContext,
        units: Sequence[Stopped],
        heading: str,
        probes: Mapping[UnitName, Probe],
        keep_down: Sequence[UnitName] = (),
        is_trial: bool = False,
    ) -> None:
        """Take the units in start order. `probes` has their own, by the names that they are listed under."""
        self._context, self._workloads, self._machine = context, context.workloads, context.machine
        self._heading, self._probes = heading, probes
        self._began = self._tried_at = context.machine.uptime()
        self.main = with_their_containers(stopped for stopped in units if not stopped.start_last)
        self._last = [stopped for stopped in units if stopped.start_last]
        self._owners = {run.unit: stopped for stopped in units for run in stopped.runs}
        self._sleepers = context.workloads.with_engines(keep_down)
        self._units, self._is_trial = units, is_trial
        self.unprepared: Failures = {}

    def start(self, awaits: bool) -> None:
        """Start the units one at a time, since models that load together can crash.

        Each is active, and ready, before the next. Those that look up are started too: one may have a stop still
        queued, which this replaces. Without `awaits` it does not wait for them to stay up, and defers the rest at the
        first unit that has a probe, a health check or a start command to wait for, as that may need a peer to start.
        """
        probes = self._own_probes()
        failures: dict[UnitName, str] = {}
        for stopped in (each for each in self.main if not each.pulled):
            trouble = self._bring_up(stopped, awaits)
            if trouble and self._has_another_way(stopped):
                trouble = self._bring_up(stopped, awaits)
            if trouble is None:
                return self._defer(failures)
            self._stop_sleepers()
            for timeout, check in () if trouble else self._checks(stopped, probes.get(stopped.unit, ())):
                if not awaits:
                    return self._defer(failures)
                with self._context.store.waiting():
                    trouble = trouble or self._await_unit(stopped, timeout, check)
            failures.update(trouble)
        rest = [each for each in self.main if each.unit not in failures]
        self._raise_for({**failures, **self._watch(rest, self._context.plan.stable_for if awaits else 0)})

    def _bring_up(self, stopped: Stopped, awaits: bool) -> Failures | None:
        """Start it, and see it become active. Returns None where that takes a wait that is not to be made."""
        self._tried_at = self._machine.uptime()
        trouble = self._start(stopped)
        if stopped.scripted and not (trouble or self._status(stopped).active_since):
            if not awaits:
                return None
            self._leave_to_the_host(stopped.unit)
        return trouble or self._watch([stopped], 0)

    def _has_another_way(self, stopped: Stopped) -> bool:
        """Tell whether to try again at once. After a start that took all of its time, the next restore does."""
        limit = self._workloads.time_to_start(stopped.unit, self._context.plan.start_timeout) or START_TIMEOUT
        is_in_time = self._machine.uptime() - self._tried_at < limit and not is_started_by_a_peer(
            self._context, stopped.unit
        )
        return not self._is_trial and try_another_way(self._context, stopped) and is_in_time

    def proof(self, has_probe: bool) -> Proof:
        probed = [self._owners[unit].unit if unit in self._owners else unit for unit in self._own_probes()]
        return Proof(self._context, self._units, [*probed, *self._probes], has_probe)

    def await_proof(self, has_probe: bool, old: Sequence[Stopped] = ()) -> None:
        """Wait until the units are on the GPU again, or raise Pending. `old` has those that they are to replace."""
        proof, replaced = self.proof(has_probe), () if has_probe or (old and self._own_probes()) else old
        with self._context.store.waiting():
            while lacking := proof.unproven() or proof.failing_to_replace(replaced):
                self._raise_for(self._watch(self.main, 0))
                limit = self._workloads.time_to_start(lacking[0], self._context.plan.start_timeout) or START_TIMEOUT
                starts = [each.active_since or 0 for each in self._workloads.status(lacking).values()]
                proven_by = (max(starts, default=0) or self._began) + limit
                names = " or ".join(map(str, lacking))
                if self._machine.uptime() >= proven_by:
                    problem = (
                        f"{names} runs, but has had no GPU process within {span(limit)}. {advice_on_demand(lacking[0])}"
                    )
                    problem = f"{names} runs, but {proof.unread}." if proof.unread else problem
                    raise Unfinished(f"{self._heading}: {problem}", (NOT_PROVEN,), RETRY_LATE, tuple(lacking))
                self._pause(
                    "Not back yet", proven_by, proof.unread or f"{names} has no GPU process, and is not on_demand"
                )

    def start_triggers(self) -> None:
        failures = self._workloads.start(stopped.unit for stopped in self._last)
        failures.update(self._watch([each for each in self._last if each.unit not in failures], 0))
        self._raise_for({**failures, **self._workloads.start(self._workloads.to_catch_up(self._last))})

    def await_ready(self, probe: Probe | None, ready_by: float) -> None:
        """Wait for the probe, or raise Pending once this call's patience is spent."""
        with self._context.store.waiting():
            while True:
                self._raise_for(self._watch(self.main, self._context.plan.stable_for))
                if probe is None or (why := self._why_not_ready(probe, ready_by)) is None:
                    return
                if self._machine.uptime() >= ready_by:
                    services = tuple(each.unit for each in self.main if each.unit.is_program)
                    problem = f"Not ready within {span(probe.timeout)}: {why}."
                    raise Unfinished(problem, (NOT_READY,), RETRY_SOON, services)
                self._pause("Not ready yet", ready_by, why)

    def await_loaded(self, has_answered: bool) -> None:
        """Wait until memory has stopped falling. A model that is still loading may yet turn out too large."""
        stable_for = self._context.plan.stable_for
        window = min(stable_for, _AFTER_AN_ANSWER) if has_answered else stable_for
        since = min(
            (each.active_since or 0 for each in self._workloads.status(it.unit for it in self.main).values()), default=0
        )
        loaded_by = (since or self._began) + (self._context.plan.start_timeout or START_TIMEOUT)
        with self._context.store.waiting():
            while True:
                before = read_memory(self._machine).available
                self._context.store.pause(window)
                fall = before - read_memory(self._machine).available
                self._raise_for(self._watch(self.main, 0))
                if fall < NOTABLE * window / _USUAL_WINDOW or not window or self._machine.uptime() >= loaded_by:
                    return
                self._pause("Still loading", loaded_by, f"available memory has fallen by {gib(fall)}")

    def _leave_to_the_host(self, unit: UnitName) -> None:
        """Raise Pending for a caller that waits for nothing, since it has seen the peer fail that starts this."""
        context = self._context
        if (
            context.asked.patience == 0
            and context.store.rank == CALLERS_RESTORE
            and is_started_by_a_peer(context, unit)
        ):
            raise Pending(f"{unit.title} waits for a peer's command to start it.")

    def _start(self, stopped: Stopped) -> dict[UnitName, str]:
        if stopped.scripted and not definition_of(stopped.unit, self._context.settings.definitions).start:
            return {stopped.unit: "has lost its start command (restore it with its entry in gpufleet_workloads)"}
        if failed := self._failed_in_the_trial([stopped]):
            return failed
        if stopped.unit in self.unprepared and not stopped.scripted and self._status(stopped).defect:
            return {stopped.unit: self.unprepared[stopped.unit]}
        if (owner := self._owners.get(stopped.unit)) and (problem := self._leave_to(owner, stopped)):
            return {stopped.unit: problem} if stopped.steady else {}
        let_restart(self._context, stopped.unit)
        return self._workloads.start([stopped.unit], self._context.plan.start_timeout)

    def _failed_in_the_trial(self, units: Sequence[Stopped]) -> Failures:
        """Find the new versions whose start command has failed. That fails the trial, whatever it has left running."""
        since = self._context.store.record.stopped_uptime or 0
        found = self._workloads.status(each.unit for each in units if each.scripted and self._is_trial)
        failed = {unit: each for unit, each in found.items() if (each.start_failed_at or 0) > since}
        return {unit: each.trouble or "has a start command that failed" for unit, each in failed.items()}

    def _leave_to(self, owner: Stopped, container: Stopped) -> str | None:
        """Give a unit time to start its container. Returns once that runs, or is there for us to start."""
        limit = self._workloads.time_to_start(container.unit, self._context.plan.start_timeout) or START_TIMEOUT
        while (own := self._status(container)).is_down:
            unit = self._status(owner)
            if unit.active_since is None:
                return f"was not started, since {owner.unit} is {unit.state}"
            waited = self._machine.uptime() - unit.active_since if unit.is_busy else float("inf")
            if waited >= (limit if own.defect and container.steady else min(limit, _UNITS_TURN)):
                return own.defect and f"was not started by {owner.unit}, and {own.defect}"
            self._context.store.pause(_BETWEEN_LOOKS)
        return None

    def _defer(self, failures: Mapping[UnitName, str]) -> None:
        self._context.deferred = True
        self._raise_for(failures)

    def _own_probes(self) -> dict[UnitName, list[Probe]]:
        """Give the probes by the units' own names. A unit that has containers is asked after the last of them."""
        names = {**self._workloads.own_names(self._probes), **{each.unit.entry: each.unit for each in self.main}}
        last = {owner.unit: container for container, owner in self._owners.items()}
        probes: dict[UnitName, list[Probe]] = {}
        for unit in (unit for unit in self._probes if unit in names):
            probes.setdefault(last.get(names[unit], names[unit]), []).append(self._probes[unit])
        return probes

    def _checks(self, stopped: Stopped, probes: Sequence[Probe]) -> list[tuple[float, _Check]]:
        """List what it has yet to pass, with timeouts: its runtime's health check, and then its entry's probe."""

        def why_not_healthy(_ready_by: float) -> str | None:
            health = self._status(stopped).health
            return health and f"its health check says {health}"

        checks: list[tuple[float, _Check]] = []
        if stopped.steady and self._workloads.of(stopped.unit).has_health_checks and why_not_healthy(0):
            timeout = self._workloads.time_to_start(stopped.unit, self._context.plan.start_timeout)
            checks.append((timeout or START_TIMEOUT, why_not_healthy))
        return [*checks, *((probe.timeout, partial(self._why_not_ready, probe)) for probe in probes)]

    def _status(self, stopped: Stopped) -> Status:
        unread = Status(stopped.unit, UNKNOWN, is_down=False, health="nothing")
        return self._workloads.status([stopped.unit]).get(stopped.unit, unread)

    def _await_unit(self, stopped: Stopped, timeout: float, check: _Check) -> dict[UnitName, str]:
        """Wait until it passes the check. The time runs from its start, so every call finds the same."""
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
        if self._is_trial:  # A new version has to be seen to answer.
            return why_not_ready(self._machine, probe, seconds)
        return why_unready(self._context, probe._replace(timeout=seconds), seconds)

    def _pause(self, what: str, ready_by: float, why: str) -> None:
        self._stop_sleepers()
        now, patience = self._machine.uptime(), self._context.asked.patience
        if patience is not None and now - self._began >= patience:
            raise Pending(f"{what}, with {span(ready_by - now)} left: {why}.")
        self._context.store.pause(_BETWEEN_ATTEMPTS)

    def _stop_sleepers(self) -> None:
        """Stop the containers that were down before. A unit's `compose up` starts every service, at its own pace."""
        self._context.stop_quietly(self._sleepers, "was down before")

    def _watch(self, units: Sequence[Stopped], stable_for: float) -> dict[UnitName, str]:
        steady = [stopped.unit for stopped in units if stopped.steady]
        with self._context.store.waiting():
            failures = self._workloads.watch(
                steady, stable_for, self._context.plan.start_timeout, self._context.store.pause
            )
        failures = {**self._failed_in_the_trial(units), **failures}
        ended = [unit for unit in self._one_shots() if unit in failures] if failures else []
        warnings = [f"{unit.title} {failures[unit]}, and stays down." for unit in ended]
        self._context.warnings += [text for text in warnings if text not in self._context.warnings]
        return {unit: trouble for unit, trouble in failures.items() if unit not in ended}

    def _one_shots(self) -> list[UnitName]:
        """List a model's helpers that have ended by themselves: with success, or as they had before the restart."""
        found = self._workloads.status(each.unit for each in self.main)
        helpers = {unit: status.own_exit for unit, status in found.items() if not status.asks_for_gpu}
        if len(helpers) == len(found):  # Where none asks for a GPU, any of them may be the model.
            return []
        ended = [each for each in self.main if helpers.get(each.unit) is not None]
        return [each.unit for each in ended if each.revived or helpers[each.unit] == 0]

    def _raise_for(self, failures: Mapping[UnitName, str]) -> None:
        if failures:
            problem = "; ".join(f"{unit} {trouble}" for unit, trouble in failures.items())
            raise Unfinished(f"{self._heading}: {problem}.", (NOT_STARTED,), RETRY_LATE, tuple(failures))
