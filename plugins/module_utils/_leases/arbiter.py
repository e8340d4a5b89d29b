"""The answer to a request for a lease, and the ledger that follows from it."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._core.errors import Refused
from .._core.quantities import span
from .._gate.admission import judge, judge_ownership
from .._gate.budgets import MAX_SHARE
from .._gate.demand import demand_of, own_lease
from .._gate.queue import in_order, own_waiter
from .._gate.reading import Reading
from .._gate.verdict import NOT_READ, UNOCCUPIED, Verdict
from .._options.request import Booking, Request
from .._options.resources import shown
from .._options.settings import Settings
from .._state.ledger import EVERYONE, ITS_HOLDER, NOBODY, Job, Lease, Ledger, Waiter, WaitNote
from .ending import PREEMPTED, ending
from .partial import shrunk
from .preemption import choose_victims

START_WITHIN = 60.0
WAITER_LAPSES = 45.0
MEMORY_RETURNS_WITHIN = 120.0


class Decision(NamedTuple):
    verdict: Verdict
    ledger: Ledger
    lease: Lease | None = None
    renewed: bool = False
    victims: tuple[Lease, ...] = ()  # Whose jobs must now be stopped.
    reclaiming: bool = False  # Memory is on its way back from victims, so this is not the last word.


def renew(reading: Reading, settings: Settings, request: Request, booking: Booking) -> Decision | None:
    """The answer to a request that repeats an earlier one. Of the reading it needs the ledger alone."""
    lease, ownership = own_lease(reading, request), judge_ownership(settings, request)
    if lease is None or not ownership.admitted or not (booking.bare or lease.asked == _terms(request)):
        return None
    lease = lease._replace(expires=reading.uptime + booking.ttl, label=booking.label or lease.label)
    verdict = ownership._replace(verdict=UNOCCUPIED, msg=f"Renewed the lease {lease.name} for {span(booking.ttl)}.")
    return Decision(verdict, reading.ledger.holding(lease, reading.uptime), lease, renewed=True)


def decide(reading: Reading, settings: Settings, request: Request, booking: Booking, waits: bool) -> Decision:
    """Grant in full, or else in part, or else make room, or else refuse. With `waits` a refusal keeps its place."""
    verdict, waiter = judge(reading, settings, request), own_waiter(reading, request)
    if waiter and waiter.blocks == NOBODY and _blocks(verdict) != NOBODY:
        reading = _with_earlier_waiters_first(reading, waiter)
        verdict = judge(reading, settings, request)
    if verdict.admitted:
        return _grant(reading, settings, request, booking, verdict, request)
    reclaiming = waiter is not None and waiter.first_until > reading.uptime
    less = shrunk(reading, settings, request) if booking.partial and not reclaiming else None
    if less and (second := judge(reading, settings, less)).admitted:
        return _grant(reading, settings, less, booking, second, request)
    # Once only: if the memory does not come back, killing more is unlikely to bring it.
    may_preempt = booking.preempt and verdict.waiting_may_help and not (waiter and waiter.first_until)
    victims = choose_victims(reading, settings, request) if may_preempt else ()
    ledger = reading.ledger
    for victim in victims:
        why = (
            f"The job was preempted by the request {booking.name} of {request.holder}, at priority {request.priority}."
        )
        ledger = ledger.holding(ending(victim, PREEMPTED, why), reading.uptime)
        ledger = ledger.counting("preempted", not any(job.ending for job in victim.jobs))
    reclaiming = (reclaiming or bool(victims)) and verdict.waiting_may_help
    if not (reclaiming or (waits and verdict.waiting_may_help)):
        return Decision(verdict, _without(ledger, waiter).counting("denied"))
    now = reading.uptime
    place = (waiter or Waiter(booking.name, request.holder, booking.entry, 0, request.token, now, now))._replace(
        priority=request.priority,
        token=request.token,
        expires=now + WAITER_LAPSES,
        blocks=EVERYONE if reclaiming else _blocks(verdict),
        note=WaitNote(verdict.msg, bool(booking.job), booking.label),
    )
    if victims:
        place = place._replace(first_until=now + MEMORY_RETURNS_WITHIN)
    waiters = tuple(place if each is waiter else each for each in ledger.waiters) + (() if waiter else (place,))
    return Decision(verdict, ledger._replace(waiters=waiters), victims=victims, reclaiming=reclaiming)


def new_job(reading: Reading, booking: Booking) -> Job:
    return Job(booking.job or "", reading.uptime + START_WITHIN, booking.floor)


def _grant(
    reading: Reading, settings: Settings, request: Request, booking: Booking, verdict: Verdict, asked: Request
) -> Decision:
    demand, now = demand_of(reading, settings, request), reading.uptime
    own, gpus = demand.own, None if reading.gpus is None else tuple(gpu.index for gpu in demand.gpus)
    job = new_job(reading, booking)._replace(amounts=demand.amounts, gpus=gpus, need_gpu_memory=request.need_gpu_memory)
    if own and own.jobs:
        raise Refused(f"The lease {own.name} cannot be changed while a job runs under it.")
    lease = Lease(
        name=booking.name,
        holder=request.holder,
        entry=own.entry if own else booking.entry,
        label=booking.label,
        priority=request.priority,
        treaty=request.treaty,
        token=request.token if reading.vacate else None,
        exclusive=request.exclusive,
        whole_host=demand.whole_host,
        gpus=gpus,
        unified=sum(gpu.unified for gpu in demand.gpus),
        need_memory=request.need_memory,
        need_gpu_memory=request.need_gpu_memory,
        amounts=demand.amounts,
        asked={**_terms(asked), **({"keeps down": True} if booking.keeps_down else {})},
        grant="full" if request is asked else "partial",
        granted_at=reading.read_at,
        since=own.since if own else now,
        expires=now + booking.ttl if booking.ttl else 0,
        jobs=(job,) if booking.job else (),
    )
    ledger = _without(reading.ledger, own_waiter(reading, request)).holding(lease, now).counting(lease.grant)
    return Decision(verdict._replace(msg=_granted(lease, booking, verdict)), ledger, lease)


def _granted(lease: Lease, booking: Booking, verdict: Verdict) -> str:
    parts = [
        *(["the whole host"] if lease.whole_host else []),
        *(f"{kind} {shown(kind, amount)}" for kind, amount in lease.amounts.items() if kind != "gpus"),
        *([f"GPU {lease.visible_devices}"] if "gpus" in lease.amounts else []),
    ]
    how = ("in part " if lease.grant == "partial" else "") + (
        f"for {span(booking.ttl)}" if booking.ttl else "for the job"
    )
    return f"Granted the lease {lease.name} {how}: {', '.join(parts)}. {verdict.msg}"


def _terms(request: Request) -> dict[str, Any]:
    names = ("need_memory", "need_gpu_memory", "exclusive", "priority", "treaty")
    terms = {**{name: getattr(request, name) for name in names}, "gpu_ids": list(request.gpu_ids), **request.resources}
    # A request in another allocation is no renewal. No resource has a space in its name.
    return {**terms, "slurm job": request.slurm_job} if request.slurm_job else terms


def _with_earlier_waiters_first(reading: Reading, waiter: Waiter) -> Reading:
    """Let the earlier waiters hold this one up until they too have looked again.

    The occupant that it waited for has gone.
    """
    line = in_order(reading)
    earlier = [each for each in line[: line.index(waiter)] if each.blocks == NOBODY]
    waiters = tuple(each._replace(blocks=EVERYONE) if each in earlier else each for each in reading.ledger.waiters)
    return reading._replace(ledger=reading.ledger._replace(waiters=waiters))


def _without(ledger: Ledger, waiter: Waiter | None) -> Ledger:
    return ledger._replace(waiters=tuple(each for each in ledger.waiters if each is not waiter))


def _blocks(verdict: Verdict) -> str:
    """Say whom a waiter holds back. That helps only where leases are in its way: an occupant may never go."""
    behind_leases = verdict.reason not in (None, "waiter")
    if verdict.verdict == NOT_READ or (verdict.occupant and not (verdict.occupant.kind == "process" and behind_leases)):
        return NOBODY
    return {MAX_SHARE: ITS_HOLDER, "name_taken": NOBODY}.get(verdict.reason or "", EVERYONE)
