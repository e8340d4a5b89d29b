"""As much of a request as there is room for."""

from __future__ import annotations

from .._core.quantities import MIB
from .._gate.budgets import limits
from .._gate.demand import Demand, demand_of, ranked
from .._gate.memory import pools
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings


def shrunk(reading: Reading, settings: Settings, request: Request) -> Request | None:
    """Shrink the request to what there is room for, or return None unless there is some of every kind.

    Whether the rest of the host admits it is for the caller to judge.
    """
    demand = demand_of(reading, settings, request)
    resources = {kind: _room(demand, settings, kind, amount) for kind, amount in request.resources.items()}
    if request.gpu_count:
        # A GPU that is only short of memory will do, since that need shrinks too.
        choice = ranked(demand.reading, settings, request._replace(need_gpu_memory=0), demand.own)
        resources["gpus"] = min(resources["gpus"], sum(not any(hindrances) for hindrances, _gpu in choice))
    if any(amount and not resources[kind] for kind, amount in request.resources.items()):
        return None
    less = request._replace(resources=resources)
    need_memory, need_gpu_memory = _needs(demand_of(reading, settings, less), settings)
    if (request.need_memory and not need_memory) or (request.need_gpu_memory and not need_gpu_memory):
        return None
    less = less._replace(need_memory=need_memory, need_gpu_memory=need_gpu_memory)
    return None if less == request else less


def _room(demand: Demand, settings: Settings, kind: str, wanted: int) -> int:
    return min([wanted, *(limit.room for limit in limits(demand, settings) if limit.kind == kind)])


def _needs(demand: Demand, settings: Settings) -> tuple[int, int]:
    request, memories = demand.request, pools(demand.reading, settings, demand.request)
    on_host, discrete = demand.amounts.get("memory", 0), sum(not gpu.unified for gpu in demand.gpus)
    room = _room(demand, settings, "memory", min([on_host, *(pool.room for pool in memories if not pool.gpu)]))
    need_memory, need_gpu_memory = request.need_memory, request.need_gpu_memory
    if room < on_host:
        # On unified memory the two needs are one pool, and shrink in proportion.
        need_memory = _whole(need_memory * room // on_host)
        if any(gpu.uses_host_memory for gpu in demand.gpus):
            need_gpu_memory = _whole(need_gpu_memory * room // on_host)
    if discrete and need_gpu_memory:
        budget = _room(demand, settings, "gpu_memory", need_gpu_memory * discrete) // discrete
        on_each = min([budget, *(pool.room for pool in memories if pool.gpu)])
        need_gpu_memory = need_gpu_memory if on_each >= need_gpu_memory else _whole(on_each)
    return need_memory, need_gpu_memory


def _whole(size: int) -> int:
    return max(0, size) // MIB * MIB
