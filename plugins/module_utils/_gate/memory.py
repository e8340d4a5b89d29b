"""Whether a need fits, in the host's memory and in each discrete GPU's."""

from __future__ import annotations

from typing import NamedTuple

from .._core.figures import NOTABLE, Gpu, Process, total
from .._options.request import Request
from .._options.settings import Settings
from .._state.job_names import job_cgroup
from .._state.ledger import Lease
from .._workloads.units import Unit
from .occupants import judged_gpus, memory_on, processes_of, processes_on
from .reading import Reading
from .verdict import MemoryUser


class Pool(NamedTuple):
    """One memory and what is asked of it. `gpu` is None for the host's."""

    gpu: Gpu | None
    size: int
    available: int
    need: int
    promised: int = 0
    headroom: int = 0

    @property
    def shortfall(self) -> int:
        return max(0, self.need - self.room) if self.need or not self.gpu else 0

    @property
    def room(self) -> int:
        return self.available - self.promised - self.headroom

    @property
    def can_ever_fit(self) -> bool:
        return self.need + self.headroom <= self.size


def pools(reading: Reading, settings: Settings, request: Request) -> list[Pool]:
    """List the memories and what is asked of each. The host's comes first, if it was read."""
    gpus = [gpu for gpu in judged_gpus(reading, request) if gpu.usable]
    result = []
    if reading.memory:
        # CUDA allocations on unified memory have already lowered MemAvailable, so they are not taken off again.
        need = request.need_memory + request.need_gpu_memory * sum(gpu.uses_host_memory for gpu in gpus)
        promised = sum(promised_to_unit(unit, reading) for unit in reading.units if unit.running)
        promised += sum(promised_to_lease(lease, reading, None) for lease in reading.ledger.leases)
        # Nothing is admitted to memory whose use would get a job killed.
        floors = [job.floor for lease in reading.ledger.leases for job in lease.jobs]
        headroom = max(
            settings.headroom_of(reading.memory.total), request.booking.floor if request.booking else 0, *floors
        )
        result.append(Pool(None, reading.memory.total, reading.memory.available, need, promised, headroom))
    for gpu in gpus:
        if gpu.memory_total is not None and gpu.memory_free is not None:
            leases = [lease for lease in reading.ledger.leases if gpu.index in (lease.gpus or ())]
            promised = sum(promised_to_lease(lease, reading, gpu) for lease in leases)
            result.append(Pool(gpu, gpu.memory_total, gpu.memory_free, request.need_gpu_memory, promised))
    return result


def promised_to_unit(unit: Unit, reading: Reading) -> int:
    """What a unit has declared and not yet taken. Use that cannot be attributed to it counts as none."""
    if not unit.declared_memory:
        return 0
    on_gpus = total(process.gpu_memory for process in processes_of(reading, *unit.cgroups))
    return unit.declared_memory if on_gpus is None else max(0, unit.declared_memory - on_gpus - unit.host_memory)


def promised_to_lease(lease: Lease, reading: Reading, gpu: Gpu | None) -> int:
    granted = lease.need_gpu_memory if gpu else lease.amounts.get("memory", 0)
    return max(0, granted - used_by(lease, reading, gpu))


def processes_under(lease: Lease, reading: Reading) -> list[Process]:
    ids = [job.id for job in lease.jobs]
    return processes_of(
        reading, *map(job_cgroup, ids), *(cgroup for job, cgroup in reading.job_containers if job in ids)
    )


def used_by(lease: Lease, reading: Reading, gpu: Gpu | None) -> int:
    """What its jobs are known to hold of a GPU's memory, or of the host's."""
    gpus = [gpu] if gpu else reading.gpus_in_host
    resident = 0 if gpu else sum(reading.job_memory.get(job.id, 0) for job in lease.jobs)
    return resident + sum(memory_on(process, gpus) or 0 for process in processes_under(lease, reading))


def holdings(reading: Reading, gpu: Gpu | None) -> list[tuple[Process, int | None]]:
    """Who holds a GPU's memory, or the host's, and how much: the largest first, and before them the unknown."""
    if gpu:
        held = [(process, memory_on(process, [gpu])) for process in processes_on(reading, [gpu])]
    else:
        in_host = reading.gpus_in_host
        processes = {process.pid: process for process in (*reading.largest, *(reading.gpu_processes or ()))}
        held = [(each, total([memory_on(each, in_host), each.host_memory or 0])) for each in processes.values()]
    notable = [(process, size) for process, size in held if size is None or size >= NOTABLE]
    return sorted(notable, key=lambda item: (item[1] is not None, -(item[1] or 0), item[0].pid))


def as_memory_user(process: Process, size: int | None) -> MemoryUser:
    return MemoryUser(
        process.name, process.pid, process.user, process.unit, process.container, size, process.container_name
    )
