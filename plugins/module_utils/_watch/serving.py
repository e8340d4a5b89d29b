"""Which work is a listed workload's, and whether that may serve just now.

Serving work is the listed workloads, those of a cutover's trial, and the units and containers that their start brings
up. Whatever `docker exec` starts in such a container is part of it. Where a workload's processes cannot be told, all
GPU work that is no job's and no body's counts as serving. That is so for a command workload, for a unit that runs only
shells and clients, and on a member of a pair that lists nothing. While no listed workload has a GPU process, it is also
so for GPU work that appears within 20 minutes of a listed unit's start. A workload that is fenced, or that was started
without the room that the memory guard asks for, does not serve.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Optional

from .._os.processes import unit_of
from .._state.record import RESTORING, VACATED, Record, State
from .._workloads.plans import HOST, with_their_containers
from .._workloads.runtime import START_TIMEOUT
from .._workloads.units import COMMAND, START_SCOPE, UnitName, engine_of
from .choice import STRANGER
from .work import Work

ANY_WORKLOAD = UnitName("", runtime=COMMAND)  # It stands for one that has no name here, such as a peer's worker.
_LAUNCHER = r"(ba|da|z)?sh|sleep|tail|tee|su|sudo|runuser|flock|ssh|tmux.*|screen|docker.*|podman|srun|systemd-.*"
Service = tuple[str, Optional[str]]  # A unit's name, and the uid of the user whose own it is.


class Named(NamedTuple):
    """A container."""

    name: str
    listed_as: UnitName | None
    client: str | None = None  # The cgroup of the `docker run` that is attached to it.


class Up(NamedTuple):
    since: float  # An uptime.
    is_one_shot: bool


class Identities(NamedTuple):
    """What the managers and the engines have said."""

    services: Mapping[Service, UnitName] = {}  # Each listed unit, and each that the start of one brings up.
    containers: Mapping[str, Named] = {}  # By cgroup.
    up: Mapping[UnitName, Up] = {}  # The listed services that are not down.


def workloads_of(listed: Sequence[UnitName], state: State) -> tuple[UnitName, ...]:
    """Add to the listed workloads those that a cutover has brought, and those that the open record starts."""
    record = state.record
    recorded = [*record.units, *(record.succession.units if record.succession else ())] if record else []
    started = (each.unit for each in with_their_containers(recorded))
    return tuple(dict.fromkeys((*listed, *(each.unit for each in state.serving), *started)))


def find_workloads(
    works: Collection[Work], listed: Sequence[UnitName], in_pair: bool, known: Identities, began: Mapping[int, float]
) -> dict[str, UnitName]:
    """Give the workload of each piece of work that has one, by its key. `began` has the start of each GPU process.

    Where a workload's processes cannot be told, all GPU work that is no job's and no body's may be its.
    """
    others = [work for work in works if work.role == STRANGER]
    found = {work.key: unit for work in others if (unit := _listed_as(work.cgroups[0].path, known))}
    on_gpu = {found[work.key] for work in others if work.on_gpu and work.key in found}
    at_work = {found[work.key] for work in others if work.key in found and not only_launches(work)}
    untold = [unit for unit in listed if unit.runtime == COMMAND] + [ANY_WORKLOAD] * (in_pair and not listed)
    without_gpu = {unit: up for unit, up in known.up.items() if unit not in on_gpu}
    untold += [unit for unit, up in without_gpu.items() if up.is_one_shot or unit not in at_work]

    def presumed(work: Work) -> UnitName | None:
        """A server that has no GPU process may be idle. But what appears as it starts may be its worker."""
        first = min(began.get(pid, 0) for pid in work.on_gpu)
        starting = (
            unit for unit, up in without_gpu.items() if not on_gpu and 0 <= first - up.since + 1 < START_TIMEOUT
        )
        return next(iter((*untold, *starting)), None)

    return {**{work.key: unit for work in others if work.on_gpu and (unit := presumed(work))}, **found}


def only_launches(work: Work) -> bool:
    return all(re.fullmatch(_LAUNCHER, member.name) for member in work.members.values())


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


def _listed_as(cgroup: str, known: Identities) -> UnitName | None:
    if named := known.containers.get(cgroup):
        return named.listed_as or (_listed_as(named.client, known) if named.client else None)
    if START_SCOPE in cgroup:
        return ANY_WORKLOAD
    return known.services.get((unit_of(cgroup) or "", engine_of(cgroup)[1]))
