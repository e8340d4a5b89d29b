"""How long each set of workloads took to get ready, which is how long the next outage is likely to be."""

from __future__ import annotations

from collections.abc import Iterable

from .._state.record import Record, StartTime, State
from .._workloads.plans import Stopped
from .._workloads.units import UnitName

_KEPT = 20


def last_time_to_ready(state: State, units: Iterable[UnitName]) -> float | None:
    names = _names(units)
    return next((each.seconds for each in state.start_times if each.workloads == names), None)


def with_start_time(state: State, record: Record) -> State:
    if record.time_to_ready is None or not (names := _names(listed_in(record.units))):
        return state
    others = (each for each in state.start_times if each.workloads != names)
    return state._replace(start_times=(StartTime(names, record.time_to_ready), *others)[:_KEPT])


def listed_in(units: Iterable[Stopped]) -> list[UnitName]:
    return [each.unit for each in units if each.listed]


def _names(units: Iterable[UnitName]) -> tuple[str, ...]:
    """Name the entries, since a project's containers can change from start to start."""
    return tuple(sorted({str(unit.entry) for unit in units if unit.is_program}))
