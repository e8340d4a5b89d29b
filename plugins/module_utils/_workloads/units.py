"""How a systemd unit is named, and the words for its state."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._core.coerce import as_list, check_keys, stripped
from .._core.errors import OptionError
from .._core.quantities import parse_size

DOWN_STATES = ("inactive", "failed")
KNOWN_STATES = (*DOWN_STATES, "active", "activating", "deactivating", "reloading", "maintenance", "refreshing")

TRIGGER_TYPES = ("timer", "path", "socket")
_TYPES = ("service", "socket", "timer", "path", "target", "scope", "slice", "mount", "automount", "swap", "device")


class UnitName(NamedTuple):
    """A unit of the system's manager or, with `user`, of that user's."""

    name: str
    user: str | None = None

    def __str__(self) -> str:
        return self.name if self.user is None else f"{self.name} (user {self.user})"

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]


class ServingUnit(NamedTuple):
    """An entry of `units` or `optional_units`."""

    unit: UnitName
    memory: int | None = None
    optional: bool = False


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
