"""The way back, from any phase: end the body's work, start the record's units, await readiness, and close."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._core.errors import ReadError
from .._gate.host import read_host
from .._workloads.plans import CutoverPlan, Stopped, with_their_containers
from .._workloads.units import DOWN_STATES, UnitName, is_up
from .context import VacateContext
from .memory.guard import why_no_room
from .record import RESTORING, STARTED, VACATED, Outcome, Record
from .startup import RETRY_LATE, Blocked, NotYetReady, Startup, Unfinished

# How long the host waits for a controller that is part-way through, before it carries on by itself.
_BETWEEN_STEPS = 1200.0
BETWEEN_CALLS = 10.0
_HEADING = "Not restored"


class Restore:
    """Works on the open record. The caller holds the step's lock. Unfinished leaves the record open."""

    def __init__(self, context: VacateContext, record: Record, by: str) -> None:
        self._context, self._machine, self._workloads = context, context.machine, context.workloads
        self._record = record
        self._by = by
        self._kept = context.kept(record)
        probes = {**self._kept.unit_probes, **context.asked.unit_probes}
        self._startup = Startup(context, record.units, _HEADING, probes, record.keep_down)
        self._held_until: float | None = None

    def prepare(self) -> None:
        """All that comes before the first start. A head may start its worker, so a pair first does this everywhere.

        The host keeps its deadline, since it cannot see whether its peers have room.
        """
        same_boot = self._record.boot == self._machine.boot_id()
        self._held_until = self._record.due if same_boot else self._machine.uptime()
        with self._noting_problems():
            self._clear_the_way()
        self._note(problem=None, culprits=())

    def start(self) -> None:
        """All that can be done before the other members have started."""
        with self._noting_problems():
            self._bring_up(self._context.awaits_units)
        self._note(ready_by=None, due=self._machine.uptime() + _BETWEEN_STEPS)

    def finish(self) -> None:
        """Returns with the record closed."""
        record = self._record
        probing = record.phase == STARTED and record.ready_by is not None and not record.problem
        with self._noting_problems():
            try:
                if not (probing and record.boot == self._machine.boot_id()):
                    self._bring_up()
                self._await_ready()
            except Unfinished as error:
                # A trigger would start what is being held back; a failed unit or probe is no reason to keep it down.
                if error.culprits:
                    with contextlib.suppress(Unfinished):
                        self._startup.start_triggers()
                raise
            if self._record.disturbed:
                self._startup.start_triggers()
        if not self._record.disturbed:
            self._close("withdrawn")
        else:
            self._close("cut_over" if record.committed else "rolled_back" if record.succession else "restored")

    def supersede(self) -> None:
        """End a rollback without awaiting the old units, which cannot come ready beside a peer that has cut over."""
        self._startup = Startup(self._context, self._record.units, _HEADING, {})
        with self._noting_problems():
            self._bring_up()
        with contextlib.suppress(Unfinished):
            self._startup.start_triggers()
        self._close("rolled_back")

    def abandon(self) -> None:
        """Close the record and start nothing, for units that can never come back."""
        self._begin()
        self._context.warnings += self._release(may_wake=False)
        self._close("abandoned")

    def _bring_up(self, awaits: bool = True) -> None:
        trouble = self._clear_the_way()
        if self._record.disturbed:
            self._note(starting=True)
            try:
                self._startup.start(awaits)
            finally:
                self._context.stop_quietly(self._record.keep_down, "was down before")
        if not self._context.deferred:
            trouble = " ".join([*filter(None, [trouble]), *self._release(may_wake=True)])
        if trouble:
            raise Unfinished(trouble, RETRY_LATE)
        self._note(RESTORING if self._context.deferred else STARTED, problem=None, culprits=())

    def _release(self, may_wake: bool) -> list[str]:
        """Put the restart policies back. Returns what went wrong."""
        problems = {}
        for hold in self._record.holds if self._record.disturbed else ():
            try:
                self._workloads.of(hold.unit).release(hold, may_wake)
            except ReadError as error:
                problems[hold] = f"The restart policy of {hold.unit} could not be put back to {hold.policy}: {error}."
        self._note(holds=tuple(problems))
        return list(problems.values())

    def _clear_the_way(self) -> str | None:
        """Raises Blocked unless the units can start. Returns what went wrong that is no reason to keep them down."""
        self._begin()
        plan, trouble = self._record.succession, None
        if plan and self._record.to_undo:
            self._roll_back(plan)
        if plan and self._record.to_switch:
            trouble = self._switch(plan)
        if self._record.disturbed:
            self._wake_engines()
        for unit, why in self._workloads.in_the_way(self._record.units).items():
            self._context.stop_quietly([unit], why)
        states = self._workloads.states([each.unit for each in with_their_containers(self._record.units)])
        down = [
            stopped
            for stopped in self._record.units
            if not (is_up(states[stopped.unit]) and any(is_up(states[each.unit]) for each in stopped.runs or [stopped]))
        ]
        if any(stopped.steady or not stopped.start_last for stopped in down):
            self._note(disturbed=True, ready_by=None)
        # With no unit of its own, a member of a pair may still need room for a worker that its peer starts.
        if down or (self._held_until is not None and self._record.levels and not self._record.units):
            self._guard(down)
        return trouble

    def _wake_engines(self) -> None:
        """Before memory is judged, since an engine that starts also starts containers that were down before."""
        self._workloads.wake(each.unit for each in with_their_containers(self._record.units))
        sleepers = [unit for unit in self._record.keep_down if unit.is_container]
        for unit in (unit for unit, state in self._workloads.states(sleepers).items() if is_up(state)):
            self._context.warnings.append(f"{unit.title} was down before the vacate, and has been stopped again.")
            self._context.stop_quietly([unit], "was down before")

    def _guard(self, down: Sequence[Stopped]) -> None:
        to_drop = (self._context.asked.drop_caches or self._kept.drop_caches) and not all(
            each.start_last for each in down
        )
        is_retry = self._record.problem is not None  # A restore that waits does not drop the caches at every try.
        if to_drop and not is_retry:
            self._context.reclaimer.drop_caches()
        if problem := why_no_room(self._context, self._record, down):
            raise Blocked(f"The units stay down: {problem}. {self._way_out()}; force overrides.")
        if to_drop and is_retry:
            self._context.reclaimer.drop_caches()

    def _way_out(self) -> str:
        if self._held_until is None or self._held_until <= self._machine.uptime():
            return "The host starts them by itself once they fit"
        return "Run gpufleet.admission.restore once they fit"

    def _begin(self) -> None:
        if self._record.phase == VACATED:
            for unit, state in self._workloads.states([stopped.unit for stopped in self._record.units]).items():
                if is_up(state):
                    self._context.warnings.append(f"{unit.title} was started by something while the host was vacated.")
        boot = self._machine.boot_id()
        self._note(
            RESTORING,
            restored_by=self._record.restored_by or self._by,
            boot=boot,
            due=self._due(0),  # If this process dies, the host takes over as soon as the lock is free.
            ready_by=self._record.ready_by if self._record.boot == boot else None,
        )
        self._context.end_work(self._record)
        self._note(has_work=False)

    def _roll_back(self, plan: CutoverPlan) -> None:
        self._keep_from_booting(plan)
        self._make_way([stopped.unit for stopped in reversed(plan.units)], "new")
        self._context.stop_quietly(plan.pulled_in, "came up with the new units")
        self._context.run_quietly(self._kept.rollback, "rollback")
        try:
            strays = [unit for unit in plan.were_disabled if self._workloads.starts_at_boot(unit)]
            lapsed = [unit for unit in plan.were_enabled if self._workloads.starts_at_boot(unit) is False]
            if strays or lapsed:
                self._workloads.switch_boot(strays, lapsed)
        except ReadError as error:
            self._context.warnings.append(f"What starts at boot could not be put back as it was: {error}")
        self._note(to_undo=False, ready_by=None)

    def _keep_from_booting(self, plan: CutoverPlan) -> None:
        """A new container that gets its restart policy back could start beside the old ones, at any later boot."""
        old = [stopped.unit for stopped in self._record.units]
        new = [hold for hold in self._record.holds if plan.is_new(hold.unit) and hold.unit not in old]
        kept = [hold for hold in new if not self._workloads.of(hold.unit).stays_down_if_released(hold)]
        self._context.warnings += [
            f"{hold.unit.title} keeps the restart policy no, where it had {hold.policy}, so that no boot starts it."
            for hold in kept
        ]
        self._note(holds=tuple(hold for hold in self._record.holds if hold not in kept))

    def _switch(self, plan: CutoverPlan) -> str | None:
        """Returns what went wrong with the links, which is no reason to leave the new units down."""
        self._make_way(plan.retiring, "old")  # A reboot starts them for as long as they are enabled.
        try:
            held = [hold.unit for hold in self._record.holds]  # These get their own policies back.
            self._workloads.switch_boot(plan.retiring, [unit for unit in plan.new if unit not in held])
        except ReadError as error:
            return f"The new units serve, but a reboot would not yet start them: {str(error).rstrip('.')}."
        self._note(to_switch=False)
        return None

    def _make_way(self, units: Sequence[UnitName], which: str) -> None:
        """Old and new never run together, whatever the memory."""
        self._context.stop_quietly(units, f"is {which}")
        settings = self._context.settings.also_reading(units)
        reading = read_host(self._machine, settings._replace(gpu_check="none"))
        left = {*(unit.key for unit in reading.units if unit.running), *(each.unit for each in reading.unread_units)}
        for unit, state in self._workloads.states(units).items():
            if (unit in left or state not in DOWN_STATES) and not self._context.asked.force:
                raise Blocked(f"Nothing is started while the {which} {unit.label} has not stopped.")

    def _await_ready(self) -> None:
        """The caller's probe comes first, so that a corrected one can close a record."""
        asked, kept = self._context.asked, self._kept
        probe = (
            (asked.successor_ready or kept.successor_ready) if self._record.committed else (asked.ready or kept.ready)
        )
        if probe and self._record.disturbed and self._startup.main:
            ready_by = self._record.ready_by or self._machine.uptime() + probe.timeout
            self._note(ready_by=ready_by)
            self._startup.await_ready(probe, ready_by)

    def _close(self, result: str) -> None:
        record, store = self._record, self._context.store
        outcome = Outcome(
            token=record.token,
            result=result,
            by=record.restored_by or self._by,
            subject=record.subject,
            holder=record.holder,
            opened_at=record.opened_at,
            closed_at=self._machine.timestamp(),
            units=tuple(stopped.unit for stopped in record.units),
        )
        store.save_best_effort(store.state.closing(outcome))

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        """Leave on the record why it is still open, and when the host should carry on."""
        try:
            yield
        except NotYetReady:
            self._note(due=self._due(BETWEEN_CALLS))
            raise
        except Unfinished as error:
            self._note(problem=str(error), culprits=error.culprits, due=self._due(error.retry_in))
            raise

    def _due(self, seconds: float) -> float:
        return self._machine.uptime() + seconds if self._held_until is None else self._held_until

    def _note(self, phase: str | None = None, **changes: Any) -> None:
        record = self._record.moved(phase or self._record.phase, **changes)
        if record != self._record:
            self._record = record
            self._context.store.save_best_effort(self._context.store.state._replace(record=record))
