"""The way back, from any phase: end the bracket's work, start the units, await readiness, and close."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from .._judge.footprint import blocker
from .._model.bracket import Probe, parse_bracket
from .._model.errors import OptionError, ReadError, Refused
from .._model.quantities import span
from .._model.record import RESTORING, STARTED, Outcome, Record, Stopped
from .._model.units import UnitName
from .._read.host import read_host
from .arming import Arming
from .probe import why_not_ready
from .step import Step
from .systemd import is_up

# Seconds after which the host carries on a restore by itself.
RETRY_SOON, RETRY_LATE = 2.0, 30.0
_BETWEEN_STEPS = 1200.0
_BETWEEN_CALLS = 10.0

_LONGEST_ATTEMPT, _SHORTEST_ATTEMPT, _BETWEEN_ATTEMPTS = 30.0, 2.0, 1.0


class Unfinished(Refused):
    """The record stays open. Where a unit failed, trying again at once would only wear it out."""

    def __init__(self, problem: str, retry_in: float) -> None:
        super().__init__(problem)
        self.retry_in = retry_in


class NotYetReady(Unfinished):
    """The probe has time left, but this call has not."""


class Restore:
    """Works on the open record. The caller holds the step's lock."""

    def __init__(self, step: Step, record: Record, by: str) -> None:
        self._step, self._machine, self._systemd = step, step.machine, step.systemd
        self._record = record
        self._by = by
        self.arming = Arming(step.machine, record.token)
        try:
            self._kept = parse_bracket(self.arming.kept_options())
        except OptionError:
            self._kept = parse_bracket({})

    def start(self) -> None:
        """All that can be done before the other members have started."""
        self._bring_up()
        self._note(ready_by=None, due=self._machine.uptime() + _BETWEEN_STEPS)

    def finish(self) -> None:
        """Returns with the record closed."""
        record = self._record
        probing = record.phase == STARTED and record.ready_by is not None and not record.problem
        if not (probing and record.boot == self._machine.boot_id()):
            try:
                self._bring_up()
            except Unfinished:
                # A trigger would start what the memory guard holds back; a failed unit is no reason to keep it down.
                if self._record.culprits:
                    self._start_triggers()
                raise
        probe = self._step.bracket.ready or self._kept.ready
        try:
            if probe and self._record.disturbed and self._main():
                self._await_ready(probe)
        except NotYetReady:
            raise
        except Unfinished:
            self._start_triggers()
            raise
        self._fail_for(self._start_triggers())
        self._close("restored" if self._record.disturbed else "withdrawn")

    def abandon(self) -> None:
        """Close the record and start nothing, for units that can never come back."""
        self._begin()
        self._end_work()
        self._close("abandoned")

    def _bring_up(self) -> None:
        self._begin()
        self._end_work()
        self._free_sockets()
        states = self._systemd.states([stopped.unit for stopped in self._record.units])
        down = [stopped for stopped in self._record.units if not is_up(states[stopped.unit])]
        failures = {}
        if down:
            self._guard(down)
            if any(stopped.steady for stopped in down):
                self._note(disturbed=True, ready_by=None)
                if self._step.bracket.drop_caches or self._kept.drop_caches:
                    self._step.drop_caches()
        if self._record.disturbed:
            # Those that look up as well: one may have a stop still queued, which this replaces.
            failures = self._systemd.start(stopped.unit for stopped in self._main())
            failures.update(self._watch([each for each in self._main() if each.unit not in failures]))
            self._stop_quietly(self._record.keep_down, "was down before")
        self._fail_for(failures)
        self._note(STARTED, problem=None, culprits=())

    def _begin(self) -> None:
        boot, now = self._machine.boot_id(), self._machine.uptime()
        same_boot = self._record.boot == boot
        self._note(
            RESTORING,
            restored_by=self._record.restored_by or self._by,
            boot=boot,
            due=now,  # If this process dies, the host takes over as soon as the lock is free.
            ready_by=self._record.ready_by if same_boot else None,
        )

    def _end_work(self) -> None:
        if not self._record.has_work:
            return
        self._stop_quietly(self._record.helpers, "was started for the body")
        for argv in self._kept.cleanup:
            try:
                code = self._machine.run(argv, self._step.bracket.settle_timeout).code
                if code:
                    self._step.warnings.append(f"The cleanup command {argv[0]} exited {code}.")
            except ReadError as error:
                self._step.warnings.append(f"The cleanup command {error}.")
        self._note(has_work=False)

    def _free_sockets(self) -> None:
        """systemd will not start a socket while its service runs, so that service has to start over."""
        pairs = [(each.unit, each.unit._replace(name=each.feeds)) for each in self._record.units if each.feeds]
        states = self._systemd.states([unit for pair in pairs for unit in pair])
        orphans = [service for socket, service in pairs if not is_up(states[socket])]
        self._stop_quietly(orphans, "runs without its socket")

    def _guard(self, down: Sequence[Stopped]) -> None:
        if self._step.bracket.force:
            return
        settings = replace(self._step.settings, max_load=0).also_reading(each.unit for each in self._record.units)
        problem = blocker(self._record, down, read_host(self._machine, settings), self._machine.boot_id())
        if problem:
            self._fail(f"{problem}. The host starts them by itself once that is gone; force overrides.", RETRY_SOON)

    def _await_ready(self, probe: Probe) -> None:
        start, patience = self._machine.uptime(), self._step.bracket.patience
        ready_by = self._record.ready_by or start + probe.timeout
        self._note(ready_by=ready_by)
        while True:
            self._fail_for(self._watch(self._main()))
            seconds = max(_SHORTEST_ATTEMPT, min(_LONGEST_ATTEMPT, ready_by - self._machine.uptime()))
            why = why_not_ready(self._machine, probe, seconds)
            if why is None:
                return
            now = self._machine.uptime()
            if now >= ready_by:
                culprits = tuple(each.unit for each in self._main() if each.unit.kind == "service")
                self._fail(f"Not ready within {span(probe.timeout)}: {why}.", RETRY_SOON, culprits)
            if patience is not None and now - start >= patience:
                self._note(due=now + _BETWEEN_CALLS)
                raise NotYetReady(f"Not ready yet, with {span(ready_by - now)} left: {why}.", RETRY_SOON)
            self._machine.sleep(_BETWEEN_ATTEMPTS)

    def _start_triggers(self) -> dict[UnitName, str]:
        last = [stopped for stopped in self._record.units if stopped.start_last and self._record.disturbed]
        failures = self._systemd.start(stopped.unit for stopped in last)
        watched = [each.unit for each in last if each.steady and each.unit not in failures]
        return {**failures, **self._systemd.watch(watched, 0, self._step.bracket.start_timeout)}

    def _close(self, result: str) -> None:
        record, store = self._record, self._step.store
        units = tuple(stopped.unit for stopped in record.units)
        by, now = record.restored_by or self._by, self._machine.timestamp()
        store.note(
            store.state.closing(
                Outcome(record.token, result, by, record.subject, record.holder, record.opened_at, now, units)
            )
        )

    def _main(self) -> list[Stopped]:
        return [stopped for stopped in self._record.units if not stopped.start_last]

    def _watch(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        steady = [stopped.unit for stopped in units if stopped.steady]
        return self._systemd.watch(steady, self._step.bracket.stable_for, self._step.bracket.start_timeout)

    def _stop_quietly(self, units: Sequence[UnitName], why: str) -> None:
        """A stop that fails must not keep the serving units down. The memory guard sees what it leaves."""
        for unit, answer in self._systemd.look(units).items():
            try:
                if is_up(answer["ActiveState"]) or answer.get("Job"):
                    self._systemd.stop([unit], self._step.bracket.settle_timeout)
            except ReadError as error:
                self._step.warnings.append(f"Unit {unit}, which {why}, did not stop: {error}")

    def _fail_for(self, failures: Mapping[UnitName, str]) -> None:
        if failures:
            problem = "; ".join(f"{unit} {trouble}" for unit, trouble in failures.items())
            self._fail(f"Not restored: {problem}.", RETRY_LATE, tuple(failures))

    def _fail(self, problem: str, retry_in: float, culprits: tuple[UnitName, ...] = ()) -> NoReturn:
        self._note(problem=problem, culprits=culprits, due=self._machine.uptime() + retry_in)
        raise Unfinished(problem, retry_in)

    def _note(self, phase: str | None = None, **changes: Any) -> None:
        record = self._record.moved(phase or self._record.phase, **changes)
        if record != self._record:
            self._record = record
            self._step.store.note(self._step.store.state._replace(record=record))
