"""The check before any start: the units stay down unless they fit."""

from __future__ import annotations

from collections.abc import Sequence

from ..._gate.host import read_host
from ..._gate.reading import Holders
from ..._os.holders import read_holders
from ..context import Step
from ..record import Record, Stopped
from . import leftovers
from .room import Room


def why_no_room(step: Step, record: Record, down: Sequence[Stopped]) -> str | None:
    machine = step.machine
    settings = step.settings._replace(max_load=0).also_reading(each.unit for each in record.units)
    if step.bracket.force:
        return None

    def read_room() -> Room:
        return Room(record, down, read_host(machine, settings), settings, machine.boot_id(), step.reclaimer.keeps_pool)

    room = read_room()
    if room.shortage() or room.warning():
        was_kept = step.reclaimer.keeps_pool
        if step.reclaimer.empty_pool(room.reading) or step.reclaimer.keeps_pool != was_kept:
            room = read_room()
    if unread := room.unread():
        causes = "; ".join(failure.cause for failure in room.reading.failures)
        absent = "gpu_check is none" if settings.gpu_check == "none" else "the driver does not list it"
        return f"{unread} could not be read ({causes or absent})"
    if short := room.shortage():
        holders = read_holders(machine, settings.read_timeout)
        if room.is_measured or holders is None or leftovers.is_explained(short, room, holders):
            return leftovers.describe(short, room, holders or Holders())
    if warning := room.warning():
        step.warnings.append(warning)
    return None
