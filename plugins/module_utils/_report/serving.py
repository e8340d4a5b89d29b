"""Whether a host's workloads are up, in one word."""

from __future__ import annotations

from .._gate.reading import Reading
from .._state.record import CLAIMED
from .._workloads.units import ACTIVE

UP, PARTIAL, DOWN, VACATED, NOTHING_LISTED, UNKNOWN = "up", "partial", "down", "vacated", "-", "unknown"
READY, UNREADY = "ready", "unready"
UP_STATES = (ACTIVE, "reloading", "refreshing")


def serving_state(reading: Reading) -> str:
    """Timers and their like do not count, nor does a workload that is down and not expected to be up."""
    if reading.vacate and reading.vacate.phase != CLAIMED:
        return VACATED
    if reading.unread_units:
        return UNKNOWN
    up = [unit.state in UP_STATES for unit in reading.units if unit.key.is_program and (unit.expected or unit.running)]
    return NOTHING_LISTED if not up else UP if all(up) else PARTIAL if any(up) else DOWN
