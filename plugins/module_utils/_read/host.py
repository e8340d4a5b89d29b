"""The whole reading: every part started side by side, under one time limit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._model.errors import ReadError
from .._model.reading import Failure, Reading
from .._model.record import Outcome, Record
from .._model.settings import Settings
from .gpus import read_gpus
from .proc import read_load, read_memory
from .processes import read_largest
from .state import read_state
from .system import System
from .units import read_units

_GPUS, _PROC = "the GPUs", "/proc and the state file"


def read_host(system: System, settings: Settings) -> Reading:
    """Never raises for the host's sake: what could not be read is None, with its cause in `failures`."""
    read_at = system.timestamp()
    unit_jobs = _unit_jobs(system, settings)
    gpu_jobs = {} if settings.gpu_check == "none" else {_GPUS: partial(read_gpus, system, settings)}
    answers = system.side_by_side({**gpu_jobs, **unit_jobs, _PROC: partial(_read_proc, system)}, settings.read_timeout)
    failures: list[Failure] = []

    def take(answer: Any, needed: bool = True) -> Any:
        if not isinstance(answer, ReadError):
            return answer
        if needed:
            failures.append(Failure(answer.cause, answer.lasting))
        return None

    units = [part for part in (take(answers[name]) for name in unit_jobs) if part]
    failures.extend(failure for part in units for failure in part.failures)
    gpus = take(answers.get(_GPUS))
    memory, load, largest, state = take(answers[_PROC]) or (None, None, None, None)
    record, left, outcomes = take(state) or (None, 0, ())
    load, cpus = take(load, needed=settings.max_load > 0) or (None, None)
    return Reading(
        read_at=read_at,
        units=tuple(unit for part in units for unit in part.units),
        gpus=gpus.gpus if gpus else None,
        gpu_processes=gpus.processes if gpus else None,
        gpu_source=gpus.source if gpus else None,
        blind_spot=gpus.blind_spot if gpus else None,
        memory=take(memory),
        largest=largest or (),
        load=load,
        cpus=cpus,
        vacate=record,
        vacate_left=left,
        outcomes=outcomes,
        failures=tuple(failures),
    )


def _unit_jobs(system: System, settings: Settings) -> dict[str, Callable[[], Any]]:
    jobs: dict[str, Callable[[], Any]] = {}
    for user in dict.fromkeys(entry.unit.user for entry in settings.units):
        entries = [entry for entry in settings.units if entry.unit.user == user]
        jobs["the units" if user is None else f"the units of {user}"] = partial(read_units, system, user, entries)
    return jobs


def _read_proc(system: System) -> list[Any]:
    """These are too quick to be worth a process each, but each can fail without the others."""
    answers: list[Any] = []
    for read in (read_memory, read_load, read_largest, _read_vacate):
        try:
            answers.append(read(system))
        except ReadError as error:
            answers.append(error)
    return answers


def _read_vacate(system: System) -> tuple[Record | None, float, tuple[Outcome, ...]]:
    state = read_state(system)
    left = state.record.seconds_left(system.boot_id(), system.uptime()) if state.record else 0
    return state.record, left, state.outcomes
