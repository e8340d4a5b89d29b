"""A unit is whatever a runtime starts and stops. This is how one is named, and what is read of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.coerce import Argv, as_list, check_keys, stripped
from .._core.errors import Failure, OptionError
from .._core.quantities import parse_size

ACTIVE, DEACTIVATING, INACTIVE, UNKNOWN = "active", "deactivating", "inactive", "unknown"
DOWN_STATES = ("inactive", "failed")
FINISHED = "has finished"  # Why a one-shot container is idle.

_TRIGGERS = ("timer", "path", "socket")
_PASSIVE = ("target", "scope", "slice", "mount", "automount", "swap", "device")
_TYPES = ("service", *_TRIGGERS, *_PASSIVE)

SYSTEMD, DOCKER, PODMAN, COMMAND = "systemd", "docker", "podman", "command"
WHOLE_PROJECT = "*"
START_SCOPE = "gpufleet-start-"  # What a start command leaves running is in a scope whose name begins so.
OWN_CONTAINER = "gpufleet-"  # The name of each container that the collection makes or sets aside begins so.


class UnitName(NamedTuple):
    """A systemd unit, a container or a command workload: the system's or, with `user`, that user's."""

    name: str
    user: str | None = None
    runtime: str = SYSTEMD
    project: str | None = None  # The Compose project that a container is listed through, or WHOLE_PROJECT.

    def __str__(self) -> str:
        details = ", ".join([*[PODMAN] * (self.runtime == PODMAN), *([f"user {self.user}"] if self.user else [])])
        noun = {"unit": "", "compose": "Compose project ", "command": "workload "}.get(self.noun, "container ")
        return f"{noun}{self.name} ({details})" if details else noun + self.name

    @property
    def label(self) -> str:
        """Name it with what it is, for the middle of a sentence."""
        return f"unit {self}" if self.runtime == SYSTEMD else str(self)

    @property
    def title(self) -> str:
        """Name it with what it is, for the start of a sentence."""
        return self.label[0].upper() + self.label[1:]

    @property
    def noun(self) -> str:
        if self.is_container:
            return "compose" if self.project == WHOLE_PROJECT else "container"
        return "unit" if self.runtime == SYSTEMD else "command"

    @property
    def short_name(self) -> str:
        """A systemd unit's bare name, and any other with what it is."""
        return self.name if self.runtime == SYSTEMD else str(self)

    @property
    def listed_in(self) -> str:
        """The option that takes it, less the prefix gpufleet_ or cutover_."""
        return "units" if self.runtime == SYSTEMD else "workloads"

    @property
    def is_container(self) -> bool:
        return self.runtime in (DOCKER, PODMAN)

    @property
    def is_pattern(self) -> bool:
        """Whether it stands for the containers of a launcher that names each launch anew."""
        return "*" in self.name

    def names(self, container: str | None) -> bool:
        """Tell whether it has this name, or is a pattern for it."""
        if not self.is_pattern:
            return container == self.name
        return bool(container and fnmatchcase(container, self.name) and not container.startswith(OWN_CONTAINER))

    @property
    def entry(self) -> UnitName:
        """What it is listed as: itself, or its Compose project."""
        if self.project in (None, WHOLE_PROJECT):
            return self
        return self._replace(name=str(self.project), project=WHOLE_PROJECT)

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2] if self.runtime == SYSTEMD else self.runtime

    @property
    def is_trigger(self) -> bool:
        """Whether it starts another unit, and holds no memory itself."""
        return self.kind in _TRIGGERS

    @property
    def is_program(self) -> bool:
        """Whether starting it starts processes of its own."""
        return self.kind not in (*_TRIGGERS, *_PASSIVE)


class ServingUnit(NamedTuple):
    """An entry of `units`, `optional_units` or `workloads`, as far as anybody may read it."""

    unit: UnitName
    memory: int | None = None
    optional: bool = False
    model: str | None = None


class Definition(NamedTuple):
    """The rest of an entry of `workloads`. Its commands can hold secrets, so no record and no result has it."""

    running: Argv = ()
    stop: Argv = ()
    start: Argv = ()
    user: str | None = None
    chdir: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    services: tuple[str, ...] = ()
    start_timeout: float | None = None
    stop_timeout: float | None = None
    on_demand: bool | None = None  # None leaves it to what the server is known to be.
    keep_copy: bool | None = None


Definitions = Mapping[UnitName, Definition]


class Run(NamedTuple):
    """From a unit's start to its end, by the wall clock."""

    start: float
    end: float = float("inf")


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
    runtime: str = SYSTEMD
    project: str | None = None
    container: str | None = None  # A container's short id.
    run_by: UnitName | None = None  # The listed unit that starts this container.
    runs: tuple[Unit, ...] = ()  # The listed containers that this unit starts. Their figures are part of its own.
    health: str | None = None  # What a container's own health check says.
    own_memory: int | None = None  # Declared for it alone, and not for its project.
    uses_gpu: bool | None = None  # As it is set up. None where that does not tell.
    last_run: Run | None = None
    needs: tuple[str, ...] = ()  # The containers of its project that it depends on.
    crashed: bool = False  # It is down, and nobody stopped it.
    may_be_a_job: bool = False  # It has failed as a one-shot would, and it is no model.
    why_idle: str | None = None  # Why it is not meant to run, such as "has finished".
    expected: bool = False  # It should be up whenever the host is not vacated.
    starts_with_engine: bool = False  # Its engine is down, and any call of that would start them both.
    more_cgroups: tuple[str, ...] = ()  # Of the other containers that its pattern matches.
    model: str | None = None
    is_alternative: bool = False  # Its model is not the one that serves.

    @property
    def key(self) -> UnitName:
        return UnitName(self.name, self.user, self.runtime, self.project)

    @property
    def cgroups(self) -> list[str]:
        return [cgroup for each in (self, *self.runs) for cgroup in (each.cgroup, *each.more_cgroups) if cgroup]

    @property
    def running(self) -> bool:
        return self.state not in DOWN_STATES or self.processes > 0 or self.start_queued


class UnitReading(NamedTuple):
    units: dict[UnitName, tuple[Unit, ...]]  # By the name that they are listed under: an alias, or a project.
    failures: tuple[Failure, ...] = ()
    absent: tuple[Failure, ...] = ()  # These count only while no record is open: a body may recreate a container.


def blank_unit(name: UnitName) -> Unit:
    return Unit(name.name, name.user, runtime=name.runtime, project=name.project)


def definition_of(unit: UnitName, definitions: Definitions) -> Definition:
    return definitions.get(unit.entry, Definition())


def is_up(state: str) -> bool:
    return state not in (*DOWN_STATES, DEACTIVATING, UNKNOWN)


def could_be_listed(name: str) -> bool:
    """Whether a process's unit is one that `units` could have, unlike a login's scope or a user's manager."""
    return name.endswith(".service") and not name.startswith("user@")


def described(unit: UnitName) -> dict[str, str | None]:
    """Describe a workload of any kind, as results show it."""
    engine, project = unit.runtime if unit.is_container else None, unit.entry.name if unit.project else None
    return {"kind": unit.noun, "name": unit.name, "user": unit.user, "engine": engine, "project": project}


def only_units(names: Iterable[UnitName]) -> list[UnitName]:
    """Pick the systemd units, which results and format 1 of the record list by themselves."""
    return [name for name in names if name.runtime == SYSTEMD]


def as_entry(unit: UnitName, *more: str) -> str:
    """Write it as an entry of `workloads`."""
    keys = [f"{'name' if unit.runtime == COMMAND else unit.noun}: {unit.name}"]
    keys += [*[f"engine: {PODMAN}"] * (unit.runtime == PODMAN), *([f"user: {unit.user}"] if unit.user else [])]
    return "{" + ", ".join([*keys, *more]) + "}"


def engine_of(cgroup: str) -> tuple[str | None, str | None]:
    """The engine of a container's cgroup, if it is one of the two, and the uid of the user whose own that is."""
    uid = re.search(r"/user@([0-9]+)\.service/", cgroup)
    return PODMAN if "/libpod-" in cgroup else DOCKER if "docker" in cgroup else None, uid[1] if uid else None


def restore_unit_name(token: str) -> str:
    return f"gpufleet-restore-{token}.service"


def parse_units(option: str, value: object, optional: bool = False) -> tuple[ServingUnit, ...]:
    return merged(unit_entry(option, item, optional) for item in as_list(option, value))


def parse_unit_probes(option: str, value: object) -> dict[UnitName, object]:
    """Each entry's own `ready`. It can hold secrets, so it is no part of the entry that a host's state shows."""
    entries = [item for item in as_list(option, value) if isinstance(item, Mapping) and item.get("ready")]
    return {unit_entry(option, item, False).unit: item["ready"] for item in entries}


def merged(entries: Iterable[ServingUnit]) -> tuple[ServingUnit, ...]:
    """One entry for each unit. Where two disagree, the more careful reading wins."""
    result: dict[UnitName, ServingUnit] = {}
    for entry in entries:
        earlier = result.get(entry.unit, entry)
        sizes = [size for size in (earlier.memory, entry.memory) if size is not None]
        optional, model = earlier.optional and entry.optional, earlier.model or entry.model
        result[entry.unit] = ServingUnit(entry.unit, max(sizes, default=None), optional, model)
    return tuple(result.values())


def by_manager(units: Iterable[UnitName]) -> dict[str | None, list[str]]:
    """Unit names by the user whose manager runs them; None is the system's."""
    groups: dict[str | None, list[str]] = {}
    for unit in units:
        groups.setdefault(unit.user, []).append(unit.name)
    return groups


def unit_entry(option: str, item: object, optional: bool) -> ServingUnit:
    entry = item if isinstance(item, Mapping) else {"name": item}
    check_keys(option, entry, ["name"], ["user", "memory", "ready"])
    user, memory = user_of(option, entry), declared_memory(option, entry)
    return ServingUnit(UnitName(_unit_name(option, entry["name"]), user), memory, optional)


def user_of(option: str, entry: Mapping[str, object]) -> str | None:
    user = stripped(entry.get("user"))
    if user is not None and (isinstance(entry["user"], bool) or not re.fullmatch(r"\w[\w.@$\\-]*", user)):
        raise OptionError(option, f"user {entry['user']!r} is not the name or uid of a user")
    return user


def declared_memory(option: str, entry: Mapping[str, object]) -> int | None:
    memory = None if entry.get("memory") is None else parse_size(f"{option}.memory", entry["memory"])
    if memory == 0:
        raise OptionError(f"{option}.memory", "must be above 0; leave it out where the size is not known")
    return memory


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
