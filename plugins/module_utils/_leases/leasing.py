"""Taking a lease. The lease module, guarded commands, placement and `gpufleet run` all come through here.

It reads the host and waits outside the ledger's lock, and under it reads the ledger again. It reads the host anew if a
plain lease has ended or the vacate record has changed meanwhile. A vacate writes its claim under that lock too. Expired
leases are left out whenever the ledger is read, so nothing has to run for a lease to expire.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._core.coerce import plain
from .._core.errors import ReadError, Refused
from .._gate import events, messages
from .._gate.admission import judge, judge_ownership, within_hold
from .._gate.queue import own_waiter, waiters_ahead
from .._gate.reading import Reading
from .._gate.reclaim import Reclaimer
from .._gate.verdict import MEMORY_SHORT, NOT_READ, QUEUED, Verdict
from .._options.request import Booking, Request
from .._options.settings import Settings
from .._os.machine import Machine
from .._slurm.cordon import Cordon
from .._slurm.reader import read_with_slurm
from .._state.job_names import job_unit
from .._state.ledger import Lease, Ledger
from .._state.ledger_file import LEASES, read_ledger
from .._state.record_file import VACATES
from .._state.watcher_files import kill_messages
from . import arbiter
from .arbiter import Decision
from .ending import end_job, forget_cancel, release
from .job_units import stop_jobs
from .lease_facts import lease_result
from .store import LedgerStore
from .under_lease import admit_under_lease

_PAUSE = 1.0
_PER_PLACE = 0.03  # A waiter looks at the queue more often as it nears the front.
_KEEP_PLACE = 15.0
_TO_LOCK = 5.0  # A reading that has waited longer than this for the lock is made again.


class Cancelled(Refused):
    """Somebody has taken a request out of the queue."""


class Leasing:
    def __init__(self, machine: Machine, settings: Settings, request: Request) -> None:
        if request.booking is None:
            raise ValueError("the request is not one for a lease")
        settings.policy.check_treaty(request.treaty)
        self._machine, self._store = machine, LedgerStore(machine)
        self._settings, self._request, self._own_token = settings, request, request.token
        self.booking: Booking = request.booking
        self.last_wait = self.booking.last_wait
        self._key = self.booking.name, request.holder, self.booking.entry
        self.is_unified = False  # As the host was last read.
        self.serving: tuple[str, ...] = ()  # Likewise: the workloads that run, or that a vacate will bring back.
        self._stale_at = 0.0  # Of the last reading.
        self._preempted: list[str] = []
        self._warnings: list[str] = []
        self._reclaimer = Reclaimer(machine, settings, self._warnings)
        self._cordon = Cordon(machine, settings) if settings.slurm_node else None
        self._slurm_note = f"lease-{zlib.crc32(repr((self.booking.name, request.holder)).encode()):x}"

    @property
    def drains_slurm(self) -> bool:
        """Tell whether the lease drains the Slurm node.

        A job under a lease and a lease in an allocation do not, since those have their part of the node.
        """
        request = self._request
        is_inside = request.slurm_job or (self.booking.job and request.lease)
        return bool(self._cordon and request.exclusive and not is_inside)

    def preview(self) -> Decision:
        return self._renewal() or self._decide(self.read(), waits=False)

    def read(self) -> Reading:
        self._stale_at = self._machine.uptime() + self._settings.read_timeout + _TO_LOCK
        reading = read_with_slurm(self._machine, self._settings)
        self.is_unified = reading.is_unified
        stopped = {each.unit for each in reading.vacate.units} if reading.vacate else ()
        up = (unit.key for unit in reading.units if unit.running or unit.key in stopped)
        self.serving = tuple(str(unit) for unit in up if unit.is_program)
        return reading

    def same_answer(self, reading: Reading) -> Decision | None:
        """Judge a request that waits by this reading, and change nothing. Gives None if it has to ask again."""
        decision = self._decide(reading, waits=True)
        before, after = (
            own_waiter(each, self._request) for each in (reading, reading._replace(ledger=decision.ledger))
        )
        waits_alike = before and after and before.blocks == after.blocks and not decision.reclaiming
        return decision if waits_alike and events.waiting_for(plain(decision.verdict)) == self.last_wait else None

    def acquire(self, wait: float, polled: bool = False, waiting: Callable[[Verdict], object] = id) -> Decision:
        """Ask for the lease, and wait up to `wait` for it.

        A caller that has `polled` asks again by itself, so a refusal keeps its place and returns at once.
        """
        self._machine.check_root()
        end = self._machine.uptime() + wait
        while True:
            waits = self._machine.uptime() < end
            decision = self._logged_step(waits)
            if decision.victims:
                self._stop(decision.victims)
            if not decision.reclaiming and (polled or not waits or not decision.verdict.waiting_may_help):
                return decision
            waiting(decision.verdict)
            if decision.reclaiming:
                self._machine.sleep(_PAUSE / 4)
            elif not self._await_turn(end, partial(waiting, decision.verdict)):
                self._machine.sleep(min(_PAUSE, end - self._machine.uptime()))

    def result(self, decision: Decision) -> dict[str, Any]:
        verdict = decision.verdict._replace(warnings=(*decision.verdict.warnings, *self._warnings))
        return lease_result(verdict, decision.lease, decision.renewed, self._preempted)

    def give_back(self, check_mode: bool) -> tuple[bool, str]:
        """Release the lease. Returns whether that changed anything, and what became of the lease."""
        name = self.booking.name
        change = partial(release, name=name, holder=self._request.holder, entry=self.booking.entry)
        if check_mode:
            before = read_ledger(self._machine)
            after = change(before, self._machine.uptime())
        else:
            self._machine.check_root()
            before, after = self._store.amend(change)
        if before.find(name) == after.find(name):
            return before != after, _not_released(name, before)
        rest = " It lasts until its running job ends." if after.find(name) else ""
        msg = f"{'Would release' if check_mode else 'Released'} the lease {name}.{rest}"
        if not check_mode:
            who = self._request.caller or self._request.holder
            self._machine.log(events.Event("released", msg, who, self._request.subject, details={"name": name}).entry())
        return True, msg

    def kills_meanwhile(self) -> list[str]:
        """Say what the watcher has ended since the lease was granted."""
        lease = read_ledger(self._machine).find(self.booking.name)
        return kill_messages(self._machine, lease.since) if lease else []

    def withdraw(self) -> None:
        """Leave the queue, and give back a lease whose job never started."""

        def leave(ledger: Ledger, now: float) -> Ledger:
            ledger = forget_cancel(end_job(ledger, now, self.booking.job or ""), self._key)
            return release(ledger, now, *self._key)

        with contextlib.suppress(ReadError, Refused):
            self._store.amend(leave)
        if self._cordon and self.drains_slurm:
            self._cordon.remove_notes(self._slurm_note)
            self._cordon.review_quietly()

    def _stop(self, victims: Sequence[Lease]) -> None:
        stop_jobs(self._machine, [job.id for lease in victims for job in lease.jobs], block=False)
        self._preempted += [lease.name for lease in victims]

    def _await_turn(self, end: float, waiting: Callable[[], object]) -> bool:
        """Wait while others are ahead in the queue, and tell whether any were.

        Only the first in line reads the host, or a long queue would crawl.
        """
        end, waited = min(end, self._machine.uptime() + _KEEP_PLACE), False
        with contextlib.suppress(ReadError):
            while (now := self._machine.uptime()) < end:
                ledger = LEASES.read(self._machine).current(self._machine.boot_id(), now, running=())
                reading = Reading("", ledger=ledger, uptime=now)
                ahead = own_waiter(reading, self._request) and waiters_ahead(reading, self._request)
                if not ahead or self._request.token or self._request.lease:  # Those pass the queue outside.
                    break
                self._machine.sleep(min(_PAUSE, _PER_PLACE * len(ahead), end - now))
                waited = True
                waiting()
        return waited

    def _logged_step(self, waits: bool) -> Decision:
        try:
            decision = self._step(waits)
        except Refused as error:
            self._end_wait_for_slurm(is_granted=False)
            if not isinstance(error, Cancelled):
                self._log(events.REFUSED, Verdict("", False, str(error)))
            raise
        if decision.lease is None:
            if event := events.of_answer(decision.verdict, self._request, waits or decision.reclaiming, self.last_wait):
                self._machine.log(event.entry())
            self.last_wait = events.waiting_for(plain(decision.verdict))
        elif not decision.renewed:
            self._log("granted", decision.verdict)
        if decision.lease or not (decision.reclaiming or (waits and decision.verdict.waiting_may_help)):
            self._end_wait_for_slurm(is_granted=decision.lease is not None)
        return decision

    def _end_wait_for_slurm(self, is_granted: bool) -> None:
        if self._cordon and self._cordon.remove_notes(self._slurm_note):
            self._warnings += self._cordon.warnings() if is_granted else self._cordon.review_quietly()

    def _log(self, event: str, verdict: Verdict) -> None:
        self._machine.log(events.of_request(event, self._request, verdict).entry())

    def _step(self, waits: bool) -> Decision:
        """Judge and reserve as one step. The host is read outside the lock, since that can take seconds."""
        try:
            while True:
                reading = None if self._renewal() else self._read()
                with self._store.locked():
                    current = reading and self._is_fresh and self._brought_up_to_date(reading)
                    decision = self._renewal() or (self._decide(current, waits) if current else None)
                    if decision:
                        self._check_not_cancelled(decision.ledger)
                        self._save(decision._replace(ledger=forget_cancel(decision.ledger, self._key)))
                        return decision
        except ReadError as error:
            msg, may_help = messages.not_read(error.cause), not error.permanent
            return Decision(Verdict(NOT_READ, False, msg, (NOT_READ,), may_help, cause=error.cause), Ledger())

    @property
    def _is_fresh(self) -> bool:
        return self._machine.uptime() < self._stale_at

    def _check_not_cancelled(self, ledger: Ledger) -> None:
        """Raise if this request was cancelled. One that has not waited is new, whatever became of its namesake."""
        cancelled = next((each for each in ledger.cancelled if each.key == self._key), None)
        if cancelled and self.last_wait:
            with contextlib.suppress(Refused):
                self._store.save_best_effort(forget_cancel(read_ledger(self._machine), self._key))
            raise Cancelled(f"It was cancelled by {cancelled.cancelled_by or 'somebody'} while it waited.")

    def _read(self) -> Reading:
        """Read the host. Where only memory is short, the driver's pool is emptied first."""
        if self._cordon and self.drains_slurm and judge_ownership(self._settings, self._request).admitted:
            self._cordon.close_node(self._slurm_note, f"wanted by {self._request.holder} for {self.booking.name}")
        reading = self.read()
        if not (reading.memory and reading.memory.driver_pools):
            return reading
        request = self._request._replace(exclusive=False, booking=None) if self._request.lease else self._request
        reasons = set(judge(reading, self._settings, request).reasons) - {QUEUED}
        if reasons == {MEMORY_SHORT} and self._reclaimer.empty_pool(reading):
            return self.read()
        return reading

    def _brought_up_to_date(self, reading: Reading) -> Reading | None:
        """Update the reading with the ledger as it is under the lock.

        Returns None if something has happened that the reading may not show.

        A lease that was granted meanwhile simply counts as promised. But the work of one that was given back may
        have left something behind, and a vacate changes everything.
        """
        if not reading.ledger.boot:
            return reading  # It went unread, and so refuses.
        ledger, state, now = read_ledger(self._machine), VACATES.read(self._machine), self._machine.uptime()
        given_back = any(lease.expires and not ledger.find(lease.name) for lease in reading.ledger.leases)
        if given_back or (state.record, state.outcomes) != (reading.vacate, reading.outcomes):
            return None
        return reading._replace(
            ledger=ledger, uptime=now, vacate_left=max(0, reading.vacate_left + reading.uptime - now)
        )

    def _save(self, decision: Decision) -> None:
        if decision.victims or (decision.lease and not decision.renewed):
            self._store.save_durably(decision.ledger)
        elif decision.renewed:
            self._store.save_best_effort(decision.ledger)
        elif decision.ledger.boot:  # A ledger that went unread has none.
            with contextlib.suppress(Refused):
                self._store.save_best_effort(decision.ledger)

    def _renewal(self) -> Decision | None:
        if self.booking.job:
            return None
        try:
            store = Reading("", ledger=read_ledger(self._machine), uptime=self._machine.uptime())
        except ReadError:
            return None  # The full reading meets it again, and reports it with the rest.
        return arbiter.renew(store, self._settings, self._request, self.booking)

    def _decide(self, reading: Reading, waits: bool) -> Decision:
        self._request = within_hold(reading, self._request._replace(token=self._own_token))
        if self.booking.job and self._request.lease:
            return self._admit_under_lease(reading)
        return arbiter.decide(reading, self._settings, self._request, self.booking, waits)

    def _admit_under_lease(self, reading: Reading) -> Decision:
        verdict, lease = admit_under_lease(
            reading, self._settings, self._request, arbiter.new_job(reading, self.booking)
        )
        if lease is None:
            return Decision(verdict, reading.ledger)
        return Decision(
            verdict, reading.ledger.holding(lease, reading.uptime), lease._replace(gpus=lease.jobs[-1].gpus)
        )


def _not_released(name: str, ledger: Ledger) -> str:
    lease = ledger.find(name)
    if lease and lease.jobs:
        units = " ".join(job_unit(job.id) for job in lease.jobs)
        return f"The lease {name} ends with its running job. To cancel that, run systemctl stop {units} on the host."
    if waiter := next((each for each in ledger.waiters if each.name == name), None):
        return (
            f"{name} is a request of {waiter.holder} that is still waiting, and it will ask again. "
            f"To cancel it, interrupt the play that waits, or run gpufleet cancel {waiter.entry or name} on the host."
        )
    return f"There is no lease {name} to release."
