"""Check the place role's variables, find its body, and say whether this host is a candidate."""

from __future__ import annotations

import time

from ..module_utils._core.coerce import stripped
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import parse_duration, parse_ratio
from ..module_utils._leases.options import parse_booking
from ..module_utils._options.request import Request
from ..module_utils._placement.routing import makes_offer, rejection
from ..module_utils._placement.shape import SHAPE_KEYS, parse_shape
from ..module_utils._placement.work import CLOUD, GPU, parse_offers, parse_work
from ._action import Result
from ._cloud import parse_endpoints
from ._placing import lane_route, release_options, survey_options, usual_terms
from ._plan import PlanAction

_LEASE = "name label holder subject need_memory need_gpu_memory gpu_ids resources priority treaty max_concurrent ttl"
_DEFAULTS = ("max_concurrent", "gpu_ids", "resources")  # The lease would take these too, if the role left them unsaid.
_OWN, _FOR_SLURM = ("class", "wait", "on_refusal", "engine"), ("partition", "account", "submit_host")


def plan_placement(action: PlanAction) -> Result:
    action.check_not_inside("__lease_lease", "The place role cannot run in the body of a lease or a placement.")
    action.check_lockstep("one host release its lease under the work of the others")
    action.check_not_delegated("host")
    if set(action.task_vars["ansible_play_hosts"]) - set(action.task_vars["ansible_play_batch"]):
        raise OptionError("serial", "would place the job once in each batch; leave it out")
    with action.role_variables("gpufleet", ["classes", "offers", "energy_cost", *_DEFAULTS]) as own:
        offers, cost = parse_offers("offers", own.get("offers")), own.get("energy_cost")
        offer = {"offers": list(offers), "energy_cost": None if cost is None else parse_ratio("energy_cost", cost)}
        parse_work({"classes": own.get("classes")})
        usual = usual_terms(own)
    entry = action.entry()
    with action.role_variables("place", [*SHAPE_KEYS, *_LEASE.split(), *_OWN, *_FOR_SLURM]) as given:
        lease = {"name": f"place-{entry[:8]}", "gpu_ids": "all", **usual}
        lease.update({name: given[name] for name in _LEASE.split() if name in given}, entry=entry)
        asked = _normalised(lease, given.get("mem"))
        request = {name: given[name] for name in (*SHAPE_KEYS, "class") if name in given}
        request.update(classes=own.get("classes"), mem=asked.need_memory)
        wants_gpu = bool(asked.need_gpu_memory or asked.gpu_ids)
        work = parse_work(request := {**request, "lane": GPU if wants_gpu else None})
        if asked.gpu_ids and work.shape.exclusive:
            raise OptionError("gpu_ids", "cannot go with place_exclusive, which takes whole hosts")
        wait = parse_duration("wait", given.get("wait", 0)) * (not action.task.check_mode)
        slurm = _for_slurm(given, asked)
        body = action.body("place", required=False)
    route = lane_route(work)
    if route.lane != GPU:
        lease["need_gpu_memory"] = 0
    elif "gpu_ids" not in given and not work.shape.exclusive:
        lease["gpu_ids"] = own.get("gpu_ids", "all")
    endpoints = []
    if route.lane == CLOUD:
        with action.role_variables("gpufleet", ["cloud_endpoints"]) as cloud:
            endpoints = parse_endpoints(cloud.get("cloud_endpoints"))
    return {
        **body,
        "request": request,
        "offer": offer,
        "candidate": not rejection(work) and makes_offer(offers, route),
        "lease": lease,
        "secret": any("?" in url for url, _probe in endpoints),
        "survey": survey_options(work, lease),
        "release": release_options(lease),
        "report": given.get("on_refusal") == "report",
        "round": {"start": time.monotonic(), "wait": wait, "lost": 0, "broken": {}, "refused": {}},
        # Neither the cloud nor a job that no fleet could run takes a host.
        "by_slurm": bool(slurm) and route.lane != CLOUD and not rejection(work),
        "slurm": slurm,
    }


def _for_slurm(given: Result, asked: Request) -> Result:
    """Parse Slurm's variables, if it is the engine. The choices are checked too, for a role that is not validated."""
    for name, choices in (("engine", ("builtin", "slurm")), ("on_refusal", ("fail", "report"))):
        if given.get(name, choices[0]) not in choices:
            raise OptionError(name, f"{given[name]!r} is not one of {', '.join(choices)}")
    if given.get("engine") != "slurm":
        return {}
    if asked.gpu_ids:
        raise OptionError("gpu_ids", "cannot go with place_engine: slurm, where Slurm picks the GPUs")
    if nested := [name for name in _FOR_SLURM if isinstance(given.get(name), (list, dict))]:
        raise OptionError(nested[0], "must be one name, and not a list or a mapping")
    words = {name: stripped(given.get(name)) for name in _FOR_SLURM}
    stated = [name for name in ("max_concurrent", "resources") if name in given]
    return {**words, "submit_host": words["submit_host"] or "localhost", "stated": stated}


def _normalised(lease: Result, mem: object) -> Request:
    """Normalise the lease's options, so that each need is in one place."""
    asked, size = parse_booking({**lease, "holder": "anyone"}), parse_shape({"mem": mem}).mem
    for kind, instead in (("cpus", "place_ntasks and place_cpus_per_task"), ("gpus", "place_gpus")):
        if kind in asked.resources:
            raise OptionError("resources", f"{kind} are laid out; ask with {instead}")
    if mem is not None and asked.need_memory not in (0, size):
        raise OptionError("mem", "differs from place_need_memory; give one of them")
    asked = asked._replace(need_memory=asked.need_memory if mem is None else size)
    needs = {"need_memory": asked.need_memory, "need_gpu_memory": asked.need_gpu_memory}
    lease.update({name: need for name, need in needs.items() if need}, resources=dict(asked.resources))
    return asked
