"""One round of a placement through Slurm, apart from Ansible: what to ask for, and what follows from the gates."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..module_utils._placement.routing import shares_a_gpu
from ..module_utils._placement.shape import PLACED, QUEUED, REJECTED, SHAPE_KEYS, Share
from ..module_utils._placement.work import GPU, Work
from ._placing import Result, lane_route, lease_options, one_line, settled

_HOSTS_NAMED = 3


def shape_for_slurm(request: Result, work: Work, play_hosts: Collection[str]) -> dict[str, Any]:
    """Make the shape to ask Slurm for.

    Slurm cannot share a GPU, so a job that would is given one. The play's excluded hosts are no candidates.
    """
    shape = {key: request[key] for key in SHAPE_KEYS if key in request}
    if lane_route(work).lane == GPU and not (work.shape.gpus or work.shape.gpus_per_node):
        shape["gpus_per_node"] = 1
    return {**shape, "exclude": [name for name in work.shape.exclude if name not in play_hosts]}


def lease_in_allocation(work: Work, lease: Result, share: Share, job: str | None, gpu_ids: Sequence[int]) -> Result:
    is_part = lane_route(work).lane == GPU and not work.shape.exclusive
    ids = gpu_ids[:1] if shares_a_gpu(lane_route(work), work.shape) else gpu_ids
    return {**lease_options(work, lease, share, {"gpu_ids": ids if is_part else ()}, is_alone=True), "slurm_job": job}


def after_gates(choice: Result, leases: Mapping[str, Result], last: Result, now: float) -> dict[str, Any]:
    """Conclude a round as `after_round` does.

    `refused` has the hosts to leave out: why, and whether waiting may bring each back.
    """
    placement, earlier = dict(choice["placement"]), last["refused"]
    refused = {share["name"]: why for share in placement["hosts"] if (why := _refusal(choice, share, leases))}
    if placement["state"] == PLACED and not refused:
        return {"placement": settled(placement, leases), "to_give_back": [], "again": False, "round": last}
    everyone = {**earlier, **refused}
    if refused or (earlier and placement["state"] == REJECTED):
        # Slurm has only rejected what was left of the pool.
        placement.update(state=QUEUED, hosts=[], reason="Too few hosts are usable.")
    lines = [each["line"] for each in everyone.values()]
    more = [f"And {len(lines) - _HOSTS_NAMED} more."] if lines[_HOSTS_NAMED:] else []
    placement["reason"] = " ".join([placement["reason"], *lines[:_HOSTS_NAMED], *more])
    lasting = {name: each for name, each in everyone.items() if not each["waiting_may_help"]}
    may_help = choice["waiting_may_help"] or len(lasting) < len(everyone)
    return {
        "placement": placement,
        "to_give_back": [name for name, each in leases.items() if each.get("admitted") or each.get("unreachable")],
        "again": bool(refused) or (may_help and now < last["start"] + last["wait"]),
        "at_once": bool(refused),
        "round": {**last, "refused": everyone if refused else lasting},
    }


def _refusal(choice: Result, share: Result, leases: Mapping[str, Result]) -> dict[str, Any] | None:
    """Say why this host will not do, if so. A whole host's lease asks for no GPU, so those granted are counted."""
    name, lease = share["name"], leases[share["name"]]
    if not lease.get("admitted"):
        verdict = lease.get("verdict") or ("unreachable" if lease.get("unreachable") else "in error")
        line = f"{name} is {verdict}: {one_line(lease).rstrip('.')}."
        return {"line": line, "waiting_may_help": bool(lease.get("waiting_may_help") or lease.get("unreachable"))}
    if choice["placement"]["lane"] == GPU and len(lease["granted"]["gpu_ids"] or ()) < share["gpus"]:
        return {"line": f"{name} has fewer usable GPUs than Slurm counts.", "waiting_may_help": False}
    return None
