"""One job's turn in a round of the queue: it starts, gives up, or goes on waiting."""

from __future__ import annotations

import json
import signal
from collections.abc import Callable, Mapping
from typing import Any

from ..._core.errors import OptionError, ReadError, Refused
from ..._core.options import HOST_OPTIONS
from ..._gate import messages
from ..._gate.queue import behind, waiters_ahead
from ..._gate.reading import Reading
from ..._gate.verdict import MEMORY_SHORT
from ..._leases.arbiter import Decision
from ..._os.machine import Machine
from ..._os.signals import put_off
from ..._state.ledger import EVERYONE, NOBODY
from ..._state.ledger_file import read_ledger
from ..._state.record_file import VACATES
from ..files import Grant, JobFiles
from ..guard import Code, Guard
from ..job import NOT_RUN, REFUSED, Ending
from .boot import system_state
from .outage import Outage
from .places import Wait, place_of
from .requests import QueuedJob, Request, end_request, is_queued, read_request, take_request

_TO_SETTLE = 60.0  # For which a host that has just been vacated may still refuse, as for its load.

Check = Callable[[Mapping[str, Any]], None]  # It raises if the caller may no longer ask for these options.


class Turns:
    """`before_a_stop` is told why no round will follow for a while."""

    def __init__(
        self,
        machine: Machine,
        code: Code,
        outage: Outage,
        check: Check,
        before_a_stop: Callable[[QueuedJob, Wait], object],
    ) -> None:
        self._machine, self._code, self._outage, self._before_a_stop = machine, code, outage, before_a_stop
        self._check = check
        self._busy: Wait | None = None  # Why the host could not be claimed in this round.
        self._last_waits: dict[str, str | None] = {}
        self._readings: dict[str, Reading] = {}
        self._is_first = True
        self._idle_since: float | None = None  # From when the outage has had no job that runs.
        self._opened_for: str | None = None

    def begin_round(self) -> None:
        self._readings, self._is_first, self._busy = {}, True, None
        if not self._outage.takes_jobs or read_ledger(self._machine).leases:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = self._machine.uptime()

    def is_late(self, job: QueuedJob) -> bool:
        """Tell whether this is its last try. The model does not stay down for a job that the empty host refuses."""
        if job.vacates and self._idle_since is not None:
            if self._machine.uptime() >= self._idle_since + _TO_SETTLE:
                return True
            if job.id == self._opened_for:
                return False
        return self._machine.clock() >= job.until

    def take(self, job: QueuedJob) -> Wait | None:
        """Say why it waits on, or give None if the host or the queue has changed."""
        request = read_request(self._machine, job.id)
        if request is None:
            self.give_up(job, "Its request could not be read.")
            return None
        own = {"last_wait": self._last_waits.get(job.id, job.last_wait)}
        try:
            self._check(request.options)
            is_shared = job.vacates and self._outage.takes_jobs
            options = {**request.options, **own, **({"token": self._outage.token} if is_shared else {})}
            guard, record = Guard(self._machine, options, self._code, job.id), VACATES.read(self._machine).record
            if done := guard.why_needless(options.get("creates")):
                self._take_out(job, {"rc": 0, "msg": done}, Ending(0, why=done))
                return None
            if job.vacates and not (is_shared or (record and record.admits(job.caller))):
                return self._vacate(request, guard)
            return self._ask(job, guard, options, is_shared)
        except ReadError as error:
            return self._waits_if_it_may(job, Wait(messages.not_read(error.cause), NOBODY))
        except (OptionError, Refused) as error:
            self.give_up(job, str(error))
            return None

    def give_up(self, job: QueuedJob, why: str, result: Mapping[str, Any] | None = None) -> None:
        self._take_out(job, result or {"admitted": False, "msg": why}, Ending(REFUSED, NOT_RUN, why))

    def forget(self, job: QueuedJob) -> None:
        self._last_waits.pop(job.id, None)

    def _take_out(self, job: QueuedJob, result: Mapping[str, Any], ending: Ending) -> None:
        """Tell of a job that will not run: the command that waits for it, or else whoever lists the jobs."""
        if job.client:
            if take_request(self._machine, job.id):
                JobFiles(self._machine, job.id).tell(Grant(result))
        elif is_queued(self._machine, job.id):
            end_request(self._machine, job.id, ending)

    def _waits_if_it_may(self, job: QueuedJob, wait: Wait) -> Wait | None:
        if not self.is_late(job):
            return wait
        self.give_up(job, wait.msg if job.client else f"It gave up waiting. {wait.msg}")
        return None

    def _ask(self, job: QueuedJob, guard: Guard, options: Mapping[str, Any], is_shared: bool) -> Wait | None:
        """Ask for its lease. All but the first are judged by one reading, and ask only if that has news for them."""
        leasing, is_late = guard.leasing, self.is_late(job)
        decision = None
        if not (self._is_first or is_late):
            host = json.dumps([options.get(name) for name in HOST_OPTIONS])
            self._readings[host] = self._readings.get(host) or leasing.read()
            decision = leasing.same_answer(self._readings[host])
        self._is_first = False
        decision = decision or leasing.acquire(0 if is_late else _TO_SETTLE, polled=True)
        self._last_waits[job.id] = leasing.last_wait
        if decision.lease:
            return self._start(job, guard, decision, is_shared)
        # The stop has waited for the memory to return, so no more of it will.
        is_hopeless = is_shared and decision.verdict.verdict == MEMORY_SHORT and not decision.ledger.leases
        if is_late or is_hopeless or not decision.verdict.waiting_may_help:
            self.give_up(job, f"It gave up waiting. {decision.verdict.msg}", leasing.result(decision))
            return None
        place = place_of(decision.ledger, job.key)
        return Wait(decision.verdict.msg, place.blocks if place else NOBODY)

    def _start(self, job: QueuedJob, guard: Guard, decision: Decision, is_shared: bool) -> Wait | None:
        """Start it. The request goes first, so that no job runs twice."""
        if system_state(self._machine) == "stopping":  # That is why the host is vacant.
            guard.leasing.withdraw()
            return Wait("The host is shutting down.", EVERYONE)
        with put_off(signal.SIGTERM):
            try:
                if decision.lease is None or not take_request(self._machine, job.id):
                    guard.leasing.withdraw()
                    return None
                guard.start(decision.lease)
                if job.client:
                    result, outage = guard.leasing.result(decision), self._outage
                    warnings = [*(outage.warnings if is_shared else ()), *result["warnings"], *guard.warnings]
                    guard.files.tell(Grant({**result, "warnings": warnings}, decision.lease, is_shared, outage.stopped))
            except Refused as error:
                if job.client:
                    guard.files.tell(Grant({"admitted": False, "msg": str(error)}))
                else:
                    guard.files.keep_result(Ending(REFUSED, NOT_RUN, str(error)))
                    guard.files.discard()
        return None

    def _vacate(self, request: Request, guard: Guard) -> Wait | None:
        """Open the outage, if the job's turn has come and the host can be vacated."""
        job, machine, outage = request.job, self._machine, self._outage
        line = Reading("", ledger=read_ledger(machine), uptime=machine.uptime())
        if ahead := waiters_ahead(line, guard.request):
            return self._waits_if_it_may(job, Wait(behind(ahead[0].name, ahead[0].holder), EVERYONE))
        if outage.is_open or system_state(machine) == "stopping":
            return Wait("The host is being restored.", NOBODY)
        if self._busy:
            return self._waits_if_it_may(job, self._busy)
        wait = 0 if self.is_late(job) else max(1, job.until - machine.clock())
        claim = outage.claim(request.vacate or {}, guard.request.need_memory, wait, self._last_waits.get(job.id))
        if not claim["done"]:
            self._last_waits[job.id] = waits_for = claim.get("waits_for")
            is_behind_leases = (waits_for or "").startswith("lease ")
            why = Wait(claim["msg"], EVERYONE if is_behind_leases else NOBODY)
            self._busy = why if claim.get("pending") else None
            return self._waits_if_it_may(job, why)
        self._before_a_stop(job, Wait(claim["msg"], NOBODY))
        self._opened_for = job.id
        if failure := outage.stop(lambda: is_queued(machine, job.id)):
            self.give_up(job, f"{failure} {outage.close()}")
        return None
