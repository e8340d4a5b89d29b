"""The check before any start: the workloads stay down unless they fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._core.figures import NOTABLE, MemoryUsers
from ..._core.spelling import option
from ..._gate.host import read_host
from ..._os.memory_users import read_memory_users
from ..._state.record import Record
from ..._workloads.plans import Stopped
from ..._workloads.readers import name_containers
from ..._workloads.runtime import Sleeper
from ..context import VacateContext
from . import leftovers
from .engines import size_of
from .room import Room, Shortage


class Lack(NamedTuple):
    text: str
    holders: tuple[str, ...]  # Whom the text blames.


def why_no_room(
    context: VacateContext,
    record: Record,
    down: Sequence[Stopped],
    may_reclaim: bool = True,
    sleepers: Sequence[Sleeper] = (),
) -> Lack | None:
    """Say why the units that are down do not fit or, given `sleepers`, why those do not."""
    machine = context.machine
    settings = context.settings._replace(max_load=0).also_reading(each.unit for each in record.units)
    if context.asked.force:
        return None

    def read_room() -> Room:
        return Room(
            record, down, read_host(machine, settings), settings, machine.boot_id(), context.reclaimer.keeps_pool
        )

    def shortage(room: Room) -> Shortage | None:
        return room.shortage_for(size_of(sleepers, record, room.reading)) if sleepers else room.shortage()

    room = read_room()
    if may_reclaim and (shortage(room) or room.warning()):
        was_kept = context.reclaimer.keeps_pool
        if context.reclaimer.empty_pool(room.reading) or context.reclaimer.keeps_pool != was_kept:
            room = read_room()
    if unread := room.unread():
        causes = "; ".join(failure.cause for failure in room.reading.failures)
        absent = f"{option('gpu_check')} is none" if settings.gpu_check == "none" else "the driver does not list it"
        return Lack(f"{unread} could not be read ({causes or absent})", (unread,))
    if short := shortage(room):
        users = read_memory_users(machine, settings.read_timeout)
        if sleepers or room.is_measured or users is None or leftovers.is_explained(short, room, users):
            users = _named(context, users or MemoryUsers())
            return Lack(leftovers.describe(short, room, users), leftovers.blamed(short, room, users))
    if not sleepers and (warning := room.warning()):
        context.warnings.append(warning)
    return None


def _named(context: VacateContext, users: MemoryUsers) -> MemoryUsers:
    groups = [group for group in users.groups if (group.memory or 0) >= NOTABLE]
    named = name_containers(context.machine, [group.largest for group in groups], (), context.settings.read_timeout)
    others = [group for group in users.groups if group not in groups]
    return users._replace(groups=(*(group._replace(largest=each) for group, each in zip(groups, named)), *others))
