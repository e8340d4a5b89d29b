"""A host at one moment. Sizes are bytes. None means unknown, and never stands for zero or empty."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .ledger import Ledger
from .quantities import MIB
from .record import Mark, Outcome, Record
from .resources import NOTHING, Amounts
from .units import DOWN_STATES, UnitName

NOTABLE = 100 * MIB  # A process with less is never named as what fills a host.


class Failure(NamedTuple):
    """A read that was needed and failed."""

    cause: str
    lasting: bool = False


class Gpu(NamedTuple):
    index: int  # type: ignore[assignment]  # It hides tuple.index, which nobody needs of a GPU.
    uuid: str
    name: str
    unified: bool  # It has no memory of its own, and so no figures for it.
    memory_total: int | None
    memory_free: int | None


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

    @property
    def key(self) -> UnitName:
        return UnitName(self.name, self.user)

    @property
    def running(self) -> bool:
        return self.state not in DOWN_STATES or self.processes > 0


class Memory(NamedTuple):
    total: int
    available: int
    free: int
    driver_pools: bool = False  # The NVIDIA driver may keep memory that its processes have freed.


class Reading(NamedTuple):
    read_at: str
    units: tuple[Unit, ...] = ()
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
    outcomes: tuple[Outcome, ...] = ()
    cutovers: tuple[Mark, ...] = ()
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
