"""What is read of GPUs, processes and memory. Sizes are bytes. None means unknown, never zero or empty."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .errors import Failure
from .quantities import MIB

NOTABLE = 100 * MIB  # A process with less is never named as what fills a host.


class Moment(NamedTuple):
    boot: str
    uptime: float
    clock: float  # The wall clock. It can jump, so only what must outlast a reboot is timed by it.
    booted_at: float = 0  # As an uptime. A system in a container has its machine's.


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
    container_name: str | None = None  # Where its engine could be asked.

    def within(self, *cgroups: str) -> bool:
        return f"{self.cgroup}/".startswith(tuple(f"{cgroup}/" for cgroup in cgroups))


class GpuReading(NamedTuple):
    source: str | None = None
    gpus: tuple[Gpu, ...] = ()
    processes: tuple[Process, ...] = ()
    blind_spot: str | None = None
    failures: tuple[Failure, ...] = ()  # Why the list is not whole.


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


def total(figures: Iterable[int | None]) -> int | None:
    """The sum, which is unknown if any part is."""
    result = 0
    for figure in figures:
        if figure is None:
            return None
        result += figure
    return result
