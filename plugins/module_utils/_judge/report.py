"""A reading and its verdict as the `host_occupancy` fact."""

from __future__ import annotations

from typing import Any

from .._model.reading import Reading
from .._model.record import Mark
from .._model.shapes import plain
from .._model.verdict import Verdict


def occupancy_fact(reading: Reading, verdict: Verdict) -> dict[str, Any]:
    fact = {
        name: plain(getattr(reading, name))
        for name in ("read_at", "units", "gpus", "gpu_processes", "gpu_source", "memory")
    }
    fact.update(
        plain(verdict),
        leases=[],
        vacate=_vacate(reading),
        outcomes=plain(reading.outcomes),
        cutovers=[_cutover(mark) for mark in reading.cutovers],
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
    return {**summary, "units": record.names, "seconds_left": round(reading.vacate_left)}


def _cutover(mark: Mark) -> dict[str, Any]:
    units = [entry.unit.name for entry in mark.serving]
    return {"id": mark.id, "start_order": list(mark.start_order), "units": units, "committed": mark.committed}
