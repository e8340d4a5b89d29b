"""A unit is whatever a runtime starts and stops. This is how one is named, and what is read of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._core.coerce import as_list, check_keys, stripped
from .._core.errors import Failure, OptionError
from .._core.quantities import parse_size

ACTIVE, INACTIVE, UNKNOWN = "active", "inactive", "unknown"
DOWN_STATES = ("inactive", "failed")

_TRIGGERS = ("timer", "path", "socket")
_PASSIVE = ("target", "scope", "slice", "mount", "automount", "swap", "device")
_TYPES = ("service", *_TRIGGERS, *_PASSIVE)


class UnitName(NamedTuple):
    """A unit of the system's manager or, with `user`, of that user's."""

    name: str
    user: str | None = None

    def __str__(self) -> str:
        return self.name if self.user is None else f"{self.name} (user {self.user})"

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_trigger(self) -> bool:
        """It starts another unit, and holds no memory itself."""
        return self.kind in _TRIGGERS

    @property
    def is_program(self) -> bool:
        """Starting it starts processes of its own."""
        return self.kind not in (*_TRIGGERS, *_PASSIVE)


class ServingUnit(NamedTuple):
    """An entry of `units` or `optional_units`."""

    unit: UnitName
    memory: int | None = None
    optional: bool = False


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
    start_queued: bool = False

    @property
    def key(self) -> UnitName:
        return UnitName(self.name, self.user)

    @property
    def running(self) -> bool:
        return self.state not in DOWN_STATES or self.processes > 0 or self.start_queued


class UnitReading(NamedTuple):
    units: dict[UnitName, Unit]  # By the name that each is listed under, which can be an alias.
    failures: tuple[Failure, ...]


def is_up(state: str) -> bool:
    return state not in (*DOWN_STATES, "deactivating", UNKNOWN)


def could_be_listed(name: str) -> bool:
    """Whether a process's unit is one that `units` could have, unlike a login's scope or a user's manager."""
    return name.endswith(".service") and not name.startswith("user@")


def restore_unit_name(token: str) -> str:
    return f"gpufleet-restore-{token}.service"


def parse_units(option: str, value: object, optional: bool = False) -> tuple[ServingUnit, ...]:
    return merged(_entry(option, item, optional) for item in as_list(option, value))


def parse_unit_probes(option: str, value: object) -> dict[UnitName, object]:
    """Each entry's own `ready`. It can hold secrets, so it is no part of the entry that a host's state shows."""
    entries = [item for item in as_list(option, value) if isinstance(item, Mapping) and item.get("ready")]
    return {_entry(option, item, False).unit: item["ready"] for item in entries}


def merged(entries: Iterable[ServingUnit]) -> tuple[ServingUnit, ...]:
    """One entry for each unit. Where two disagree, the more careful reading wins."""
    result: dict[UnitName, ServingUnit] = {}
    for entry in entries:
        earlier = result.get(entry.unit, entry)
        sizes = [size for size in (earlier.memory, entry.memory) if size is not None]
        result[entry.unit] = ServingUnit(entry.unit, max(sizes, default=None), earlier.optional and entry.optional)
    return tuple(result.values())


def by_manager(units: Iterable[UnitName]) -> dict[str | None, list[str]]:
    """Unit names by the user whose manager runs them; None is the system's."""
    groups: dict[str | None, list[str]] = {}
    for unit in units:
        groups.setdefault(unit.user, []).append(unit.name)
    return groups


def _entry(option: str, item: object, optional: bool) -> ServingUnit:
    entry = item if isinstance(item, Mapping) else {"name": item}
    check_keys(option, entry, ["name"], ["user", "memory", "ready"])
    user = stripped(entry.get("user"))
    if user is not None and (isinstance(entry["user"], bool) or not re.fullmatch(r"\w[\w.@$\\-]*", user)):
        raise OptionError(option, f"user {entry['user']!r} is not the name or uid of the unit's owner")
    memory = None if entry.get("memory") is None else parse_size(f"{option}.memory", entry["memory"])
    if memory == 0:
        raise OptionError(f"{option}.memory", "must be above 0; leave it out where the size is not known")
    return ServingUnit(UnitName(_unit_name(option, entry["name"]), user), memory, optional)


def _unit_name(option: str, value: object) -> str:
    if isinstance(value, (list, Mapping)):  # It is not shown, since a probe in it can hold secrets.
        raise OptionError(option, "an entry is a name, or a mapping such as {name: vllm, memory: 80GiB}")
    if not isinstance(value, str):
        raise OptionError(option, f"{value!r} is not a unit name")
    if re.search(r"[*?\[]", value):
        raise OptionError(option, f"{value!r} is a pattern; name each unit, since a pattern can match nothing")
    stem, dot, suffix = value.strip().rpartition(".")
    if not dot or suffix.lower() not in _TYPES:
        stem, suffix = value.strip(), "service"
    if not re.fullmatch(r"[A-Za-z0-9:_.\\-][A-Za-z0-9:_.\\@-]{0,244}", stem):
        raise OptionError(option, f"{value!r} is not a unit name")
    if stem.endswith("@"):
        raise OptionError(option, f"{value!r} is a template; name an instance, as in {stem}0.{suffix.lower()}")
    return f"{stem}.{suffix.lower()}"
