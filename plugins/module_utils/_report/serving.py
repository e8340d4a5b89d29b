"""Whether a host's workloads are up, in one word.

A workload that is starting, paused or in a crash loop is not up. Timers, paths and sockets do not count. A workload
that is down does not count either if it is optional, or is not meant to run.
"""

from __future__ import annotations

from .._gate.reading import Reading
from .._state.record import CLAIMED
from .._workloads.units import ACTIVE

UP, PARTIAL, DOWN, VACATED, NOTHING_LISTED, UNKNOWN = "up", "partial", "down", "vacated", "-", "unknown"
READY, UNREADY = "ready", "unready"
UP_STATES = (ACTIVE, "reloading", "refreshing")


def serving_state(reading: Reading) -> str:
    """Sum the workloads up. Timers and their like do not count, nor does what is down and not expected to be up."""
    if reading.vacate and reading.vacate.phase != CLAIMED:
        return VACATED
    if reading.unread_units:
        return UNKNOWN
    units = [each for unit in reading.units for each in (unit, *unit.runs)]
    up = [unit.state in UP_STATES for unit in units if unit.key.is_program and (unit.expected or unit.running)]
    return NOTHING_LISTED if not up else UP if all(up) else PARTIAL if any(up) else DOWN
