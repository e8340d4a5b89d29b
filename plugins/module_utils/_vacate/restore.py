"""The way back, from any phase: take the undo steps, start the record's units, await readiness, and close."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._core.errors import Refused
from .._state import undo_steps
from .._state.record import ITS_CALLER, OPERATOR, RESTORING, STARTED, VACATED, Outcome, Record
from .._workloads.plans import Stopped, with_their_containers
from .._workloads.runtime import Sleeper
from .._workloads.units import ACTIVE, DEACTIVATING, INACTIVE, UnitName, is_up
from . import slurm
from .context import VacateContext
from .doubt import find_doubted, stop_for_their_policies, stop_what_only_seems_back
from .errors import RETRY_LATE, RETRY_SOON, Blocked, Pending, Unfinished, forcing
from .fence.steps import fence_again, lift_fence, stop_intruders
from .health import why_unready
from .memory.engines import needing_engines, wake_engines
from .memory.guard import Lack, why_no_room
from .preparation import keep_from_restarting, prepare_starts, remake_what_is_gone
from .probe_options import Probe
from .restore_plan import UNDOING
from .standing import NO_PEER, NO_ROOM
from .start_times import with_start_time
from .startup import Startup, left_to_a_peer
from .undo import end_work, put_back_policies, undo, warn_and_log

# How long the host waits for a controller that is part-way through, before it carries on by itself.
_BETWEEN_STEPS, _OUT_OF_SERVICE = 1200.0, 60.0
BETWEEN_CALLS = 10.0
_WHILE_ABANDONING = 5.0  # For each cleanup command, and for the stop of each helper.
_HEADING, _RUN_RESTORE = "Not restored", "Run gpufleet.admission.restore"


class Restore:
    """Works on the open record, which the caller owns for this step. Unfinished leaves the record open."""

    def __init__(self, context: VacateContext, by: str) -> None:
        record = context.store.record
        context.follow(record, going_back=True)
        self._context, self._machine, self._workloads = context, context.machine, context.workloads
        self._by = by
        self._startup = Startup(context, record.units, _HEADING, context.plan.unit_probes, record.keep_down)
        self._keeps_deadline = self._is_all_down = False

    @property
    def _record(self) -> Record:
        return self._context.store.record

    def prepare(self) -> None:
        """Do all that comes before the first start. A head may start its worker, so a pair first does this everywhere.

        The host keeps its deadline, since it cannot see whether its peers have room.
        """
        self._keeps_deadline = True
        with self._noting_problems():
            self._clear_the_way()
        self._note_room()

    def fence(self) -> None:
        """Raise the fence again, on a member that has to stay down."""
        states = self._workloads.states([each.unit for each in with_their_containers(self._record.units)])
        if not (self._record.starting or any(map(is_up, states.values()))):
            keep_from_restarting(self._context)
            fence_again(self._context, self._record, sweeps=True)

    def stop_again(self) -> None:
        """Stop what has started, so that the pair can start in order."""
        self._begin()
        self._note(starting=False, ready_by=None, due=self._machine.uptime() + _OUT_OF_SERVICE)
        keep_from_restarting(self._context)
        going = [unit for each in reversed(self._record.units) if not each.pulled for unit in each.in_stop_order]
        self._context.stop_quietly(going, "has started without its peer")

    def start(self) -> None:
        """Do all that can be done before the other members have started."""
        with self._noting_problems():
            self._bring_up(self._context.asked.awaits_units)
        self._note(ready_by=None, due=self._due_in(_OUT_OF_SERVICE if self._record.drain else _BETWEEN_STEPS))

    def finish(self) -> None:
        """Do all that is left, and close the record."""
        record = self._record
        probing = record.phase == STARTED and record.ready_by is not None and not record.problem
        with self._noting_problems():
            try:
                if not (probing and record.boot == self._machine.boot_id()):
                    self._bring_up()
                self._await_ready()
            except Unfinished as error:
                if self._record.drain and self._serves_despite(error):
                    self._context.warnings += undo(self._context, [undo_steps.END_DRAIN])
                # A trigger would start what is being kept down; a failed unit or probe is no reason to keep it down.
                if error.culprits:
                    with contextlib.suppress(Unfinished):
                        self._startup.start_triggers()
                raise
            out_of_service = undo(self._context, [undo_steps.END_DRAIN])
            if self._record.had_outage:
                self._startup.start_triggers()
            if out_of_service:
                raise Unfinished(f"{out_of_service[0]} The host tries again.", self._record.undo, RETRY_SOON)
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
        self._context.warnings += undo(self._context, [undo_steps.END_DRAIN])
        self._close("rolled_back")

    def abandon(self) -> None:
        """Close the record and start nothing, for units that can never come back."""
        self._context.plan = self._context.plan._replace(stop_timeout=_WHILE_ABANDONING)
        if not self._record.restored_by:  # Or the body's work has been seen to, perhaps by a command that hangs.
            self._begin(awaits_jobs=False)
        elif undo_steps.CLEAN_UP in self._record.undo:
            warn_and_log(self._context, "The body's cleanup had not finished, and was not run again.")
        lift_fence(self._context, self._record)
        remake_what_is_gone(self._context, () if self._record.committed else self._record.units)
        try:
            if undo_steps.PUT_BACK_POLICIES in self._record.undo:
                put_back_policies(self._context, self._record, may_wake=False)
        except Refused as error:
            warn_and_log(self._context, str(error))
        if self._record.drain:
            self._context.warnings.append("The drain's end was skipped, so this member stays out of service.")
        self._close("abandoned")

    def look_for_room(self) -> None:
        """Bring a stored lack of room up to date, and change nothing else."""
        self._keeps_deadline = True
        try:
            if sleepers := self._workloads.sleepers(needing_engines(self._record)):
                self._check_room(self._down(), may_reclaim=False, sleepers=sleepers)
            self._check_room(self._down(), may_reclaim=False)
        except Blocked as error:
            if error.obstacle != self._record.obstacle:
                self._note(problem=str(error), obstacle=error.obstacle)
            return
        if self._is_early:
            self._note(problem=f"There is room now. {_RUN_RESTORE} to start the pair.", obstacle=(NO_PEER,))
        else:
            self._note_room()

    @property
    def _is_early(self) -> bool:
        """Whether the host will start nothing by itself for now, since it cannot see whether its peers have room."""
        return self._keeps_deadline and self._record.seconds_left(self._machine.moment()) > RETRY_SOON

    def _bring_up(self, awaits: bool = True) -> None:
        problems = self._clear_the_way()
        if self._record.had_outage:
            timing = {"started_clock": self._machine.clock(), "time_to_ready": None} if self._is_all_down else {}
            self._note(None, starting=True, **timing)
            try:
                self._startup.start(awaits)
            except (Pending, Unfinished):
                self._context.stop_quietly(self._record.keep_down, "was down before")
                raise
            self._context.stop_quietly(self._record.keep_down, "was down before")
        if not self._context.deferred:
            problems += undo(self._context, [undo_steps.PUT_BACK_POLICIES])
        if problems:
            raise Unfinished(" ".join(problems), self._record.undo, RETRY_LATE)
        self._note_no_problem(RESTORING if self._context.deferred else STARTED)

    def _clear_the_way(self) -> list[str]:
        """Raise Blocked unless the units can start. Returns the problems that are no reason to keep them down."""
        doubted = find_doubted(self._context, lambda: self._startup.proof(self._probe is not None))
        self._begin()
        try:
            problems = self._undo_cutover()
            if self._record.had_outage:
                self._wake_engines()
            stop_intruders(self._context, self._record)
            self._end_what_is_in_the_way()
            stop_what_only_seems_back(self._context, doubted)
            stop_for_their_policies(self._context)
            down = self._down()
            self._is_all_down = len(down) == len(self._record.units)
            if any(stopped.steady or not stopped.start_last for stopped in down):
                self._note(had_outage=True, ready_by=None)
            self._guard(down)
        except Blocked as error:
            if error.obstacle != (undo_steps.STOP_SUCCESSORS,):  # The fence would cut their stop short.
                self.fence()
            raise
        if not (problems or self._record.culprits or set(self._record.obstacle) & set(self._record.undo)):
            self._note_room()
        if self._record.is_fenced(self._machine.boot_id()):
            lift_fence(self._context, self._record)
            self._end_what_is_in_the_way()  # The fence may have been in the middle of a stop.
        states = self._workloads.states([each.unit for each in down if each.runs])
        idle = [each for each in down if not is_up(states.get(each.unit, INACTIVE))]
        self._startup.unprepared = prepare_starts(self._context, idle)
        return problems

    def _down(self) -> list[Stopped]:
        states = self._workloads.states([each.unit for each in with_their_containers(self._record.units)])
        return [
            stopped
            for stopped in self._record.units
            if not (is_up(states[stopped.unit]) and any(is_up(states[each.unit]) for each in stopped.runs or [stopped]))
        ]

    def _end_what_is_in_the_way(self) -> None:
        for unit, why in self._workloads.in_the_way(self._record.units).items():
            self._context.stop_quietly([unit], why)

    def _undo_cutover(self) -> list[str]:
        """Take a cutover's undo steps. Some would start an engine unchecked, so that is seen to first."""
        steps = (*undo_steps.OF_A_TRIAL, *undo_steps.OF_A_COMMIT)
        if set(steps) & set(self._record.undo) and self._workloads.sleepers(needing_engines(self._record)):
            undo(self._context, (undo_steps.STOP_SUCCESSORS, undo_steps.STOP_RETIRED))  # They may hold the memory.
            self._wake_engines()
        return undo(self._context, steps)

    def _wake_engines(self) -> None:
        """Start those that are down, unless what they would start of their own accord does not fit."""
        units = needing_engines(self._record)
        if sleepers := self._workloads.sleepers(units):
            self._check_room(self._down(), sleepers=sleepers)
        wake_engines(self._context, units, sleepers)

    def _guard(self, down: Sequence[Stopped]) -> None:
        # With no unit of its own, a member of a pair may still need room for a worker that its peer starts.
        if not (down or (self._keeps_deadline and self._record.levels and not self._record.units)):
            return
        to_drop = self._context.plan.drop_caches and not all(each.start_last for each in down)
        is_retry = self._record.problem is not None  # A restore that waits does not drop the caches at every try.
        if to_drop and not is_retry:
            self._context.reclaimer.drop_caches()
        self._check_room(down)
        if to_drop and is_retry:
            self._context.reclaimer.drop_caches()

    def _check_room(self, down: Sequence[Stopped], may_reclaim: bool = True, sleepers: Sequence[Sleeper] = ()) -> None:
        def find_lack() -> Lack | None:
            with self._context.store.waiting():
                return why_no_room(self._context, self._record, down, may_reclaim, sleepers)

        lack = find_lack()
        if lack and may_reclaim and (stopping := self._still_stopping(down)):
            self._context.stop_quietly(stopping, "was still stopping")
            lack = find_lack()
        if lack:
            way_out = (
                f"{_RUN_RESTORE} once they fit" if self._is_early else "The host starts them by itself once they fit"
            )
            names = ", ".join(each.unit.label for each in sleepers)
            cause = f"an engine that is down would start {names}, so " if sleepers else ""
            problem = f"The workloads stay down: {cause}{lack.text}. {way_out}; {forcing()} overrides."
            raise Blocked(problem, (NO_ROOM, *lack.holders), RETRY_SOON)

    def _still_stopping(self, down: Sequence[Stopped]) -> list[UnitName]:
        """Find those whose stop was interrupted, and goes on. A model is not in its own way."""
        if self._record.problem or self._record.starting:
            return []
        states = self._workloads.states([each.unit for each in down])
        return [unit for unit, state in states.items() if state == DEACTIVATING]

    def _note_room(self) -> None:
        """Take what kept the units down off the record. By now a peer that starts them has had its turn."""
        was_blocked = self._record.obstacle[:1] in ((NO_ROOM,), (NO_PEER,))
        waiting = left_to_a_peer(self._context, self._record) if was_blocked else []
        if not (waiting and self._by not in (ITS_CALLER, OPERATOR)):
            return self._note_no_problem()
        problem = f"There is room now, but only a peer's command starts {waiting[0]}. {_RUN_RESTORE}."
        self._note(problem=problem, obstacle=(NO_PEER,))

    def _begin(self, awaits_jobs: bool = True) -> None:
        record = self._record
        if record.phase == VACATED and not (record.fence or record.cleared):
            advice = "the fence, which was off, would have kept it down"
            for unit, state in self._workloads.states([stopped.unit for stopped in record.units]).items():
                if is_up(state):
                    self._context.warnings.append(
                        f"{unit.title} was started by something while the host was vacated; {advice}."
                    )
        self._context.warnings += self._losses()
        due = self._due_in(0)  # If this process dies, the host takes over at once.
        record = record.in_this_boot(self._machine.moment())
        self._context.store.note(record.moved(RESTORING, restored_by=record.restored_by or self._by, due=due))
        end_work(self._context, awaits_jobs)

    def _losses(self) -> list[str]:
        """Name what the plan has lost, apart from the commands of an undo step, which says so itself."""
        lost = {key: cause for key, cause in self._context.plan.lost.items() if key not in UNDOING}
        return [
            f"The restore goes on without the stored {', '.join(lost)}, since {cause}." for cause in {*lost.values()}
        ]

    @property
    def _probe(self) -> Probe | None:
        return self._context.plan.probe_of(self._record.committed)

    def _await_ready(self) -> None:
        if (probe := self._probe) and self._record.had_outage and self._startup.main:
            ready_by = self._record.ready_by or self._machine.uptime() + probe.timeout
            self._note(ready_by=ready_by)
            self._startup.await_ready(probe, ready_by)
        if self._record.had_outage:
            self._startup.await_proof(has_probe=self._probe is not None)
            self._context.store.note(self._record.ready_at(self._machine.clock()))

    def _serves_despite(self, error: Unfinished) -> bool:
        """Whether its clients would not notice this trouble, so that the member can go back in service."""
        if self._probe:
            with self._context.store.waiting():
                return not why_unready(self._context, self._probe)
        return not (error.culprits or isinstance(error, Blocked))

    def _close(self, result: str) -> None:
        record, store = self._record, self._context.store
        for loss in self._losses() if result != "abandoned" else ():
            warn_and_log(self._context, loss)
        outcome = Outcome(
            token=record.token,
            result=result,
            by=self._by if result == "abandoned" else record.restored_by or self._by,
            subject=record.subject,
            holder=record.holder,
            opened_at=record.opened_at,
            closed_at=self._machine.timestamp(),
            units=tuple(stopped.unit for stopped in record.units),
        )
        store.save_best_effort(with_start_time(store.state, record).closing(outcome))
        slurm.after_close(self._context)

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        """Leave on the record why it is still open, and when the host should carry on."""
        try:
            yield
        except Pending:
            self._note(due=self._due_in(BETWEEN_CALLS))
            raise
        except Unfinished as error:
            states = self._workloads.states(
                [each.unit for each in self._record.saved_policies if each.unit in error.culprits]
            )
            keep_from_restarting(self._context, [unit for unit, state in states.items() if state != ACTIVE])
            due = self._due_in(error.retry_in)
            self._note(problem=str(error), obstacle=error.obstacle, culprits=error.culprits, due=due)
            raise

    def _due_in(self, seconds: float) -> float:
        now = self._machine.moment()
        return self._record.in_this_boot(now).due if self._keeps_deadline else now.uptime + seconds

    def _note_no_problem(self, phase: str | None = None) -> None:
        self._note(phase, problem=None, obstacle=(), culprits=())

    def _note(self, phase: str | None = None, **changes: Any) -> None:
        self._context.store.note(self._record.moved(phase or self._record.phase, **changes))
