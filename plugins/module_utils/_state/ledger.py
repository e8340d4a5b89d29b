"""A host's leases, and who waits for one. Times are uptimes within `boot`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Optional

from .._options.resources import NOTHING, Amounts
from .job_names import job_name

# Whom a waiter keeps behind it. One that no release can help keeps nobody.
EVERYONE, ITS_HOLDER, NOBODY = "everyone", "holder", "nobody"
CANCELLED = "cancelled"

WaiterKey = tuple[str, str, Optional[str]]  # A request's name, holder and entry.


class Job(NamedTuple):
    id: str
    start_by: float  # Until then it counts as running, though its unit may have yet to start.
    floor: int = 0  # It is killed when MemAvailable falls under this.
    amounts: Amounts = NOTHING  # These three are its part of the lease.
    gpus: tuple[int, ...] | None = None
    need_gpu_memory: int = 0
    ending: str | None = None  # Who has told it to stop: `preempted` or `restore`.
    why: str | None = None


class Lease(NamedTuple):
    name: str
    holder: str
    entry: str | None  # The entry of a role, or the command, that it belongs to.
    label: str | None
    priority: int
    treaty: str | None
    token: str | None  # Of the vacate that it was granted in.
    exclusive: bool
    whole_host: bool
    gpus: tuple[int, ...] | None  # None where the GPUs were not read.
    unified: int  # How many of those have the host's memory for their own.
    need_memory: int
    need_gpu_memory: int
    amounts: Amounts  # As they count against budgets.
    asked: Mapping[str, Any]
    grant: str
    granted_at: str
    since: float
    expires: float
    jobs: tuple[Job, ...] = ()

    @property
    def visible_devices(self) -> str | None:
        return None if self.gpus is None else ",".join(map(str, self.gpus))

    @property
    def slurm_job(self) -> str | None:
        """The allocation that it was placed in."""
        return self.asked.get("slurm job")

    @property
    def keeps_down(self) -> bool:
        """Whether its job has been promised that no deadline of the vacate around it ends it."""
        return bool(self.asked.get("keeps down"))

    @property
    def title(self) -> str:
        """Name it for a message. A lease with no time of its own lasts as long as its job, and so goes by that."""
        if self.expires or not self.jobs:
            return f"the lease {self.name} of {self.holder}"
        return self.title_of(self.jobs[0])

    def title_of(self, job: Job) -> str:
        name = job_name(self.name, self.label)
        return f"the job {f'{name} ({job.id})' if name else job.id} of {self.holder}"


class WaitNote(NamedTuple):
    msg: str  # The waiter's last answer.
    is_job: bool
    label: str | None


class Waiter(NamedTuple):
    name: str
    holder: str
    entry: str | None
    priority: int
    token: str | None
    since: float
    expires: float
    blocks: str = EVERYONE
    first_until: float = 0  # It has preempted, and what that frees is its own until then.
    # Release 0.2.0 drops these two whenever it writes the ledger, so they only describe.
    note: WaitNote | None = None
    cancelled_by: str | None = None

    @property
    def key(self) -> WaiterKey:
        return self.name, self.holder, self.entry


class Counts(NamedTuple):
    full: int = 0
    partial: int = 0
    denied: int = 0
    preempted: int = 0


class Ledger(NamedTuple):
    revision: int = 0
    boot: str = ""
    leases: tuple[Lease, ...] = ()  # The oldest first.
    waiters: tuple[Waiter, ...] = ()
    counts: Counts = Counts()
    cancelled: tuple[Waiter, ...] = ()  # Out of the queue, and yet to learn of it.

    def find(self, name: str | None) -> Lease | None:
        return next((lease for lease in self.leases if lease.name == name), None)

    def current(self, boot: str, now: float, running: Collection[str]) -> Ledger:
        """Drop what has ended. `running` has the ids of the jobs whose units have processes."""
        if boot != self.boot:
            return Ledger(self.revision, boot, counts=self.counts)
        leases = (
            lease._replace(jobs=tuple(job for job in lease.jobs if job.id in running or job.start_by > now))
            for lease in self.leases
        )
        return self._replace(
            leases=tuple(lease for lease in leases if lease.jobs or lease.expires > now),
            waiters=tuple(waiter for waiter in self.waiters if waiter.expires > now),
        )

    def holding(self, lease: Lease, now: float) -> Ledger:
        """Put this lease in the place of the one of its name, or drop that if this one is over."""
        leases = {**{each.name: each for each in self.leases}, lease.name: lease}
        if not lease.jobs and lease.expires <= now:
            del leases[lease.name]
        return self._replace(leases=tuple(leases.values()))

    def counting(self, what: str, number: int = 1) -> Ledger:
        return self._replace(counts=self.counts._replace(**{what: getattr(self.counts, what) + number}))

    def job(self, job_id: str) -> tuple[Lease, Job] | None:
        return next(((lease, job) for lease in self.leases for job in lease.jobs if job.id == job_id), None)
