"""A reading and its verdict as the `host_occupancy` fact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.coerce import plain
from .._gate.reading import Reading
from .._gate.verdict import Verdict
from .._leases.budgets import budgets_of, held
from .._leases.ledger import Lease
from .._leases.queue import in_order
from .._options.settings import Settings
from .._vacate.record import CutoverAttempt, Outcome
from .._workloads.units import SYSTEMD, Unit, UnitName, described

_MEMORY = ("total", "available", "free", "driver_pools")
_UNIT = Unit._fields[: Unit._fields.index("runtime")]


def occupancy_fact(reading: Reading, verdict: Verdict) -> dict[str, Any]:
    fact = {name: plain(getattr(reading, name)) for name in ("read_at", "gpus", "gpu_processes", "gpu_source")}
    fact.update(
        plain(verdict),
        units=[_figures(unit, _UNIT) for unit in reading.units if unit.runtime == SYSTEMD],
        workloads=[
            {**described(unit.key), **_figures(unit, (*_UNIT, "container")), "runs": [each.name for each in unit.runs]}
            for unit in reading.units
        ],
        memory=reading.memory and {name: getattr(reading.memory, name) for name in _MEMORY},
        leases=[lease_summary(lease, reading.uptime) for lease in reading.ledger.leases],
        waiters=waiters_summary(reading),
        vacate=_vacate(reading),
        outcomes=[_outcome(outcome) for outcome in reading.outcomes],
        cutovers=[_cutover(attempt) for attempt in reading.cutovers],
    )
    # No ownership was judged, so this must not pass for an admission.
    fact["vacant"] = fact.pop("admitted")
    del fact["subject"]
    return fact


def lease_summary(lease: Lease, now: float) -> dict[str, Any]:
    shown = ("name", "holder", "label", "priority", "treaty", "exclusive", "grant", "granted_at")
    return {
        **{name: getattr(lease, name) for name in shown},
        "granted": granted(lease),
        "seconds_left": round(lease.expires - now) if lease.expires > now else None,
        "jobs": [job.id for job in lease.jobs],
    }


def granted(lease: Lease) -> dict[str, Any]:
    needs = {"need_memory": lease.need_memory, "need_gpu_memory": lease.need_gpu_memory}
    return {**lease.amounts, **needs, "gpu_ids": plain(lease.gpus)}


def waiters_summary(reading: Reading) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "holder": each.holder,
            "priority": each.priority,
            "waited": round(reading.uptime - each.since),
        }
        for each in in_order(reading)
    ]


def lease_result(verdict: Verdict, lease: Lease | None, renewed: bool, preempted: Sequence[str]) -> dict[str, Any]:
    return {
        **plain(verdict),
        "name": lease and lease.name,
        "holder": lease and lease.holder,
        "grant": lease and lease.grant,
        "granted": lease and granted(lease),
        "cuda_visible_devices": lease and lease.visible_devices,
        "renewed": renewed,
        "preempted": list(preempted),
    }


def ledger_summary(reading: Reading, settings: Settings) -> dict[str, Any]:
    ledger, budgets = reading.ledger, budgets_of(reading, settings)
    return {
        "leases": [lease_summary(lease, reading.uptime) for lease in ledger.leases],
        "waiters": waiters_summary(reading),
        "budgets": budgets,
        "held": {kind: held(ledger.leases, kind) for kind in budgets},
        "counts": plain(ledger.counts),
    }


def _vacate(reading: Reading) -> dict[str, Any] | None:
    record = reading.vacate
    if record is None:
        return None
    shown = ("token", "phase", "subject", "holder", "start_order", "opened_at", "deadline_at", "restored_by", "problem")
    summary = {name: plain(getattr(record, name)) for name in shown}
    summary.update(reason=record.reason, hold=record.is_hold, fence=bool(record.fence), draining=bool(record.drainage))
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
