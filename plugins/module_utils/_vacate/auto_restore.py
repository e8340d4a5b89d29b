"""The host's own restore. It runs for as long as one record is open, and acts when that falls due.

Members cannot see each other, so they keep the start order by waiting. Both lift their fences at the deadline. The
worker starts 15 seconds after it, and the head 30 seconds later. With no fence, they start at the deadline and 30
seconds after it. With a deadline under two minutes, the step of 30 seconds shrinks to a quarter of the deadline.

A claim that no stop follows is withdrawn after five minutes, or 45 seconds after its drain's `timeout`. A member of a
pair also allows for its peers' drains, and for the stops before its own.

The record's `due` begins as the deadline, and a restore that is under way moves it. A restore that lacks room looks
again every five seconds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial

from .._core.errors import ReadError, Refused
from .._os.machine import Machine
from .._state.ledger_file import read_ledger
from .._state.record import BOOT, CLAIMED, DEADLINE, NO_STOP, VACATED, DrainProgress, Record, State
from .._state.undo_steps import END_DRAIN
from . import caller_file
from .body import has_waited_enough
from .context import VacateContext
from .drain.steps import AFTER_THE_DRAIN
from .errors import RETRY_SOON, Overtaken, Pending, Unfinished
from .fence.files import FenceFiles
from .fence.steps import raise_fence
from .owner import GOING_DOWN, OWN_RESTORE
from .restore import Restore
from .restore_unit import RestoreUnit
from .standing import NO_ROOM
from .store import LastKnownStore
from .undo import undo

_POLL = 0.5
_LONGEST_SOON, _LONGEST_LATE = 60.0, 3600.0
_BETWEEN_LOOKS = 5.0
_NEAR, _MORE_TIME = 20.0, 60.0
_AN_EARLIER_BOOT = "before a soft reboot"


class AutoRestorer:
    def __init__(self, machine: Machine, token: str, log: Callable[[str], None]) -> None:
        self._machine, self._token, self._log = machine, token, log
        self._store = LastKnownStore(machine, log)
        self._restore_unit = RestoreUnit(machine, token)
        self._not_before = self._unreadable_until = self._no_chore_before = self._next_look = 0.0
        self._is_new, self._has_prepared = True, False
        self._workloads = VacateContext(self._store, {}).workloads
        self._barrier, self._next_tending = self._workloads.barrier(token), 0.0
        self._failures: dict[float, int] = {}

    def run(self) -> None:
        self._machine.notify("READY=1")
        while not self.tick():
            self._machine.sleep(_POLL)

    def show_life(self, busy_for: float) -> None:
        """Tell the fence that this process could still lift it, without which it gives way."""
        record = self._mine(self._store.state)
        if record and record.fence:
            FenceFiles(self._machine, self._token).beat(busy_for)

    def tick(self) -> bool:
        """Do whatever is due. Tells whether there is nothing more to keep."""
        if self._machine.uptime() < self._unreadable_until:
            return False
        try:
            record = self._mine(self._store.load())
            is_due = record is not None and self._is_due(record)
            if record and record.phase != CLAIMED and self._machine.uptime() >= self._next_tending:
                self._tend_copies()
            if record is None or self._is_new or is_due or self._chore(record) or self._store.gone:
                self._store.rank = OWN_RESTORE if is_due else GOING_DOWN  # A chore interrupts nobody.
                # Again as the owner: a claim arms this unit before it writes the record.
                with self._store.step() as state:
                    if self._store.gone:
                        self._store.save_best_effort(state)
                    return self._act(self._mine(state))
        except (Overtaken, Pending):
            pass
        except (OSError, ReadError, Refused) as error:
            self._unreadable_until = self._after_failure(f"The restore is held up: {error}", RETRY_SOON)
        return False

    def _tend_copies(self) -> None:
        self._next_tending = self._machine.uptime() + _BETWEEN_LOOKS
        if self._workloads.lacks_helpers():
            self._store.rank = GOING_DOWN
            with contextlib.suppress(Pending), self._store.step() as state:  # Or the record might close meanwhile.
                if self._mine(state):
                    self._workloads.restart_helpers()

    def _act(self, record: Record | None) -> bool:
        if record is None:
            self._store.flush()  # While the disk still has the record as open, the next boot needs this unit.
            for warning in self._restore_unit.disarm(stop=False):
                self._log(warning)
            return True
        if self._is_new:
            record, self._is_new = self._after_soft_reboot(record), False
        if chore := self._restore if self._is_due(record) else self._chore(record):
            context = VacateContext(self._store, {"patience": 0})
            context.follow(record, going_back=True)
            try:
                chore(context, record)
            finally:
                for warning in filter(None, (*dict.fromkeys(context.warnings), self._store.disk_trouble)):
                    self._log(warning)
                self._restore_unit.keep_output()
        return False

    def _chore(self, record: Record) -> Callable[[VacateContext, Record], None] | None:
        """Find what has to be done while the record is not yet due."""
        now = self._machine.moment()
        if caller_file.is_deserted(self._machine, self._token):
            return self._take_over
        if self._waits_for_a_job(record):
            return self._give_more_time
        if now.uptime >= self._no_chore_before:
            if record.drain and not record.had_outage and now.uptime >= record.drain.until + AFTER_THE_DRAIN:
                return partial(self._backing_off, self._end_drain)
            if record.fence and record.is_fenced(now.boot):
                if 0 < record.seconds_left(now) <= record.fence.lead and not self._has_prepared:
                    return partial(self._backing_off, self._prepare)
                if not self._barrier.is_up:
                    return partial(self._backing_off, raise_fence)
        may_have_gone = record.obstacle[:1] == (NO_ROOM,) or has_waited_enough(self._machine, record.obstacle)
        return self._look_for_room if may_have_gone and now.uptime >= self._next_look else None

    def _backing_off(
        self, chore: Callable[[VacateContext, Record], None], context: VacateContext, record: Record
    ) -> None:
        try:
            chore(context, record)
        except Refused as error:
            self._no_chore_before = self._after_failure(str(error), RETRY_SOON)

    def _take_over(self, _context: VacateContext, record: Record) -> None:
        self._store.note(
            record._replace(due=self._machine.uptime(), deadline_at=self._machine.timestamp(), reboot=None)
        )
        caller_file.leave(self._machine, self._token)
        self._log("The command that has opened this vacate is gone, so the deadline is now.")

    def _waits_for_a_job(self, record: Record) -> bool:
        """Tell whether the deadline is near, and a job still runs that was promised the host until its end."""
        now = self._machine.moment()
        if record.phase != VACATED or record.seconds_left(now) > _NEAR:
            return False
        with contextlib.suppress(ReadError):
            leases = [lease for lease in read_ledger(self._machine).leases if lease.token == self._token]
            return any(lease.keeps_down and not job.ending for lease in leases for job in lease.jobs)
        return False

    def _give_more_time(self, _context: VacateContext, record: Record) -> None:
        now = self._machine.moment()
        until = self._machine.timestamp(_MORE_TIME)
        self._store.note(record.in_this_boot(now)._replace(due=now.uptime + _MORE_TIME, deadline_at=until))

    def _end_drain(self, context: VacateContext, record: Record) -> None:
        """Put the member back in service while its peers take their time. Its stop then drains it again."""
        self._store.note(record._replace(drain=DrainProgress(until=0)))
        if problems := undo(context, [END_DRAIN]):
            raise Refused(problems[0])
        self._store.note(self._store.record._replace(drain=None))
        self._log("Back in service, since no stop has followed the drain.")

    def _prepare(self, context: VacateContext, record: Record) -> None:
        """Make room and lift the fence, since a peer that starts first may start this member's worker."""
        Restore(context, DEADLINE).prepare()
        self._has_prepared = True

    def _look_for_room(self, context: VacateContext, record: Record) -> None:
        """See whether what blocks the restore is still there. Any change ends the pause before the next try."""
        self._next_look = self._machine.uptime() + _BETWEEN_LOOKS
        Restore(context, DEADLINE).look_for_room()
        if self._store.record.obstacle != record.obstacle:
            self._not_before = self._no_chore_before = 0

    def _after_soft_reboot(self, record: Record) -> Record:
        """After a soft reboot, give the record to another boot, for everybody who reads it."""
        if record.opened_uptime is None or record.opened_boot != self._machine.boot_id():
            return record
        if self._restore_unit.has_booted_since(record.opened_uptime):
            boot = record.boot if record.reboot and record.phase == VACATED else _AN_EARLIER_BOOT
            record = record._replace(boot=boot, opened_boot=_AN_EARLIER_BOOT).with_fence(lifted_in=None)
            self._store.note(record)
        return record

    def _restore(self, context: VacateContext, record: Record) -> None:
        now = self._machine.moment()
        has_waited = record.boot == now.boot or (record.reboot and record.phase == VACATED)
        by = BOOT if not has_waited else NO_STOP if record.seconds_left(now) else DEADLINE
        try:
            Restore(context, by).finish()
            self._log(f"Restored {', '.join(record.names) or 'nothing'}." if by != NO_STOP else "Withdrew the claim.")
        except Unfinished as error:
            self._not_before = self._after_failure(str(error), error.retry_in)
            self._next_look = self._machine.uptime() + _BETWEEN_LOOKS

    def _after_failure(self, problem: str, retry_in: float) -> float:
        """Log it, and return when to try again: twice as late each time."""
        self._log(problem)
        count = self._failures[retry_in] = self._failures.get(retry_in, 0) + 1
        longest = _LONGEST_SOON if retry_in == RETRY_SOON else _LONGEST_LATE
        return self._machine.uptime() + min(longest, retry_in * 2.0 ** min(count - 1, 10))

    def _mine(self, state: State) -> Record | None:
        return state.record if state.record and state.record.token == self._token else None

    def _is_due(self, record: Record) -> bool:
        now = self._machine.moment()
        is_over = record.has_lapsed(now) or not (record.seconds_left(now) or self._waits_for_a_job(record))
        return now.uptime >= self._not_before and is_over
