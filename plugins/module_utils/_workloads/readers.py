"""Reading the units of every runtime. It stands apart from `registry`, so that a gate ships no code that acts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType

from .._core.figures import Process
from .._os.children import Task
from .._os.system import System
from .commands import reader as commands
from .systemd import reader as systemd
from .units import COMMAND, Definitions, ServingUnit, Unit, UnitName, restore_unit_name

_OWN_TIME = 0.9  # A reader gives up a little before it is given up on, so that it can name the remedy.


def unit_readers(
    system: System, entries: Sequence[ServingUnit], definitions: Definitions, timeout: float
) -> dict[str, Task]:
    """Make a reader for each manager, engine and command, by its name in a message. Each returns a UnitReading."""
    groups: dict[str, list[ServingUnit]] = {}
    for entry in entries:
        # A model that does not serve may have been pruned, which must not make the host unread.
        groups.setdefault(_group_of(entry.unit), []).append(entry._replace(optional=True) if entry.model else entry)

    return {
        name: partial(_reader_of(group[0].unit).read_units, system, group, entries, definitions, timeout * _OWN_TIME)
        for name, group in groups.items()
    }


def _reader_of(unit: UnitName) -> ModuleType:
    if unit.is_container:
        from .containers import reader  # Here and below, since it is a sixth of what a gate would compile.

        return reader
    return commands if unit.runtime == COMMAND else systemd


def _group_of(unit: UnitName) -> str:
    if unit.runtime == COMMAND:
        return str(unit)
    what = f"{unit.runtime}'s containers" if unit.is_container else "the units"
    return f"{what} of {unit.user}" if unit.user else what


def restore_unit_runs(system: System, token: str) -> bool:
    return systemd.has_processes(system, restore_unit_name(token))


def in_listed_order(
    entries: Sequence[ServingUnit],
    found: Mapping[UnitName, Sequence[Unit]],
    successors: Sequence[ServingUnit] = (),
    model: str | None = None,
) -> tuple[Unit, ...]:
    """Add to each unit what its entry says. One that is listed twice, by an alias or through a project, is one unit.

    `successors` are what cutovers have brought. They are read as optional, but should be up all the same.
    `model` is the one that serves.
    """
    units: dict[object, Unit] = {}
    alternatives = {entry.unit for entry in entries if entry.model not in (None, model)}
    required = {entry.unit for entry in (*entries, *successors) if not entry.optional} - alternatives
    for entry in entries:
        for unit in found.get(entry.unit, ()):
            if not (entry.unit in required or unit.crashed or unit.why_idle):
                unit = unit._replace(why_idle="is optional, and has not crashed")
            earlier = units.get(unit.container or unit.key, unit)
            sizes = [size for size in (entry.memory, earlier.declared_memory) if size is not None]
            units[unit.container or unit.key] = earlier._replace(
                declared_memory=max(sizes, default=None),
                own_memory=earlier.own_memory or (None if unit.project else entry.memory),
                model=earlier.model or entry.model,
                is_alternative=earlier.is_alternative or entry.unit in alternatives,
                why_idle=earlier.why_idle and unit.why_idle,
                expected=earlier.expected or (entry.unit in required and unit.key.is_program and not unit.why_idle),
            )
    return tuple(units.values())


def with_containers(
    system: System, units: tuple[Unit, ...], processes: tuple[Process, ...], timeout: float
) -> tuple[tuple[Unit, ...], tuple[Process, ...]]:
    """Join each container to the unit that runs it, and name the container of each GPU process."""
    if not (any(unit.container for unit in units) or any(process.container for process in processes)):
        return units, processes
    from .containers.reader import joined

    return joined(units, processes), name_containers(system, processes, units, timeout)


def name_containers(
    system: System, processes: Sequence[Process], units: Sequence[Unit], timeout: float
) -> tuple[Process, ...]:
    names = {
        each.container: each.name
        for unit in units
        for each in (unit, *unit.runs)
        if each.container and not each.key.is_pattern
    }
    if others := [each for each in processes if each.container and each.container not in names]:
        from .containers.reader import find_names

        names.update(find_names(system, others, timeout))
    return tuple(each._replace(container_name=names.get(each.container or "")) for each in processes)
