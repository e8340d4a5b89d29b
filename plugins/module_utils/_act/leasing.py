"""Taking a lease. The lease module, guarded commands, placement and `gpufleet run` all come through here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._judge import arbiter, messages
from .._judge.arbiter import Decision
from .._judge.bookkeeping import end_job, release
from .._judge.report import lease_result
from .._model.errors import ReadError, Refused
from .._model.ledger import Lease, Ledger
from .._model.reading import Reading
from .._model.request import Booking, Request
from .._model.settings import Settings
from .._model.verdict import NOT_READ, Verdict
from .._read.host import read_host
from .._read.ledger import read_ledger
from .books import Books
from .machine import Machine

_PAUSE = 1.0


class Leasing:
    def __init__(self, machine: Machine, settings: Settings, request: Request) -> None:
        if request.booking is None:
            raise ValueError("the request is not one for a lease")
        settings.policy.check_treaty(request.treaty)
        self._machine, self._books = machine, Books(machine)
        self._settings, self._request = settings, request
        self._booking: Booking = request.booking
        self._preempted: list[str] = []

    def preview(self) -> Decision:
        return self._decide(waits=False)

    def acquire(self, wait: float, polled: bool = False, waiting: Callable[[Verdict], object] = id) -> Decision:
        """A caller that has `polled` asks again by itself, so a refusal keeps its place and returns at once."""
        self._machine.check_root()
        end = self._machine.uptime() + wait
        while True:
            waits = self._machine.uptime() < end
            decision = self._step(waits)
            if decision.victims:
                self._stop(decision.victims)
            if not decision.reclaiming and (polled or not waits or not decision.verdict.waiting_may_help):
                return decision
            waiting(decision.verdict)
            self._machine.sleep(_PAUSE / 4 if decision.reclaiming else min(_PAUSE, end - self._machine.uptime()))

    def result(self, decision: Decision) -> dict[str, Any]:
        return lease_result(decision.verdict, decision.lease, decision.renewed, self._preempted)

    def give_back(self, check_mode: bool) -> tuple[bool, str]:
        """Whether that changed anything, and what became of the lease."""
        name = self._booking.name
        change = partial(release, name=name, holder=self._request.holder, entry=self._booking.entry)
        if check_mode:
            before = read_ledger(self._machine)
            after = change(before, self._machine.uptime())
        else:
            self._machine.check_root()
            before, after = self._books.amend(change)
        if before.find(name) == after.find(name):
            return before != after, f"There is no lease {name} to release."
        lasting = " It lasts until its running job ends." if after.find(name) else ""
        return True, f"{'Would release' if check_mode else 'Released'} the lease {name}.{lasting}"

    def withdraw(self) -> None:
        """Leave the queue, and give back a lease whose job never started."""
        booking, holder = self._booking, self._request.holder
        with contextlib.suppress(ReadError, Refused):
            self._books.amend(
                lambda ledger, now: release(
                    end_job(ledger, now, booking.job or ""), now, booking.name, holder, booking.entry
                )
            )

    def _stop(self, victims: Sequence[Lease]) -> None:
        from .systemd import stop_jobs  # Here, since a module compiles all that it imports on every run.

        stop_jobs(self._machine, [job.id for lease in victims for job in lease.jobs], block=False)
        self._preempted += [lease.name for lease in victims]

    def _step(self, waits: bool) -> Decision:
        """Read, judge and reserve, as one step."""
        try:
            with self._books.locked():
                decision = self._decide(waits)
                if decision.victims or (decision.lease and not decision.renewed):
                    self._books.promise(decision.ledger)
                elif decision.renewed:
                    self._books.note(decision.ledger)
                elif decision.ledger.boot:  # A ledger that went unread has none.
                    with contextlib.suppress(Refused):
                        self._books.note(decision.ledger)
                return decision
        except ReadError as error:
            msg, may_help = messages.not_read(error.cause), not error.lasting
            return Decision(Verdict(NOT_READ, False, msg, (NOT_READ,), may_help, cause=error.cause), Ledger())

    def _decide(self, waits: bool) -> Decision:
        settings, request, booking = self._settings, self._request, self._booking
        if booking.job and request.lease:
            return self._sublet(read_host(self._machine, settings))
        with contextlib.suppress(ReadError):  # The full reading meets it again, and reports it with the rest.
            books = Reading("", ledger=read_ledger(self._machine), uptime=self._machine.uptime())
            if renewal := arbiter.renew(books, settings, request, booking):
                return renewal
        return arbiter.decide(read_host(self._machine, settings), settings, request, booking, waits)

    def _sublet(self, reading: Reading) -> Decision:
        from .._judge.subletting import sublet  # Here for the same reason.

        verdict, lease = sublet(reading, self._settings, self._request, arbiter.new_job(reading, self._booking))
        if lease is None:
            return Decision(verdict, reading.ledger)
        return Decision(
            verdict, reading.ledger.holding(lease, reading.uptime), lease._replace(gpus=lease.jobs[-1].gpus)
        )
