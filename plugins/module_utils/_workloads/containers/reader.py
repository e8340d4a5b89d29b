"""The state of the listed containers, and what is alive in their cgroups."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator, Sequence
from functools import partial

from ..._core.errors import Failure, ReadError
from ..._core.figures import Process
from ..._os.cgroups import memory_of, read_cgroup
from ..._os.system import System
from ..units import (
    INACTIVE,
    SYSTEMD,
    WHOLE_PROJECT,
    Definitions,
    ServingUnit,
    Unit,
    UnitName,
    UnitReading,
    blank_unit,
    definition_of,
    engine_of,
)
from . import owners
from .cgroups import cgroup_of
from .container import Container, parse_config, services_of, why_idle
from .engine import Down, Engine, NotInstalled

_TO_NAME = 2.0


def read_units(
    system: System,
    entries: Sequence[ServingUnit],
    listed: Sequence[ServingUnit],
    definitions: Definitions,
    timeout: float,
) -> UnitReading:
    """Read the containers and projects of one engine."""
    names = [entry.unit for entry in entries]
    try:
        engine = Engine(system, names[0].runtime, names[0].user, timeout)
    except NotInstalled:
        if not all(entry.optional for entry in entries):
            raise
        return UnitReading({name: (blank_unit(name)._replace(exists=False),) for name in names})
    found, is_up = find(engine, names)
    found = {name: [_with_its_ending(system, each) for each in own] for name, own in found.items()}
    every = [each for own in found.values() for each in own]
    uses_gpu = False if any(each.asks_for_gpu for each in every) else None  # Where none asks, asking is not the way.
    units = [entry.unit for entry in listed if entry.unit.runtime == SYSTEMD]
    commands = owners.read_commands(system, units, timeout) if units else {}
    reading, absent, sleepers, failures = {}, [], [], []
    try:
        sleepers = [] if is_up else [each for each in engine.on_disk() if each.starts_with_docker]
    except ReadError as error:
        failures.append(Failure(str(error), False))
    for entry in entries:
        name, definition = entry.unit, definition_of(entry.unit, definitions)
        is_project = name.project == WHOLE_PROJECT
        own = services_of(found[name], definition.services) if is_project else found[name][:1]
        read = tuple(
            _unit(system, member(name, each), each, commands)._replace(
                why_idle=why_idle(each, own if is_project else every, is_project),
                uses_gpu=each.asks_for_gpu or uses_gpu,
                needs=tuple(it.name for it in every if it.project == each.project and it.service in each.needs),
                may_be_a_job=is_project and uses_gpu is False and not each.asks_for_gpu and each.has_failed_early,
            )
            for each in own
        )
        if name.is_pattern and read:
            read = (_with_other_matches(read[0], [_unit(system, name, each, {}) for each in found[name][1:]]),)
        would_start = any(is_listed_as(name, each, definition.services) for each in sleepers)
        if not (own or would_start) and commands and owners.owner_of(name, None, commands):
            reading[name] = read  # It comes and goes with its unit.
            continue
        reading[name] = read or (blank_unit(name)._replace(exists=not is_up, starts_with_engine=would_start),)
        if is_up and not (entry.optional or definition.start):
            absent += [Failure(cause, True) for cause in _missing(engine, name, found[name], definition.services)]
    return UnitReading(reading, tuple(failures), tuple(absent))


def find(engine: Engine, names: Sequence[UnitName]) -> tuple[dict[UnitName, list[Container]], bool]:
    """Find the containers that each name stands for, the running and the newest first, and whether the engine is up."""
    projects = [name.name for name in names if name.project == WHOLE_PROJECT]
    try:
        engine.check_up()
        known = engine.names() if any(name.is_pattern for name in names) else []
        plain = [name.name for name in names if name.project != WHOLE_PROJECT and not name.is_pattern]
        single = engine.inspect([*plain, *(each for each in known if any(name.names(each) for name in names))])
        found, is_up = [*single, *(each for project in projects for each in engine.project(project))], True
    except Down:
        found, is_up = engine.survivors(), False
    every = sorted({each.id: each for each in found}.values(), key=lambda each: (each.state == INACTIVE, -each.created))
    return {
        name: [each for each in every if name.names(each.project if name.project == WHOLE_PROJECT else each.name)]
        for name in names
    }, is_up


def is_listed_as(name: UnitName, container: Container, services: Sequence[str]) -> bool:
    if name.project != WHOLE_PROJECT:
        return name.names(container.name)
    return container.project == name.name and not container.one_off and (not services or container.service in services)


def member(name: UnitName, container: Container) -> UnitName:
    return name._replace(name=container.name, project=name.name) if name.project == WHOLE_PROJECT else name


def _with_its_ending(system: System, container: Container) -> Container:
    """Add whether somebody stopped it, which `docker inspect` leaves out."""
    path = container.config_file if container.state == INACTIVE else None
    own = parse_config(system.read_optional(path)) if path else None
    return container._replace(was_stopped=own.was_stopped) if own else container


def _unit(system: System, name: UnitName, container: Container, commands: owners.Commands) -> Unit:
    cgroup = cgroup_of(system, container.id, container.pid)
    pids = read_cgroup(system, cgroup) if cgroup else []
    return blank_unit(name)._replace(
        state=container.state,
        sub_state=container.status,
        pid=container.pid or None,
        cgroup=cgroup,
        processes=len(pids),
        host_memory=memory_of(system, cgroup, pids) if cgroup else 0,
        container=container.id[:12],
        health=container.health,
        run_by=owners.owner_of(name, container, commands) if commands else None,
        last_run=container.last_run,
        crashed=container.state == INACTIVE and container.exit_code != 0 and not container.was_stopped,
    )


def _with_other_matches(unit: Unit, others: Sequence[Unit]) -> Unit:
    return unit._replace(
        more_cgroups=tuple(each.cgroup for each in others if each.cgroup),
        processes=sum(each.processes for each in (unit, *others)),
        host_memory=sum(each.host_memory for each in (unit, *others)),
    )


def _missing(engine: Engine, name: UnitName, found: Sequence[Container], services: Sequence[str]) -> Iterator[str]:
    if not found:
        alike = [] if name.project else difflib.get_close_matches(name.name, engine.names(), 1)
        hint = f" (there is {alike[0]})" if alike else ""
        other_way = "or make it optional" if name.project else "make it optional, or give it a start command"
        yield f"{name} does not exist{hint}; correct the name, {other_way}"
    has = sorted({each.service for each in found if each.service})
    for service in (service for service in services if found and service not in has):
        yield f"{name} has no container of the service {service}; it has {', '.join(has)}"


def joined(units: Sequence[Unit], processes: Sequence[Process]) -> tuple[Unit, ...]:
    """Join each container to the unit that runs it. One that runs without its unit stands for itself."""
    result = {unit.key: unit for unit in _with_one_size_a_project(units, processes)}
    for unit in list(result.values()):
        owner = result.get(unit.run_by) if unit.run_by else None
        if owner and (owner.running or not unit.running):
            is_inside = f"{unit.cgroup}".startswith(f"{owner.cgroup}/")  # As a quadlet's is.
            sizes = [size for size in (owner.declared_memory, unit.declared_memory) if size]
            result[owner.key] = owner._replace(
                runs=(*owner.runs, result.pop(unit.key)),
                processes=owner.processes + (0 if is_inside else unit.processes),
                host_memory=owner.host_memory + (0 if is_inside else unit.host_memory),
                declared_memory=max(sizes, default=None),
            )
    return tuple(result.values())


def _with_one_size_a_project(units: Sequence[Unit], processes: Sequence[Process]) -> Iterator[Unit]:
    """Give a project's declared memory to its largest container. The others need none declared."""

    def size(unit: Unit) -> tuple[bool, int]:
        return unit.running, unit.host_memory + sum(
            each.gpu_memory or 1 << 60 for each in processes if each.within(*unit.cgroups)
        )

    for unit in units:
        largest = max((each for each in units if each.key.entry == unit.key.entry), key=size)
        yield unit._replace(declared_memory=0) if unit.declared_memory and unit is not largest else unit


def find_names(system: System, processes: Sequence[Process], timeout: float) -> dict[str, str]:
    """Find containers' names by short id, where their engines answer. A name only describes, so this never fails."""
    wanted: dict[tuple[str | None, str | None], set[str]] = {}
    for process in processes:
        wanted.setdefault(engine_of(process.cgroup or ""), set()).add(process.container or "")
    seconds = min(timeout, _TO_NAME)

    def ask(name: str, uid: str | None) -> dict[str, str]:
        with contextlib.suppress(ReadError):
            engine = Engine(system, name, uid, seconds / 2)
            engine.check_up()
            return {each.id[:12]: each.name for each in engine.inspect(sorted(wanted[name, uid]))}
        return {}

    jobs = {f"{name} {uid}": partial(ask, name, uid) for name, uid in wanted if name}
    answers = system.side_by_side(jobs, seconds).values() if jobs else ()
    return {key: name for answer in answers if isinstance(answer, dict) for key, name in answer.items()}
