"""Who occupies a host, as far as one request is concerned."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from .._core.figures import Gpu, Process, total
from .._options.request import Request
from .._options.settings import Settings
from .._workloads.units import Unit
from .reading import Reading, SlurmJob
from .verdict import SLURM_JOB, START_QUEUED, Occupant


def judged_gpus(reading: Reading, request: Request) -> list[Gpu]:
    return [gpu for gpu in reading.gpus or () if not request.gpu_ids or set(request.gpu_ids) & ids_of(gpu)]


def is_taken(gpu: Gpu, reading: Reading) -> bool:
    """Whether it takes one process at a time, and has one. An MPS server is the one that shares it out."""
    processes = processes_on(reading, [gpu]) if gpu.compute_mode == "exclusive_process" else []
    return bool(processes) and not any(map(is_mps_server, processes))


def is_mps_server(process: Process) -> bool:
    return (process.name or "").startswith("nvidia-cuda-mps")


def is_leased(gpu: Gpu, reading: Reading) -> bool:
    return any(lease.whole_host or lease.gpus is None or gpu.index in lease.gpus for lease in reading.ledger.leases)


def ids_of(gpu: Gpu) -> set[str]:
    return {str(gpu.index), gpu.uuid.lower()}


def processes_on(reading: Reading, gpus: Sequence[Gpu]) -> list[Process]:
    indexes = {gpu.index for gpu in gpus}
    return [process for process in reading.gpu_processes or () if any(use.gpu in indexes for use in process.gpus)]


def memory_on(process: Process, gpus: Sequence[Gpu]) -> int | None:
    indexes = {gpu.index for gpu in gpus}
    return total(use.memory for use in process.gpus if use.gpu in indexes)


def processes_of(reading: Reading, *cgroups: str) -> list[Process]:
    return [process for process in reading.gpu_processes or () if process.within(*cgroups)]


def is_tolerated(process: Process, settings: Settings) -> bool:
    name, memory = process.name, process.gpu_memory
    if process.pid in settings.bystanders or name is None or memory is None:
        return process.pid in settings.bystanders
    return any(fnmatchcase(name, entry.name) and memory <= entry.max_memory for entry in settings.tolerate)


def is_small(process: Process, reading: Reading) -> bool:
    """Tell whether it is seen to hold at most a tenth of each GPU that it is on."""
    unified = reading.memory.total if reading.memory else 0
    totals = {gpu.index: gpu.memory_total or unified for gpu in reading.gpus or ()}
    return all(use.memory is not None and use.memory <= totals.get(use.gpu, 0) // 10 for use in process.gpus)


def find_occupants(reading: Reading, settings: Settings, request: Request) -> list[Occupant]:
    """Another's vacate, serving units, Slurm's jobs, and the GPU processes outside them; of each, the largest first."""
    units = [
        unit
        for unit in reading.units
        if unit.starts_with_engine or (unit.running and _occupies(unit, reading, request))
    ]
    gpus = judged_gpus(reading, request)
    if request.gpu_count:
        gpus = [gpu for gpu in gpus if not is_leased(gpu, reading)]  # For the others it queues.
    # A GPU that takes one process at a time cannot be shared, even with one that is tolerated.
    taken = processes_on(reading, [gpu for gpu in gpus if request.asks_for_a_gpu and is_taken(gpu, reading)])
    in_the_way = [
        process
        for process in (processes_on(reading, gpus) if request.exclusive or request.gpu_count else taken)
        if (process in taken or not is_tolerated(process, settings))
        and not any(process.within(*unit.cgroups) for unit in units)
    ]
    serving = [_unit_occupant(unit, reading) for unit in units]
    processes = [as_occupant(process, gpus) for process in in_the_way if not slurm_job_of(process, reading)]
    jobs = [slurm_occupant(job, reading.gpu_processes or ()) for job in _slurm_jobs(reading, request, in_the_way)]
    return [*_vacate(reading, request), *(each for kind in (serving, jobs, processes) for each in _largest_first(kind))]


def slurm_job_of(process: Process, reading: Reading) -> SlurmJob | None:
    return next((job for job in reading.slurm_jobs or () if process.pid in job.pids), None)


def _slurm_jobs(reading: Reading, request: Request, in_the_way: Sequence[Process]) -> list[SlurmJob]:
    """List the Slurm jobs that are in the way.

    Slurm has shared the node out among its own jobs. To one of those, another counts only on a GPU that it needs.
    """
    others = [job for job in reading.slurm_jobs or () if job.id != request.slurm_job]
    return [job for job in others if not request.slurm_job or any(each.pid in job.pids for each in in_the_way)]


def slurm_occupant(job: SlurmJob, gpu_processes: Sequence[Process] = ()) -> Occupant:
    own = [process.gpu_memory for process in gpu_processes if process.pid in job.pids]
    return Occupant(SLURM_JOB, job.id, job.state, user=job.user, gpu_memory=total(own) if own else None)


def as_occupant(process: Process, gpus: Sequence[Gpu]) -> Occupant:
    where = process.pid, process.user, process.unit, process.container
    return Occupant("process", process.name, None, *where, memory_on(process, gpus), process.container_name)


def _vacate(reading: Reading, request: Request) -> list[Occupant]:
    """List an open vacate as an occupant.

    Its own token opens a host only until the deadline, when the units are about to come back.
    """
    record = reading.vacate
    if record is None or (record.is_vacated_for(request.token) and reading.vacate_left):
        return []
    return [Occupant("vacate", record.subject or record.token, record.phase, user=record.holder)]


def _occupies(unit: Unit, reading: Reading, request: Request) -> bool:
    if request.exclusive:
        return True
    # A model that is still loading has yet to take its memory. GPUs that went unread may be unified.
    return reading.may_be_unified and unit.declared_memory is None and not unit.key.is_trigger


def _unit_occupant(unit: Unit, reading: Reading) -> Occupant:
    own = processes_of(reading, *unit.cgroups)
    return Occupant(
        kind=unit.key.noun,
        name=unit.name,
        state="starts with Docker" if unit.starts_with_engine else START_QUEUED if unit.start_queued else unit.state,
        pid=unit.pid,
        user=unit.user or (own[0].user if own else None),
        unit=unit.name if unit.key.noun == "unit" else None,
        container=unit.container or (own[0].container if own else None),
        container_name=own[0].container_name if own else unit.container and unit.name,
        # With none in its cgroup the figure is unknown, not 0: they may be in a container that it started.
        gpu_memory=total(process.gpu_memory for process in own) if own else None,
    )


def _largest_first(occupants: list[Occupant]) -> list[Occupant]:
    return sorted(occupants, key=lambda occupant: (-(occupant.gpu_memory or 0), occupant.pid is None))
