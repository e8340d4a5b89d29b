"""Reading the units of every runtime. It stands apart from `registry`, so that a gate ships no code that acts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from .._os.children import Task
from .._os.system import System
from .systemd import reader as systemd
from .units import ServingUnit, Unit, UnitName, restore_unit_name

# For each runtime: its units, in the groups that are read side by side, and what reads one group.
_READERS = ((systemd.groups, systemd.read_units),)


def unit_readers(system: System, entries: Sequence[ServingUnit]) -> dict[str, Task]:
    """By what each is called in a message. Each returns a UnitReading."""
    return {name: partial(read, system, group) for groups, read in _READERS for name, group in groups(entries).items()}


def restore_unit_runs(system: System, token: str) -> bool:
    return systemd.has_processes(system, restore_unit_name(token))


def in_listed_order(entries: Sequence[ServingUnit], found: Mapping[UnitName, Unit]) -> tuple[Unit, ...]:
    """With their declared sizes. An alias and its unit are one unit."""
    units: dict[UnitName, Unit] = {}
    for entry in entries:
        if unit := found.get(entry.unit):
            sizes = [size for size in (entry.memory, units.get(unit.key, unit).declared_memory) if size is not None]
            units[unit.key] = unit._replace(declared_memory=max(sizes, default=None))
    return tuple(units.values())
