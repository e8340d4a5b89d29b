"""A reading and its verdict as the `host_occupancy` fact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.coerce import plain
from .._core.times import timestamp
from .._gate.reading import Reading
from .._gate.verdict import Verdict
from .._leases.lease_facts import lease_summary, waiters_summary
from .._state.record import CutoverAttempt, Outcome
from .._workloads.units import SYSTEMD, Unit, UnitName, described
from .serving import serving_state
from .shares import memory_shares

_MEMORY = ("total", "available", "free", "driver_pools")
_UNIT = Unit._fields[: Unit._fields.index("runtime")]


def occupancy_fact(reading: Reading, verdict: Verdict) -> dict[str, Any]:
    fact = {name: plain(getattr(reading, name)) for name in ("read_at", "gpus", "gpu_processes", "gpu_source")}
    fact.update(
        plain(verdict),
        units=[_figures(unit, _UNIT) for unit in reading.units if unit.runtime == SYSTEMD],
        workloads=[
            {
                **described(unit.key),
                **_figures(unit, (*_UNIT, "container", "expected", "model")),
                "runs": [each.name for each in unit.runs],
            }
            for unit in reading.units
        ],
        memory=reading.memory and {name: getattr(reading.memory, name) for name in _MEMORY},
        leases=[lease_summary(lease, reading.uptime) for lease in reading.ledger.leases],
        waiters=waiters_summary(reading),
        lease_counts=plain(reading.ledger.counts) if reading.ledger.boot else None,
        serving=serving_state(reading),
        unready=None,
        model=reading.model,
        watchdog={
            "restarts": [timestamp(each) for each in reading.watchdog.restarts],
            "has_given_up": reading.watchdog.has_given_up,
        },
        memory_shares=plain(memory_shares(reading)),
        vacate=_vacate(reading),
        outcomes=[_outcome(outcome) for outcome in reading.outcomes],
        cutovers=[_cutover(attempt) for attempt in reading.cutovers],
    )
    # No ownership was judged, so this must not pass for an admission.
    fact["vacant"] = fact.pop("admitted")
    del fact["subject"]
    return fact


def _vacate(reading: Reading) -> dict[str, Any] | None:
    record = reading.vacate
    if record is None:
        return None
    shown = ("token", "phase", "subject", "holder", "start_order", "opened_at", "deadline_at", "restored_by", "problem")
    summary = {name: plain(getattr(record, name)) for name in shown}
    summary.update(reason=record.reason, hold=record.is_hold, fence=bool(record.fence), draining=bool(record.drain))
    summary.update(open=record.is_open)
    now = {"seconds_left": round(reading.vacate_left), "restore_unit_running": reading.restore_unit_running}
    return {**summary, **_named([stopped.unit for stopped in record.units]), **now}


def _cutover(attempt: CutoverAttempt) -> dict[str, Any]:
    named = _named([entry.unit for entry in attempt.serving])
    return {"id": attempt.id, "start_order": list(attempt.start_order), **named, "committed": attempt.committed}


def _outcome(outcome: Outcome) -> dict[str, Any]:
    units = [{"name": unit.name, "user": unit.user} for unit in outcome.units if unit.runtime == SYSTEMD]
    return {**plain(outcome), **_named(outcome.units), "units": units}


def _named(units: Sequence[UnitName]) -> dict[str, Any]:
    return {"units": [unit.name for unit in units if unit.runtime == SYSTEMD], "workloads": list(map(described, units))}


def _figures(unit: Unit, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(unit, name) for name in names}
