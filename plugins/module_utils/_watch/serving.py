"""Which work is a listed workload's, and whether that may serve just now."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Optional

from .._os.processes import unit_of
from .._state.record import RESTORING, VACATED, Record, State
from .._workloads.plans import HOST, with_their_containers
from .._workloads.units import COMMAND, START_SCOPE, UnitName, engine_of
from .choice import STRANGER
from .work import CONTAINER, Member, Work

ANY_WORKLOAD = UnitName("", runtime=COMMAND)  # It stands for one that has no name here, such as a peer's worker.
_LAUNCHER = r"(ba|da|z)?sh|sleep|tail|tee|su|sudo|runuser|flock|ssh|tmux.*|screen|docker.*|podman|srun|systemd-.*"
Service = tuple[str, Optional[str]]  # A unit's name, and the uid of the user whose own it is.


class Named(NamedTuple):
    """A container."""

    name: str
    listed_as: UnitName | None


class Identities(NamedTuple):
    """What the managers and the engines have said."""

    services: Mapping[Service, UnitName] = {}  # Each listed unit, and each that the start of one brings up.
    containers: Mapping[str, Named] = {}  # By cgroup.
    up: tuple[UnitName, ...] = ()  # The listed units that are not down.
    wrappers: tuple[UnitName, ...] = ()  # The one-shots among them, which may have launched something.


def workloads_of(listed: Sequence[UnitName], state: State) -> tuple[UnitName, ...]:
    """Add to the listed workloads those that a cutover has brought, and those that the open record starts."""
    record = state.record
    recorded = [*record.units, *(record.succession.units if record.succession else ())] if record else []
    started = (each.unit for each in with_their_containers(recorded))
    return tuple(dict.fromkeys((*listed, *(each.unit for each in state.serving), *started)))


def find_workloads(
    works: Collection[Work], listed: Sequence[UnitName], in_pair: bool, known: Identities
) -> dict[str, UnitName]:
    """Give the workload of each piece of work that has one, by its key.

    Where a workload's processes cannot be told, all GPU work that is no job's and no body's may be its.
    """
    others = [work for work in works if work.role == STRANGER]
    found = {work.key: unit for work in others if (unit := _listed_as(work, known))}
    on_gpu = {found[work.key] for work in others if work.on_gpu and work.key in found}
    untold = [unit for unit in listed if unit.runtime == COMMAND]
    at_work = {found[it.key] for it in others if it.key in found and not all(map(_only_launches, it.members.values()))}
    launchers = [unit for unit in known.up if unit in known.wrappers or unit not in at_work or not on_gpu]
    untold += [unit for unit in launchers if unit not in on_gpu]
    untold += [ANY_WORKLOAD] if in_pair and not on_gpu and not listed else []
    return {**{work.key: untold[0] for work in others if work.on_gpu and untold}, **found}


def is_fenced(unit: UnitName, record: Record | None, boot: str) -> bool:
    if not (record and record.fence and record.is_swept(boot)):
        return False
    return unit in (ANY_WORKLOAD, *record.fence.units, *(each.entry for each in record.fence.units))


def room_needed(record: Record | None) -> int:
    """Give what the memory guard would want for the record's units, or 0 once it has let them start."""
    if record is None or record.phase not in (VACATED, RESTORING) or record.starting or record.cleared:
        return 0
    need, levels = sum(each.footprint.host for each in record.units), record.levels
    if levels and levels.vacant and HOST in levels.vacant and HOST in levels.before:
        return min(max(need, levels.vacant[HOST] - levels.before[HOST]), levels.vacant[HOST])
    return need


def _only_launches(member: Member) -> bool:
    return bool(re.fullmatch(_LAUNCHER, member.name))


def _listed_as(work: Work, known: Identities) -> UnitName | None:
    cgroup = work.cgroups[0]
    if cgroup.kind == CONTAINER:
        return known.containers[cgroup.path].listed_as if cgroup.path in known.containers else None
    if cgroup.unit.startswith(START_SCOPE):
        return ANY_WORKLOAD
    return known.services.get((unit_of(cgroup.path) or "", engine_of(cgroup.path)[1]))
