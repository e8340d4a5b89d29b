"""Leases and waiters, as results show them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.coerce import plain
from .._gate.budgets import budgets_of, held
from .._gate.queue import in_order
from .._gate.reading import Reading
from .._gate.verdict import Verdict
from .._options.settings import Settings
from .._state.ledger import Lease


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
            "waits_for": each.note and each.note.msg,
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
