"""The way back, from any phase: end the body's work, start the record's units, await readiness, and close."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._core.errors import ReadError
from .._state.record import RESTORING, STARTED, VACATED, Outcome, Record
from .._workloads.plans import Stopped, with_their_containers
from .._workloads.units import is_up
from . import slurm
from .context import VacateContext
from .drain.steps import end_drain
from .fence.steps import fence_again, lift_fence, stop_intruders
from .health import why_unready
from .memory.guard import why_no_room
from .probe_options import Probe
from .startup import RETRY_LATE, RETRY_SOON, Blocked, NotYetReady, Startup, Unfinished
from .takeover import roll_back, switch

# How long the host waits for a controller that is part-way through, before it carries on by itself.
_BETWEEN_STEPS, _OUT_OF_SERVICE = 1200.0, 60.0
BETWEEN_CALLS = 10.0
_HEADING = "Not restored"


class Restore:
    """Works on the open record. The caller holds the step's lock. Unfinished leaves the record open."""

    def __init__(self, context: VacateContext, record: Record, by: str) -> None:
        self._context, self._machine, self._workloads = context, context.machine, context.workloads
        self._first_seen = record
        self._by = by
        self._kept = context.kept(record)
        probes = {**self._kept.unit_probes, **context.asked.unit_probes}
        self._startup = Startup(context, record.units, _HEADING, probes, record.keep_down)
        self._kept_deadline: float | None = None

    @property
    def _record(self) -> Record:
        return self._context.store.state.record or self._first_seen

    def prepare(self) -> None:
        """All that comes before the first start. A head may start its worker, so a pair first does this everywhere.

        The host keeps its deadline, since it cannot see whether its peers have room.
        """
        self._kept_deadline = self._record.in_this_boot(self._machine.moment()).due
        with self._noting_problems():
            self._clear_the_way()
        self._note(problem=None, culprits=())

    def fence(self) -> None:
        """Undo the lifting, where a peer's lack of room keeps this member down too."""
        states = self._workloads.states([each.unit for each in with_their_containers(self._record.units)])
        if not (self._record.starting or any(map(is_up, states.values()))):
            fence_again(self._context, self._record, sweeps=True)

    def start(self) -> None:
        """All that can be done before the other members have started."""
        with self._noting_problems():
            self._bring_up(self._context.awaits_units)
        seconds = _OUT_OF_SERVICE if self._record.drain else _BETWEEN_STEPS
        self._note(ready_by=None, due=self._machine.uptime() + seconds)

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
                if self._record.drain and self._serves_despite(error):
                    self._context.warnings += filter(None, [self._end_drain()])
                # A trigger would start what is being held back; a failed unit or probe is no reason to keep it down.
                if error.culprits:
                    with contextlib.suppress(Unfinished):
                        self._startup.start_triggers()
                raise
            out_of_service = self._end_drain()
            if self._record.had_outage:
                self._startup.start_triggers()
            if out_of_service:
                raise Unfinished(f"{out_of_service} The host tries again.", RETRY_SOON)
        if not self._record.had_outage:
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
        self._context.warnings += filter(None, [self._end_drain()])
        self._close("rolled_back")

    def abandon(self) -> None:
        """Close the record and start nothing, for units that can never come back."""
        self._begin()
        lift_fence(self._context, self._record)
        self._context.warnings += self._put_back_policies(may_wake=False)
        if self._record.drain:
            self._context.warnings.append("The drain's end was skipped, so this member stays out of service.")
        self._close("abandoned")

    def _bring_up(self, awaits: bool = True) -> None:
        trouble = self._clear_the_way()
        if self._record.had_outage:
            self._note(starting=True)
            try:
                self._startup.start(awaits)
            finally:
                self._context.stop_quietly(self._record.keep_down, "was down before")
        if not self._context.deferred:
            trouble = " ".join([*filter(None, [trouble]), *self._put_back_policies(may_wake=True)])
        if trouble:
            raise Unfinished(trouble, RETRY_LATE)
        self._note(RESTORING if self._context.deferred else STARTED, problem=None, culprits=())

    def _put_back_policies(self, may_wake: bool) -> list[str]:
        """Put the restart policies back. Returns what went wrong."""
        problems = {}
        for saved in self._record.saved_policies if self._record.had_outage else ():
            try:
                self._workloads.of(saved.unit).put_back_policy(saved, may_wake)
            except ReadError as error:
                problems[saved] = (
                    f"The restart policy of {saved.unit} could not be put back to {saved.policy}: {error}."
                )
        self._note(saved_policies=tuple(problems))
        return list(problems.values())

    def _clear_the_way(self) -> str | None:
        """Raises Blocked unless the units can start. Returns what went wrong that is no reason to keep them down."""
        self._begin()
        plan, trouble = self._record.succession, None
        if plan and self._record.to_undo:
            roll_back(self._context, self._record, plan, self._kept.rollback)
        if plan and self._record.to_switch:
            trouble = switch(self._context, self._record, plan)
        if self._record.had_outage:
            self._wake_engines()
        stop_intruders(self._context, self._record)
        self._end_what_is_in_the_way()
        states = self._workloads.states([each.unit for each in with_their_containers(self._record.units)])
        down = [
            stopped
            for stopped in self._record.units
            if not (is_up(states[stopped.unit]) and any(is_up(states[each.unit]) for each in stopped.runs or [stopped]))
        ]
        if any(stopped.steady or not stopped.start_last for stopped in down):
            self._note(had_outage=True, ready_by=None)
        # With no unit of its own, a member of a pair may still need room for a worker that its peer starts.
        if down or (self._kept_deadline is not None and self._record.levels and not self._record.units):
            self._guard(down)
        if self._record.is_fenced(self._machine.boot_id()):
            lift_fence(self._context, self._record)
            self._end_what_is_in_the_way()  # The fence may have been in the middle of a stop.
        return trouble

    def _end_what_is_in_the_way(self) -> None:
        for unit, why in self._workloads.in_the_way(self._record.units).items():
            self._context.stop_quietly([unit], why)

    def _wake_engines(self) -> None:
        """Before memory is judged, since an engine that starts also starts containers that were down before."""
        self._workloads.wake(each.unit for each in with_their_containers(self._record.units))
        sleepers = self._workloads.with_engines(self._record.keep_down)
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
            self.fence()
            raise Blocked(f"The units stay down: {problem}. {self._way_out()}; force overrides.")
        if to_drop and is_retry:
            self._context.reclaimer.drop_caches()

    def _way_out(self) -> str:
        if self._kept_deadline is None or self._kept_deadline <= self._machine.uptime():
            return "The host starts them by itself once they fit"
        return "Run gpufleet.admission.restore once they fit"

    def _begin(self) -> None:
        record = self._record
        if record.phase == VACATED and not (record.fence or record.cleared):
            advice = f"{'cutover' if record.succession else 'vacate'}_fence: true would have kept it down"
            for unit, state in self._workloads.states([stopped.unit for stopped in record.units]).items():
                if is_up(state):
                    self._context.warnings.append(
                        f"{unit.title} was started by something while the host was vacated; {advice}."
                    )
        due = self._due(0)  # If this process dies, the host takes over as soon as the lock is free.
        record = record.in_this_boot(self._machine.moment())
        self._context.store.note(record.moved(RESTORING, restored_by=record.restored_by or self._by, due=due))
        self._context.end_work(self._record)
        self._note(has_work=False)

    @property
    def _probe(self) -> Probe | None:
        """That of the side that now serves. The caller's comes first, so that a corrected one can close a record."""
        asked, kept = self._context.asked, self._kept
        if self._record.committed:
            return asked.successor_ready or kept.successor_ready
        return asked.ready or kept.ready

    def _await_ready(self) -> None:
        if (probe := self._probe) and self._record.had_outage and self._startup.main:
            ready_by = self._record.ready_by or self._machine.uptime() + probe.timeout
            self._note(ready_by=ready_by)
            self._startup.await_ready(probe, ready_by)

    def _end_drain(self) -> str | None:
        """Returns why the member is still out of service."""
        if self._record.drain and (problem := end_drain(self._context, self._record)):
            return problem
        self._note(drain=None)
        return None

    def _serves_despite(self, error: Unfinished) -> bool:
        """A member must not stay out of service for a trouble that its clients would not notice."""
        if self._probe:
            return not why_unready(self._context, self._probe)
        return not (error.culprits or isinstance(error, Blocked))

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
        slurm.after_close(self._context, record.token)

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
        return self._machine.uptime() + seconds if self._kept_deadline is None else self._kept_deadline

    def _note(self, phase: str | None = None, **changes: Any) -> None:
        self._context.store.note(self._record.moved(phase or self._record.phase, **changes))
