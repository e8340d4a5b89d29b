"""Whether leases, budgets or earlier waiters keep a request back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._core.spelling import option
from .._options.request import Request
from .._options.resources import shown
from .._options.settings import Settings
from .._state.ledger import EVERYONE, ITS_HOLDER, Lease, Waiter
from .budgets import NO_BUDGET, Limit, held, limits
from .demand import Demand
from .messages import way_past_job
from .occupants import is_mps_server
from .reading import Reading
from .verdict import Tenant

AGEING = 60.0  # Waiting this many seconds is worth one step of priority.
_WAIT = "Wait, or use another host."


class Queued(NamedTuple):
    reason: str
    msg: str
    holders: tuple[Tenant, ...] = ()
    permanent: bool = False
    position: int | None = None


def find_queued(demand: Demand, settings: Settings) -> Queued | None:
    """The first reason, where one that waiting cannot mend comes before all others."""
    ahead = [] if demand.own else waiters_ahead(demand.reading, demand.request)
    found = [
        *_by_leases(demand, settings),
        *(_spent(each) for each in limits(demand, settings) if each.asked > each.room),
    ]
    if ahead:
        found.append(Queued("waiter", f"{behind(ahead[0].name, ahead[0].holder, len(ahead) - 1)} {_WAIT}"))
    if not found:
        return None
    first = min(found, key=lambda each: not each.permanent)
    return first if first.permanent else first._replace(position=len(ahead) + 1)


def own_waiter(reading: Reading, request: Request) -> Waiter | None:
    key = request.booking and (request.booking.name, request.holder, request.booking.entry)
    return next((each for each in reading.ledger.waiters if each.key == key), None)


def in_order(reading: Reading) -> list[Waiter]:
    return sorted(reading.ledger.waiters, key=lambda waiter: _rank(waiter, reading.uptime))


def waiters_ahead(reading: Reading, request: Request) -> list[Waiter]:
    """List the waiters ahead of this request.

    Nobody overtakes, so a large request cannot starve. Only a preemptor passes those that it could preempt.
    """
    now, own = reading.uptime, own_waiter(reading, request)
    me = (own or Waiter("", "", None, 0, None, now, now))._replace(priority=request.priority)
    line = sorted((me if each is own else each for each in reading.ledger.waiters), key=lambda each: _rank(each, now))
    before = line[: line.index(me)] if own else [each for each in line if _rank(each, now) <= _rank(me, now)]
    preempts = request.booking and request.booking.preempt
    return [
        waiter
        for waiter in before
        if (waiter.blocks == EVERYONE or (waiter.blocks == ITS_HOLDER and waiter.holder == request.holder))
        and (reading.vacate is None or waiter.token == request.token)
        and not (preempts and waiter.priority < request.priority and waiter.first_until <= now)
    ]


def _rank(waiter: Waiter, now: float) -> tuple[bool, float]:
    # All waiters age at one rate, so their order does not depend on the time.
    return waiter.first_until <= now, waiter.since - waiter.priority * AGEING


def _by_leases(demand: Demand, settings: Settings) -> Iterator[Queued]:
    reading, request = demand.reading, demand.request
    leases = reading.ledger.leases
    namesake = reading.ledger.find(request.booking.name) if request.booking else None
    if namesake:
        text = f"The name {namesake.name} is taken by another lease of {namesake.holder}. Wait, or use another name."
        yield Queued("name_taken", text, _tenants([namesake]))
    overlapping = [lease for lease in leases if _overlaps(demand, lease)]
    if overlapping:
        why = "which is exclusive" if overlapping[0].exclusive else "and this request cannot share"
        text = f"Queued behind {_named(overlapping)}, {why}. {_next_step(overlapping)}"
        yield Queued("exclusive", text, _tenants(overlapping))
    limit = settings.policy.max_concurrent
    if limit is None:
        limit = int(reading.may_be_unified)
    if limit and len(leases) >= limit and not demand.own:
        text = f"Queued behind {_named(leases)}, since {option('max_concurrent')} is {limit}. {_next_step(leases)}"
        yield Queued("max_concurrent", text, _tenants(leases))


def behind(name: str, holder: str, more: int = 0) -> str:
    return f"Queued behind the request {name} of {holder}{f' and {more} more' if more else ''}."


def _overlaps(demand: Demand, lease: Lease) -> bool:
    if not (demand.request.exclusive or lease.exclusive or demand.request.gpu_count):
        single = [gpu.index for gpu in demand.gpus if gpu.compute_mode == "exclusive_process"]
        shared_out = any(is_mps_server(process) for process in demand.reading.gpu_processes or ())
        return demand.request.asks_for_a_gpu and not shared_out and any(index in single for index in lease.gpus or ())
    if demand.whole_host or lease.whole_host or lease.gpus is None or demand.reading.gpus is None:
        return True
    return any(gpu.index in lease.gpus for gpu in demand.gpus)


def _spent(limit: Limit) -> Queued:
    asked, size, taken = (shown(limit.kind, n) for n in (limit.asked, limit.size, held(limit.leases, limit.kind)))
    whose, setting = (
        ("this host's budget", "gpufleet_budgets")
        if limit.reason == NO_BUDGET
        else ("one holder's share", "gpufleet_max_share")
    )
    if limit.asked > limit.size:
        remedy = "use another host" if (limit.kind, limit.reason) == ("gpus", NO_BUDGET) else f"raise {setting}"
        text = f"The request for {limit.kind} is {asked}, and {whose} is {size}, so waiting cannot help."
        return Queued(limit.reason, f"{text} Ask for less, or {remedy}.", permanent=True)
    text = (
        f"The request for {limit.kind} is {asked}, and {taken} of {whose} of {size} is held by {_named(limit.leases)}."
    )
    return Queued(limit.reason, f"{text} {_next_step(limit.leases)}", _tenants(limit.leases))


def _named(leases: Sequence[Lease]) -> str:
    more = f" and {len(leases) - 1} more" if leases[1:] else ""
    return leases[0].title + more


def _next_step(leases: Sequence[Lease]) -> str:
    return _WAIT if leases[0].expires or not leases[0].jobs else way_past_job(leases[0].jobs[0].id)


def _tenants(leases: Sequence[Lease]) -> tuple[Tenant, ...]:
    return tuple(Tenant(lease.name, lease.holder, lease.label, lease.priority) for lease in leases)
