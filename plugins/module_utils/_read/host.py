"""The whole reading: every part started side by side, under one time limit."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._model.errors import ReadError
from .._model.reading import Failure, Memory, Reading
from .._model.record import State
from .._model.settings import Settings
from .children import Task
from .gpus import read_gpus
from .ledger import Tenancy, read_tenancy
from .proc import read_load, read_memory
from .processes import read_largest
from .state import VACATES
from .system import System
from .units import read_units

_GPUS, _PROC = "the GPUs", "/proc and the state files"


def read_host(system: System, settings: Settings, meanwhile: Task | None = None) -> Reading:
    """Never raises for the host's sake: what could not be read is None, with its cause in `failures`."""
    read_at, end = system.timestamp(), system.uptime() + settings.read_timeout
    unit_jobs = _unit_jobs(system, settings)
    gpu_jobs = {} if settings.gpu_check == "none" else {_GPUS: partial(read_gpus, system, settings)}
    jobs: dict[str, Task] = {**gpu_jobs, **unit_jobs, _PROC: partial(_read_proc, system)}
    answers = system.side_by_side(jobs, settings.read_timeout, meanwhile)
    failures: list[Failure] = []

    def take(answer: Any, needed: bool = True) -> Any:
        if not isinstance(answer, ReadError):
            return answer
        if needed:
            failures.append(Failure(answer.cause, answer.lasting))
        return None

    memory, load, largest, stored, tenancy = take(answers[_PROC]) or (None,) * 5
    state, left = take(stored) or (State(), 0)
    current = settings.after_cutovers(state.serving, state.retired)
    if current != settings:
        # The state is read beside the units, so only a host whose inventory lags pays for a second round.
        unit_jobs = _unit_jobs(system, current)
        answers.update(system.side_by_side(unit_jobs, end - system.uptime()))
    units = [part for part in (take(answers[name]) for name in unit_jobs) if part]
    failures.extend(failure for part in units for failure in part.failures)
    gpus = take(answers.get(_GPUS))
    load, cpus = take(load, needed=settings.max_load > 0) or (None, None)
    tenancy, memory = take(tenancy) or Tenancy(), take(memory)
    if memory and (tenancy.job_memory or any(entry.memory for entry in current.units)):
        memory = take(_lower_of_now_and(memory, system))
    return Reading(
        read_at=read_at,
        units=tuple(unit for part in units for unit in part.units),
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
        outcomes=state.outcomes,
        cutovers=state.cutovers,
        ledger=tenancy.ledger,
        job_memory=tenancy.job_memory,
        uptime=system.uptime(),
        failures=tuple(failures),
    )


def _lower_of_now_and(earlier: Memory, system: System) -> Memory | ReadError:
    """What a job took between the reads would otherwise count neither as promised nor as gone."""
    try:
        return min(earlier, read_memory(system), key=lambda memory: memory.available)
    except ReadError as error:
        return error


def _unit_jobs(system: System, settings: Settings) -> dict[str, Task]:
    jobs: dict[str, Task] = {}
    for user in dict.fromkeys(entry.unit.user for entry in settings.units):
        entries = [entry for entry in settings.units if entry.unit.user == user]
        jobs["the units" if user is None else f"the units of {user}"] = partial(read_units, system, user, entries)
    return jobs


def _read_proc(system: System) -> list[Any]:
    """These are too quick to be worth a process each, but each can fail without the others."""
    answers: list[Any] = []
    for read in (read_memory, read_load, read_largest, _read_vacate, read_tenancy):
        try:
            answers.append(read(system))
        except ReadError as error:
            answers.append(error)
    return answers


def _read_vacate(system: System) -> tuple[State, float]:
    state = VACATES.read(system)
    return state, state.record.seconds_left(system.boot_id(), system.uptime()) if state.record else 0
