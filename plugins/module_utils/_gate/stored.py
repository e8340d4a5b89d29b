"""The parts of a reading that come from the vacates' state file."""

from __future__ import annotations

from typing import Any

from .._os.system import System
from .._state.record_file import VACATES
from .._workloads.readers import restore_unit_runs


def read_vacates(system: System) -> dict[str, Any]:
    """Read the parts, by the names of their fields, with the units that cutovers have left `serving` and `retired`."""
    state = VACATES.read(system)
    parts = {name: getattr(state, name) for name in ("outcomes", "cutovers", "serving", "retired", "model", "watchdog")}
    if record := state.record:
        left = record.seconds_left(system.moment())
        parts.update(vacate=record, vacate_left=left, restore_unit_running=restore_unit_runs(system, record.token))
    return parts
