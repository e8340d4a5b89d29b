"""One round of a placement, apart from Ansible: the leases that a choice needs, and what follows from their results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..module_utils._core.errors import OptionError
from ..module_utils._gate.verdict import UNOCCUPIED
from ..module_utils._options.resources import parse_amounts
from ..module_utils._placement.routing import route_of, shares_a_gpu
from ..module_utils._placement.shape import PLACED, QUEUED, Share
from ..module_utils._placement.work import CLOUD, CPU, GPU, Route, Work

Result = Mapping[str, Any]

# A lost race means that somebody else has won, and other hosts may be free, so it is no reason to give up at once.
RACES_LOST = 10
_UNTIL_ALL_HAVE_GRANTED = "5m"
_SHORTEST_PAUSE = 2.0
# The pause is this part of the time so far. Each round is an include inside the last, so there must be few.
_GROWTH = 0.2


def lane_route(work: Work) -> Route:
    """Give the job's route. An unknown class is rejected later, and until then counts as work for a CPU."""
    return route_of(work) or Route(CPU)


def plan_and_round(variables: Result, is_a_step: bool) -> tuple[Result, Result]:
    """Find the role's plan and its current round. An earlier entry of the role leaves its last round behind."""
    if not is_a_step or "__place_plan" not in variables:
        raise OptionError("step", "is for the role gpufleet.admission.place")
    plan, last = variables["__place_plan"], variables.get("__place_outcome", {})
    return plan, (last if last.get("entry") == plan["lease"]["entry"] else plan)["round"]


def usual_terms(own: Result) -> dict[str, Any]:
    """Read from a host's inventory what its lease has unless the job says otherwise. The layout decides the rest."""
    usual = parse_amounts("resources", own.get("resources"))
    resources = {kind: size for kind, size in usual.items() if kind not in ("cpus", "gpus", "gpu_memory")}
    return {"max_concurrent": own.get("max_concurrent", 0), "resources": resources}


def survey_options(work: Work, lease: Result) -> Result:
    """The least that the job could ask of a host."""
    asking = {name: value for name, value in lease.items() if name not in ("name", "label", "entry", "ttl")}
    return {
        **asking,
        **_terms(work, lease, 1, 1),
        "shares_a_gpu": shares_a_gpu(lane_route(work), work.shape),
    }


def lease_options(work: Work, lease: Result, share: Share, survey: Result, is_alone: bool) -> Result:
    """Make the options of one host's lease.

    Until all of the hosts have granted, a lease is short, so that one that drops out is not held for long.
    """
    return {
        **lease,
        **_terms(work, lease, share.cpus, share.gpus),
        **({} if is_alone else {"ttl": _UNTIL_ALL_HAVE_GRANTED}),
        "gpu_ids": list(survey["gpu_ids"]) or "all",
        "on_refusal": "report",
    }


def extensions(asked: Mapping[str, Result], answers: Mapping[str, Result], whole: Mapping[str, Result]) -> Result:
    """The same leases for their whole time, once every host has granted a short one. `whole` is as the role asks."""
    if len(asked) < 2 or not all(answers[name].get("admitted") for name in asked):
        return {}
    return {name: {**whole[name], **{key: asked[name][key] for key in asked[name] if key != "ttl"}} for name in asked}


def release_options(lease: Result) -> Result:
    return {"state": "absent", **{key: lease[key] for key in ("name", "entry", "holder", "subject") if key in lease}}


def _terms(work: Work, lease: Result, cpus: int, gpus: int) -> Result:
    """What to ask of one host. A job that is exclusive by default has its GPUs; one that says so has the host."""
    route, shape = lane_route(work), work.shape
    counts = {} if shape.exclusive or shares_a_gpu(route, shape) else {"gpus": gpus if route.lane == GPU else 0}
    exclusive = route.lane == GPU if shape.exclusive is None else shape.exclusive
    return {"exclusive": exclusive, "resources": {**lease["resources"], "cpus": cpus, **counts}}


def as_candidate(survey: Result) -> Result:
    if "candidate" in survey:
        candidate: Result = survey["candidate"]
        return candidate
    return {"verdict": "unreachable" if survey.get("unreachable") else "in error", "msg": one_line(survey)}


def may_admit(survey: Result) -> bool:
    """Tell whether the host may admit the job, now or after some waiting."""
    candidate = as_candidate(survey)
    return bool(candidate["verdict"] == UNOCCUPIED or candidate.get("waiting_may_help", True))


def after_round(choice: Result, leases: Mapping[str, Result], last: Result, now: float) -> dict[str, Any]:
    """The placement, what to give back, and whether to try again. `last` is the `round` that the one before left."""
    placement = settled(choice["placement"], leases)
    is_placed = placement["state"] == PLACED
    lost = bool(leases) and not is_placed
    broken = {name: {"msg": each.get("msg")} for name, each in leases.items() if _is_broken(each)}
    state = {**last, "lost": last["lost"] + lost, "broken": {**last["broken"], **broken}}
    at_once = lost and state["lost"] < RACES_LOST
    waits = placement["state"] == QUEUED and now < last["start"] + last["wait"]
    hopeless = placement["lane"] != CLOUD and set(choice["hopeful"]) <= set(state["broken"])
    # One that dropped out may have granted before it did.
    holding = [name for name, each in leases.items() if each.get("admitted") or each.get("unreachable")]
    return {
        "placement": placement,
        "to_give_back": [] if is_placed else holding,
        "again": not hopeless and (at_once or waits),
        "at_once": at_once,
        "round": state,
    }


def settled(placement: Result, leases: Mapping[str, Result]) -> dict[str, Any]:
    """The placement with what was really granted; or queued, unless all of its hosts have granted."""
    # One that was never asked has no verdict, and is not to blame.
    refusals = [(name, each) for name, each in leases.items() if not each.get("admitted")]
    if refusals:
        name, result = min(refusals, key=lambda each: bool(each[1].get("skipped")))
        return {
            **placement,
            "state": QUEUED,
            "hosts": [],
            "reason": f"{name} did not grant its lease: {one_line(result)}",
        }
    hosts = []
    for rank, share in enumerate(placement["hosts"]):
        lease = leases[share["name"]]
        gpu_ids = list(lease["granted"]["gpu_ids"] or ())
        granted = {"memory": lease["granted"].get("memory", 0), "gpus": len(gpu_ids), "gpu_ids": gpu_ids}
        hosts.append({**share, **granted, "rank": rank, "cuda_visible_devices": lease["cuda_visible_devices"]})
    return {**placement, "hosts": hosts}


def _is_broken(lease: Result) -> bool:
    """Tell whether it neither gave a verdict nor dropped out, as with a full disk. Asking again would not help."""
    return not (lease.get("verdict") or lease.get("unreachable") or lease.get("skipped"))


def pause_after(waited: float) -> float:
    return max(_SHORTEST_PAUSE, _GROWTH * waited)


def one_line(result: Result) -> str:
    return " ".join(str(result.get("msg", "no result")).split())[:300]
