"""The whole reading: every part started side by side, under one time limit."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from .._core.errors import Failure, ReadError
from .._gpu.gpus import read_gpus
from .._leases.ledger_file import LeaseReading, read_leases
from .._options.settings import Settings
from .._os.children import Task
from .._os.proc import parse_figure, read_load, read_memory
from .._os.processes import read_largest
from .._os.system import System
from .._vacate.record import State
from .._vacate.record_file import VACATES
from .._workloads.readers import in_listed_order, restore_unit_runs, unit_readers
from .reading import Reading

_GPUS, _PROC = "the GPUs", "/proc and the state files"


def read_host(system: System, settings: Settings, meanwhile: Task | None = None) -> Reading:
    """Never raises for the host's sake: what could not be read is None, with its cause in `failures`."""
    read_at, end = system.timestamp(), system.uptime() + settings.read_timeout
    unit_jobs = unit_readers(system, settings.units)
    gpu_jobs = {} if settings.gpu_check == "none" else {_GPUS: partial(read_gpus, system, settings)}
    jobs: dict[str, Task] = {**gpu_jobs, **unit_jobs, _PROC: partial(_read_proc, system)}
    samples: list[int] = []

    def sample() -> None:
        with contextlib.suppress(Exception):  # The reader of /proc meets it too, and reports it.
            samples.append(parse_figure(system.read("/proc/meminfo"), "MemAvailable"))
        if meanwhile:
            meanwhile()

    answers = system.side_by_side(jobs, settings.read_timeout, sample)
    failures: list[Failure] = []

    def take(answer: Any, needed: bool = True) -> Any:
        if not isinstance(answer, ReadError):
            return answer
        if needed:
            failures.append(Failure(answer.cause, answer.permanent))
        return None

    memory, load, largest, stored, leases = take(answers[_PROC]) or (None,) * 5
    state, left, guarded = take(stored) or (State(), 0, False)
    current = settings.after_cutovers(state.serving, state.retired)
    if current != settings:
        # The state is read beside the units, so only a host whose inventory lags pays for a second round.
        unit_jobs = unit_readers(system, current.units)
        answers.update(system.side_by_side(unit_jobs, end - system.uptime(), sample))
    parts = [part for part in (take(answers[name]) for name in unit_jobs) if part]
    units = {name: unit for part in parts for name, unit in part.units.items()}
    failures.extend(failure for part in parts for failure in part.failures)
    gpus = take(answers.get(_GPUS))
    failures.extend(gpus.failures if gpus else ())
    load, cpus = take(load, needed=settings.max_load > 0) or (None, None)
    leases, memory = take(leases) or LeaseReading(), take(memory)
    if memory:
        # What is seen as taken no longer counts as promised, so it must not count as available either. The readers
        # may have seen it at any moment, and it may have been freed again since.
        sample()
        memory = memory._replace(available=min([memory.available, *samples]))
    return Reading(
        read_at=read_at,
        units=in_listed_order(current.units, units),
        unread_units=tuple(entry for entry in current.units if entry.unit not in units),
        gpus=gpus.gpus if gpus else None,
        gpu_processes=gpus.processes if gpus else None,
        gpu_source=gpus.source if gpus else None,
        blind_spot=gpus.blind_spot if gpus else None,
        memory=memory,
        largest=largest or (),
        load=load,
        cpus=cpus,
        vacate=state.record,
        vacate_left=left,
        restore_unit_running=guarded,
        outcomes=state.outcomes,
        cutovers=state.cutovers,
        ledger=leases.ledger,
        job_memory=leases.job_memory,
        uptime=system.uptime(),
        failures=tuple(failures),
    )


def _read_proc(system: System) -> list[Any]:
    """These are too quick to be worth a process each, but each can fail without the others."""
    answers: list[Any] = []
    for read in (read_memory, read_load, read_largest, _read_vacate, read_leases):
        try:
            answers.append(read(system))
        except ReadError as error:
            answers.append(error)
    return answers


def _read_vacate(system: System) -> tuple[State, float, bool]:
    """The state, the seconds until the host takes its record over, and whether the unit that would do so runs."""
    state = VACATES.read(system)
    if state.record is None:
        return state, 0, False
    runs = restore_unit_runs(system, state.record.token)
    return state, state.record.seconds_left(system.boot_id(), system.uptime()), runs
