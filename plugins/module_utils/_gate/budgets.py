"""How much of each resource a host has to give, and how much of that one holder may have."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._options.settings import Settings
from .._state.ledger import Lease
from .demand import Demand
from .reading import Reading

NO_BUDGET, MAX_SHARE = "no_budget", "max_share"
_MEMORIES = ("memory", "gpu_memory")


class Limit(NamedTuple):
    reason: str
    kind: str
    asked: int
    size: int
    leases: tuple[Lease, ...]  # Those that count against it.

    @property
    def room(self) -> int:
        return max(0, self.size - held(self.leases, self.kind))


def held(leases: Iterable[Lease], kind: str) -> int:
    return sum(lease.amounts.get(kind, 0) for lease in leases)


def budgets_of(reading: Reading, settings: Settings) -> dict[str, int]:
    """Work out the host's budget of each kind. A kind that is neither set nor read is left out."""
    read = {
        "memory": reading.memory.total if reading.memory else None,
        "gpu_memory": sum(gpu.memory_total or 0 for gpu in reading.gpus or ()) or None,
        "cpus": reading.cpus,
        "gpus": None if reading.gpus is None else len(reading.gpus),
    }
    return {**{kind: size for kind, size in read.items() if size is not None}, **settings.policy.budgets}


def limits(demand: Demand, settings: Settings) -> list[Limit]:
    policy, request = settings.policy, demand.request
    budgets = budgets_of(demand.reading, settings)
    shares = policy.treaties[request.treaty].max_share if request.treaty else policy.max_share
    result = []
    for kind, asked in demand.amounts.items():
        if kind not in budgets and kind in (*_MEMORIES, "cpus", "gpus") and demand.reading.failures:
            continue  # The verdict is not_read, and that may pass.
        leases = tuple(lease for lease in demand.reading.ledger.leases if kind in lease.amounts)
        budget = budgets.get(kind, 0)
        if kind == "gpus" and demand.reading.gpus is not None and asked > demand.choice:
            budget = min(budget, demand.choice)
        # Memory itself is judged by what is available, which says more than its total.
        if kind not in _MEMORIES or kind in policy.budgets:
            result.append(Limit(NO_BUDGET, kind, asked, budget, leases))
        own = tuple(lease for lease in leases if lease.holder == request.holder and not lease.exclusive)
        # A gate books nothing, so it is held to a share only once its caller has taken part of one.
        if kind in shares and not request.exclusive and (request.booking or own):
            result.append(Limit(MAX_SHARE, kind, asked, budget * round(shares[kind] * 10**6) // 10**6, own))
    return result
