"""The whole reading: every part started side by side, under one time limit.

The parent samples MemAvailable, and the lowest figure counts. Say that a job with a lease of 30 GiB takes all of it
during the reading, and frees it again. One reader may see the 30 GiB as taken, and so no longer promised. A later
sample alone would show them as available too, and they would be granted twice.
"""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from .._core.errors import Failure, ReadError
from .._gpu.gpus import read_gpus
from .._options.settings import Settings
from .._os.children import Task
from .._os.proc import parse_figure, read_load, read_memory
from .._os.processes import read_largest
from .._os.system import System
from .._state.ledger_file import read_leases
from .._workloads.models import serving_model
from .._workloads.readers import in_listed_order, unit_readers, with_containers
from .reading import Reading
from .stored import read_vacates

_GPUS, _PROC, _SLURM = "the GPUs", "/proc and the state files", "Slurm"


def read_host(system: System, settings: Settings, slurm: Task | None = None) -> Reading:
    """Read the host. It never raises for the host's sake: a part that failed is None, with its cause in `failures`.

    The reader of Slurm's jobs is passed in, so that a host without Slurm is sent none of that code.
    """
    read_at, end = system.timestamp(), system.uptime() + settings.read_timeout
    unit_jobs = unit_readers(system, settings.units, settings.definitions, settings.read_timeout)
    gpu_jobs = {} if settings.gpu_check == "none" else {_GPUS: partial(read_gpus, system, settings)}
    jobs: dict[str, Task] = {**gpu_jobs, **unit_jobs, _PROC: partial(_read_proc, system)}
    if slurm:
        jobs[_SLURM] = slurm
    samples: list[int] = []

    def sample() -> None:
        with contextlib.suppress(Exception):  # The reader of /proc meets it too, and reports it.
            samples.append(parse_figure(system.read("/proc/meminfo"), "MemAvailable"))

    answers = system.side_by_side(jobs, settings.read_timeout, sample)
    failures: list[Failure] = []

    def take(answer: Any, needed: bool = True) -> Any:
        if not isinstance(answer, ReadError):
            return answer
        if needed:
            failures.append(Failure(answer.cause, answer.permanent))
        return None

    memory, load, largest, vacates, leases = take(answers[_PROC]) or (None,) * 5
    of_vacates = take(vacates) or {}
    successors, retired = of_vacates.pop("serving", ()), of_vacates.pop("retired", ())
    current = settings.after_cutovers(successors, retired)
    if current != settings:
        # The state is read beside the units, so only a host whose inventory lags pays for a second round.
        unit_jobs = unit_readers(system, current.units, settings.definitions, end - system.uptime())
        answers.update(system.side_by_side(unit_jobs, end - system.uptime(), sample))
    parts = [part for part in (take(answers[name]) for name in unit_jobs) if part]
    units = {name: unit for part in parts for name, unit in part.units.items()}
    failures.extend(failure for part in parts for failure in part.failures)
    failures.extend(failure for part in parts for failure in part.absent if "vacate" not in of_vacates)
    gpus = take(answers.get(_GPUS))
    model = of_vacates["model"] = serving_model(
        current.units, units, settings.model or of_vacates.get("model"), retired
    )
    listed = in_listed_order(current.units, units, successors, model)
    if settings.has_moved_on(successors, retired):
        left = {entry.unit for entry in successors} - {entry.unit for entry in settings.units}
        listed = tuple(unit for unit in listed if unit.running or unit.key.entry not in left)
    listed, processes = with_containers(system, listed, gpus.processes if gpus else (), end - system.uptime())
    failures.extend(gpus.failures if gpus else ())
    load, cpus = take(load, needed=settings.max_load > 0) or (None, None)
    of_leases, memory = take(leases), take(memory)
    slurm_jobs = take(answers.get(_SLURM))
    if memory:
        # What is seen as taken no longer counts as promised, so it must not count as available either. The readers
        # may have seen it at any moment, and it may have been freed again since.
        sample()
        memory = memory._replace(available=min([memory.available, *samples]))
    return Reading(
        read_at=read_at,
        units=listed,
        unread_units=tuple(entry for entry in current.units if entry.unit not in units),
        gpus=gpus.gpus if gpus else None,
        gpu_processes=processes if gpus else None,
        gpu_source=gpus.source if gpus else None,
        blind_spot=gpus.blind_spot if gpus else None,
        memory=memory,
        largest=largest or (),
        load=load,
        cpus=cpus,
        slurm_jobs=slurm_jobs,
        uptime=system.uptime(),
        failures=tuple(failures),
        **of_vacates,
        **(of_leases._asdict() if of_leases else {}),
    )


def _read_proc(system: System) -> list[Any]:
    """Read /proc and the state files. These are too quick to be worth a process each, but each can fail alone."""
    answers: list[Any] = []
    for read in (read_memory, read_load, read_largest, read_vacates, read_leases):
        try:
            answers.append(read(system))
        except ReadError as error:
            answers.append(error)
    return answers
