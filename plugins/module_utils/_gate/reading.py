"""A host at one moment. Sizes are bytes. None means unknown, and never stands for zero or empty."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._core.quantities import MIB
from .._leases.ledger import Ledger
from .._options.resources import NOTHING, Amounts
from .._vacate.record import CutoverAttempt, Outcome, Record
from .._workloads.units import DOWN_STATES, ServingUnit, UnitName

NOTABLE = 100 * MIB  # A process with less is never named as what fills a host.


class Failure(NamedTuple):
    """A read that was needed and failed."""

    cause: str
    permanent: bool = False


class Gpu(NamedTuple):
    index: int  # type: ignore[assignment]  # It hides tuple.index, which nobody needs of a GPU.
    uuid: str
    name: str
    unified: bool  # It has no memory of its own, and so no figures for it.
    memory_total: int | None
    memory_free: int | None
    compute_mode: str | None = None  # `default`, `exclusive_process` or `prohibited`
    mig: bool = False
    recovery_action: str | None = None  # What the driver says must be done before it works again, such as `reset`.
    numa: bool = False  # Its own memory is a NUMA node of the host, and so part of MemAvailable.

    @property
    def uses_host_memory(self) -> bool:
        return self.unified or self.numa

    @property
    def usable(self) -> bool:
        """Whether a job could be given the whole of it."""
        return not (self.mig or self.recovery_action or self.compute_mode == "prohibited")


class GpuUse(NamedTuple):
    gpu: int
    memory: int | None


class Process(NamedTuple):
    pid: int
    name: str | None = None  # The program's base name, never its arguments.
    user: str | None = None
    unit: str | None = None
    container: str | None = None
    cgroup: str | None = None
    host_memory: int | None = None
    gpu_memory: int | None = None
    gpus: tuple[GpuUse, ...] = ()

    def within(self, cgroup: str | None) -> bool:
        return bool(cgroup) and f"{self.cgroup}/".startswith(f"{cgroup}/")


class Unit(NamedTuple):
    name: str  # The unit's own name, where it was listed by an alias.
    user: str | None = None
    exists: bool = True
    state: str = "inactive"
    sub_state: str = "dead"
    pid: int | None = None
    cgroup: str | None = None
    processes: int = 0
    host_memory: int = 0
    declared_memory: int | None = None
    start_queued: bool = False

    @property
    def key(self) -> UnitName:
        return UnitName(self.name, self.user)

    @property
    def running(self) -> bool:
        return self.state not in DOWN_STATES or self.processes > 0 or self.start_queued


class Memory(NamedTuple):
    total: int
    available: int
    free: int
    driver_pools: bool = False  # The NVIDIA driver may keep memory that its processes have freed.
    accounted: int | None = None  # What the kernel knows to be in use. A driver's own pages are not among it.
    shared: int = 0  # The part of that in tmpfs and shared memory.
    arc: int = 0  # What ZFS would give back, which MemAvailable leaves out.


class Group(NamedTuple):
    """The processes of one cgroup."""

    largest: Process
    processes: int
    memory: int | None


class MemoryUsers(NamedTuple):
    """Who and what holds the host's memory, apart from what is on the GPUs."""

    groups: tuple[Group, ...] = ()
    files: tuple[tuple[str, int], ...] = ()  # In tmpfs.


class Reading(NamedTuple):
    read_at: str
    units: tuple[Unit, ...] = ()  # In their listed order.
    unread_units: tuple[ServingUnit, ...] = ()
    gpus: tuple[Gpu, ...] | None = None
    gpu_processes: tuple[Process, ...] | None = None
    gpu_source: str | None = None
    blind_spot: str | None = None  # Why the driver may have left processes out.
    memory: Memory | None = None
    largest: tuple[Process, ...] = ()  # By host memory.
    load: float | None = None
    cpus: int | None = None
    vacate: Record | None = None
    vacate_left: float = 0  # Seconds until the host takes that record over.
    restore_unit_running: bool = False
    outcomes: tuple[Outcome, ...] = ()
    cutovers: tuple[CutoverAttempt, ...] = ()
    ledger: Ledger = Ledger()
    job_memory: Amounts = NOTHING  # The host memory of each running job, by its id.
    uptime: float = 0
    failures: tuple[Failure, ...] = ()


def total(figures: Iterable[int | None]) -> int | None:
    """The sum, which is unknown if any part is."""
    result = 0
    for figure in figures:
        if figure is None:
            return None
        result += figure
    return result
