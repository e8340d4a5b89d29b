"""The parts of a reading that come from the state files, by the names of their fields."""

from __future__ import annotations

from typing import Any

from .._os.cgroups import services_after
from .._os.system import System
from .._state import ledger_file, record_file
from .._state.job_names import JOB_PREFIX
from .._state.state_file import has_none_of
from .._workloads.readers import restore_unit_runs


def read_vacates(system: System, with_past: bool) -> dict[str, Any]:
    """With the units that cutovers have left `serving` and `retired`."""
    if not with_past and has_none_of(system, "vacate.json", ("record", "serving", "retired")):
        return {}
    state = record_file.VACATES.read(system)
    parts = {name: getattr(state, name) for name in ("outcomes", "cutovers", "serving", "retired")}
    if record := state.record:
        left = record.seconds_left(system.moment())
        parts.update(vacate=record, vacate_left=left, restore_unit_running=restore_unit_runs(system, record.token))
    return parts


def read_leases(system: System, with_past: bool) -> dict[str, Any]:
    may_be_idle = not with_past and not services_after(system, JOB_PREFIX)
    if may_be_idle and has_none_of(system, "leases.json", ("leases", "waiters")):
        return {}
    return ledger_file.read_leases(system)._asdict()
