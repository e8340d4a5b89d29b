"""The one process that keeps the whole queue.

It goes through the jobs in rounds. Between them it only looks at a few files, and in a round it judges one job for all
that have asked alike, so a long queue costs little more than a short one.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from ..._core.errors import ReadError, Refused
from ..._core.quantities import MIB
from ..._gate.queue import behind, in_order
from ..._gate.reading import Reading
from ..._leases.store import LedgerStore
from ..._os.lineage import start_time
from ..._os.machine import Machine
from ..._os.proc import read_available
from ..._state.ledger import EVERYONE, Ledger
from ..._state.ledger_file import LEASES, read_ledger
from ..._state.record_file import VACATES
from ..._vacate.alone import VacateCode
from ..files import JobFiles
from ..guard import Code
from ..job import NOT_RUN, REFUSED, Ending
from .boot import BootWait
from .outage import Outage
from .places import Wait, with_places, without_places
from .requests import QUEUE, QueuedJob, end_request, is_queued, queued_ids, read_request, take_request
from .service import remove_if_empty
from .turns import Check, Turns

_TICK, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 1.0, 20.0
_PAUSE_PER_ROUND, _WHEN_MEMORY_RETURNS = 300, 20  # As multiples of the time that the last round took.
_NOTABLE = 256 * MIB
_FOR_A_STOP = 3600.0  # How long the places last while the process is busy with a stop or a restore.
_FOR_THE_NEXT = 5.0  # A script that detaches several jobs gets one outage, even if the first is over at once.


class QueueKeeper:
    def __init__(
        self, machine: Machine, code: Code, vacate_code: VacateCode, check: Check, log: Callable[[str], object]
    ) -> None:
        self._machine, self._store, self._log = machine, LedgerStore(machine), log
        self._outage, self._boot = Outage(machine, vacate_code), BootWait(machine)
        self._turns = Turns(machine, code, self._outage, check, self._before_a_stop)
        self._began = machine.moment()
        self._jobs: dict[str, QueuedJob] = {}
        self._waits: dict[str, Wait] = {}
        self._stamps: list[int] = []
        self._others: object = None  # What the ledger had of others when the last round began.
        self._due = self._due_if_memory_returns = self._last_detached = 0.0
        self._available = 0

    def run(self) -> None:
        """Return once no job waits and the model is back."""
        while True:
            try:
                if self._is_due():
                    self._round()
                    if not (self._jobs or self._outage.is_open) and remove_if_empty(self._machine):
                        return
            except (OSError, ReadError, Refused) as error:
                self._log(f"The queue is held up: {error}")
                self._machine.sleep(_LONGEST_PAUSE)
            self._machine.sleep(_TICK)

    def _is_due(self) -> bool:
        now, stamps = self._machine.uptime(), [*map(_stamp, (QUEUE, VACATES.in_memory, VACATES.on_disk))]
        stamps, before = [*stamps, _stamp(LEASES.in_memory)], self._stamps
        self._stamps = stamps
        if now >= self._due or stamps[:-1] != before[:-1] or self._deserted():
            return True
        if stamps != before and self._others_in(read_ledger(self._machine)) != self._others:
            return True
        return now >= self._due_if_memory_returns and read_available(self._machine) >= self._available + _NOTABLE

    def _round(self) -> None:
        has_changed = True
        while has_changed:
            began, self._available = self._machine.uptime(), read_available(self._machine)
            self._load()
            before = self._keep_places()
            self._others, self._waits = self._others_in(before), {}
            has_changed = self._go_through(before)
        after, now = self._keep_places(), self._machine.uptime()
        self._due = now + min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, _PAUSE_PER_ROUND * (now - began)))
        self._due_if_memory_returns = now + _WHEN_MEMORY_RETURNS * (now - began)
        first_to_give_up = min((job.until for job in self._jobs.values()), default=float("inf"))
        self._due = min(self._due, now + max(_SHORTEST_PAUSE, first_to_give_up - self._machine.clock()))
        if [each.blocks for each in before.waiters] != [each.blocks for each in after.waiters]:
            self._due = now  # Somebody may no longer be held up.
        self._tend_outage(after)

    def _go_through(self, ledger: Ledger) -> bool:
        """Give the jobs their turns in the ledger's order, and tell whether the host or the queue has changed."""
        line = in_order(Reading("", ledger=ledger, uptime=self._machine.uptime()))
        places = {waiter.key: place for place, waiter in enumerate(line)}
        jobs = sorted(self._jobs.values(), key=lambda job: places.get(job.key, len(line)))
        if why := self._boot.why(jobs):
            self._waits = dict.fromkeys(self._jobs, Wait(why, EVERYONE))
            return False
        self._turns.begin_round()
        alike: dict[str, Wait] = {}
        names = {lease.name for lease in ledger.leases}
        for_those_behind = None
        for job in jobs:
            wait = alike.get(job.terms) or (None if job.passes else for_those_behind)
            wait = (None if self._turns.is_late(job) else wait) or self._turns.take(job)
            if wait is None:
                return True
            self._waits[job.id] = wait
            if job.name not in names:  # Or it waits for its name, which is no term.
                alike.setdefault(job.terms, wait)
            if wait.blocks == EVERYONE and not for_those_behind:
                for_those_behind = Wait(behind(job.name, job.holder))
        return False

    def _tend_outage(self, ledger: Ledger) -> None:
        if not self._outage.is_open:
            return
        takes_jobs, now = self._outage.takes_jobs, self._machine.uptime()
        if takes_jobs and (ledger.leases or any(job.vacates for job in self._jobs.values())):
            return
        if takes_jobs and now < self._last_detached + _FOR_THE_NEXT:
            self._due = min(self._due, self._last_detached + _FOR_THE_NEXT)
        else:
            with contextlib.suppress(ReadError, Refused):  # No trouble with the ledger may keep the model down.
                self._keep_places(_FOR_A_STOP)
            self._log(self._outage.close())
            self._due = 0

    def _load(self) -> None:
        """Take in the jobs that have come, and drop those that have gone."""
        ids = set(queued_ids(self._machine))
        for job_id in ids - self._jobs.keys():
            if request := read_request(self._machine, job_id):
                self._take_in(request.job)
            elif is_queued(self._machine, job_id):
                end_request(self._machine, job_id, Ending(REFUSED, NOT_RUN, "Its request was damaged."))
        for job in self._deserted():
            ids.discard(job.id)
            if take_request(self._machine, job.id):
                JobFiles(self._machine, job.id).forget()
        if gone := [self._jobs.pop(job_id) for job_id in self._jobs.keys() - ids]:
            self._store.amend(lambda ledger, _now: without_places(ledger, {job.key for job in gone}))
        for job in gone:
            self._turns.forget(job)

    def _take_in(self, job: QueuedJob) -> None:
        if job.boot != self._began.boot:
            job = job._replace(since=self._began.uptime - (self._began.clock - job.queued))
        if job.vacates and not job.client:
            self._last_detached = self._machine.uptime()
        self._jobs[job.id] = job

    def _deserted(self) -> list[QueuedJob]:
        """List the jobs whose commands have ended while they waited."""
        attended = [(job, job.client) for job in self._jobs.values() if job.client]
        boot = self._began.boot
        return [job for job, (pid, start) in attended if job.boot != boot or start_time(self._machine, pid) != start]

    def _keep_places(self, *lasting: float) -> Ledger:
        jobs = self._jobs.values()
        return self._store.amend(lambda ledger, now: with_places(ledger, now, jobs, self._waits, *lasting))[1]

    def _before_a_stop(self, job: QueuedJob, wait: Wait) -> None:
        self._waits[job.id] = wait
        self._keep_places(_FOR_A_STOP)

    def _others_in(self, ledger: Ledger) -> object:
        """Pick what a round would have to answer. The round's own notes are not among that."""
        own = {job.key for job in self._jobs.values()}
        leases = [(lease.name, lease.amounts, [job.id for job in lease.jobs]) for lease in ledger.leases]
        return leases, [(waiter.key, waiter.blocks) for waiter in ledger.waiters if waiter.key not in own]


def _stamp(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return 0
