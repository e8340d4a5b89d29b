"""One round of a placement, apart from Ansible: the leases that a choice needs, and what follows from their results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..module_utils._gate.verdict import UNOCCUPIED
from ..module_utils._placement.routing import route_of, shares_a_gpu
from ..module_utils._placement.shape import QUEUED
from ..module_utils._placement.work import CPU, GPU, Route, Work

Result = Mapping[str, Any]

# A lost race means that somebody else has won, and other hosts may be free, so it is no reason to give up at once.
RACES_LOST = 10
_SHORTEST_PAUSE = 2.0
# The pause is this part of the time so far. Each round is an include inside the last, so there must be few.
_GROWTH = 0.2


def terms(work: Work, others: Mapping[str, int], cpus: int, gpus: int) -> Result:
    """What to ask of one host. A job that is exclusive by default has its GPUs; one that says so has the host."""
    route, shape = route_of(work) or Route(CPU), work.shape
    counts = {} if shape.exclusive or shares_a_gpu(route, shape) else {"gpus": gpus if route.lane == GPU else 0}
    exclusive = route.lane == GPU if shape.exclusive is None else shape.exclusive
    return {"exclusive": exclusive, "resources": {**others, "cpus": cpus, **counts}}


def as_candidate(survey: Result) -> Result:
    if "candidate" in survey:
        candidate: Result = survey["candidate"]
        return candidate
    return {"verdict": "unreachable" if survey.get("unreachable") else "in error", "msg": _line(survey)}


def may_admit(survey: Result) -> bool:
    """Now, or after some waiting."""
    candidate = as_candidate(survey)
    return bool(candidate["verdict"] == UNOCCUPIED or candidate.get("waiting_may_help", True))


def settled(placement: Result, leases: Mapping[str, Result]) -> dict[str, Any]:
    """The placement with what was really granted; or queued, unless all of its hosts have granted."""
    # One that was never asked has no verdict, and is not to blame.
    refusals = [(name, each) for name, each in leases.items() if not each.get("admitted")]
    if refusals:
        name, result = min(refusals, key=lambda each: bool(each[1].get("skipped")))
        return {**placement, "state": QUEUED, "hosts": [], "reason": f"{name} did not grant its lease: {_line(result)}"}
    hosts = []
    for rank, share in enumerate(placement["hosts"]):
        lease = leases[share["name"]]
        gpu_ids = list(lease["granted"]["gpu_ids"] or ())
        granted = {"memory": lease["granted"].get("memory", 0), "gpus": len(gpu_ids), "gpu_ids": gpu_ids}
        hosts.append({**share, **granted, "rank": rank, "cuda_visible_devices": lease["cuda_visible_devices"]})
    return {**placement, "hosts": hosts}


def is_broken(lease: Result) -> bool:
    """It neither answered with a verdict nor dropped out, as when the disk is full. Asking again would not help."""
    return not (lease.get("verdict") or lease.get("unreachable") or lease.get("skipped"))


def pause_after(waited: float) -> float:
    return max(_SHORTEST_PAUSE, _GROWTH * waited)


def _line(result: Result) -> str:
    return " ".join(str(result.get("msg", "no result")).split())[:300]
