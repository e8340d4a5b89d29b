"""The policy: a reading and a request go in, a verdict comes out. Nothing here touches a host."""

from __future__ import annotations

from typing import NamedTuple

from .._core.errors import Failure
from .._core.figures import total
from .._core.spelling import either, option
from .._options.request import Request
from .._options.settings import ANYONE, Settings
from . import messages
from .demand import demand_of
from .memory import Pool, as_memory_user, holdings, pools
from .occupants import find_occupants, ids_of, judged_gpus, memory_on, processes_on
from .queue import find_queued
from .reading import Reading
from .verdict import (
    MEMORY_SHORT,
    NOT_OWNER,
    NOT_READ,
    OCCUPIED,
    OVERLOADED,
    OWNER,
    QUEUED,
    UNOCCUPIED,
    Occupant,
    Verdict,
)

_USERS_NAMED = 5


class _Refusal(NamedTuple):
    verdict: str
    msg: str
    permanent: bool = False


def judge_ownership(settings: Settings, request: Request) -> Verdict:
    """Judge ownership alone, which says nothing of vacancy."""
    owned_by, subject = settings.owned_by, request.subject
    if owned_by in (ANYONE, subject):
        return Verdict(OWNER, True, messages.owner(owned_by), owned_by=owned_by, subject=subject)
    msg = messages.not_owner(owned_by, subject)
    return Verdict(NOT_OWNER, False, msg, (NOT_OWNER,), owned_by=owned_by, subject=subject)


def judge(reading: Reading, settings: Settings, request: Request) -> Verdict:
    """Judge ownership, and then occupancy."""
    ownership = judge_ownership(settings, request)
    verdict = judge_occupancy(reading, settings, request)
    if ownership.admitted:
        return verdict
    reasons = (NOT_OWNER, *verdict.reasons)
    return verdict._replace(
        verdict=NOT_OWNER,
        admitted=False,
        msg=ownership.msg,
        reasons=reasons,
        waiting_may_help=False,
        warnings=(),
    )


def within_hold(reading: Reading, request: Request) -> Request:
    """Give the request the token of a hold that is open or the caller's own, so that it is part of that hold."""
    record = reading.vacate
    is_within = record and record.admits(request.caller) and not request.token
    return request._replace(token=record.token) if record and is_within else request


def judge_occupancy(reading: Reading, settings: Settings, request: Request) -> Verdict:
    settings.policy.check_treaty(request.treaty)
    request = within_hold(reading, request)
    asked, demand = request, demand_of(reading, settings, request)
    reading, request = demand.reading, demand.request
    occupants = find_occupants(reading, settings, request)
    failures = [*reading.failures, *_gaps(reading, settings, asked, occupants), *_unusable(reading, settings, request)]
    failures += _lost_allocation(reading, request)
    cause = "; ".join(failure.cause for failure in failures) or None
    memories = pools(reading, settings, request)
    short = sorted((pool for pool in memories if pool.shortfall), key=lambda pool: pool.can_ever_fit)
    users = [as_memory_user(*held) for held in holdings(reading, short[0].gpu)[:_USERS_NAMED]] if short else []
    gpus = judged_gpus(reading, request)
    gpu_used = None if reading.gpus is None else total(memory_on(each, gpus) for each in processes_on(reading, gpus))

    refusals = []
    if cause:
        refusals.append(_Refusal(NOT_READ, messages.not_read(cause), any(failure.permanent for failure in failures)))
    if occupants:
        refusals.append(_Refusal(OCCUPIED, messages.occupied(occupants, reading, request)))
    if _is_overloaded(reading, settings):
        refusals.append(_Refusal(OVERLOADED, messages.overloaded(reading, settings)))
    if short:
        refusals.append(
            _Refusal(MEMORY_SHORT, messages.memory_short(short[0], users, reading), not short[0].can_ever_fit)
        )
    queued = find_queued(demand, settings)
    if queued:
        refusals.append(_Refusal(QUEUED, queued.msg, queued.permanent))

    host = memories[0] if reading.memory else None
    shown = short[0] if short else host
    return Verdict(
        verdict=refusals[0].verdict if refusals else UNOCCUPIED,
        admitted=not refusals,
        msg=_main_refusal(refusals).msg if refusals else messages.unoccupied(memories[0], reading, request),
        reasons=tuple(refusal.verdict for refusal in refusals),
        waiting_may_help=bool(refusals) and not any(refusal.permanent for refusal in refusals),
        warnings=() if refusals else _warnings(memories[0], reading, request),
        owned_by=settings.owned_by,
        subject=request.subject,
        cause=cause,
        occupant=occupants[0] if occupants else None,
        others=tuple(occupants[1:]),
        gpu_used=gpu_used,
        load=reading.load,
        cpus=reading.cpus,
        available=shown.available if shown else None,
        need=shown.need if shown else None,
        promised=shown.promised if shown else None,
        headroom=shown.headroom if shown else None,
        short_gpu=shown.gpu.index if shown and shown.gpu else None,
        largest_holders=tuple(users),
        reason=queued.reason if queued else None,
        holders=queued.holders if queued else (),
        position=queued.position if queued else None,
    )


def _main_refusal(refusals: list[_Refusal]) -> _Refusal:
    """Pick the first refusal, unless the host's policy can never grant the request, where "wait" would mislead."""
    first, last = refusals[0], refusals[-1]
    return last if last.verdict == QUEUED and last.permanent and not first.permanent else first


def _gaps(reading: Reading, settings: Settings, request: Request, occupants: list[Occupant]) -> list[Failure]:
    """List what this request needs to know and the reading does not say, though no read may have failed."""
    if not reading.failures:
        parts = {
            "memory": reading.memory is None,
            "the load": settings.max_load > 0 and (reading.load is None or reading.cpus is None),
            "the GPUs": settings.gpu_check != "none" and (reading.gpus is None or reading.gpu_processes is None),
            "Slurm": settings.slurm_node is not None and reading.slurm_jobs is None,
        }
        missing = [Failure(f"there is no reading of {part}") for part, absent in parts.items() if absent]
        if missing:
            return missing
    causes = []
    asking = "gpu_ids" if request.gpu_ids else "need_gpu_memory" if request.need_gpu_memory else None
    if (request.gpu_count or asking) and settings.gpu_check == "none":
        asker = option(asking if asking and not request.gpu_count else "resources")
        causes.append(f"{asker} asks for a GPU, but {option('gpu_check')} is none")
    elif asking and reading.gpus == ():
        causes.append(f"{option(asking)} asks for a GPU, but this host has none")
    elif reading.gpus:
        present = set().union(*map(ids_of, reading.gpus))
        lacking = [each for each in request.gpu_ids if each not in present]
        causes += [f"{option('gpu_ids')} names GPU {each}, which this host lacks" for each in lacking]
    # What the driver shows from there can prove a host occupied, but never vacant.
    if reading.blind_spot and not any(each.kind == "process" or each.gpu_memory for each in occupants):
        causes.append(
            f"the driver hides GPU processes from a reader {reading.blind_spot}; "
            f"read from the host itself, or {either('set', 'pass')} {option('trust_pid_namespace')}"
        )
    return [Failure(cause, permanent=True) for cause in causes]


def _lost_allocation(reading: Reading, request: Request) -> list[Failure]:
    if (
        request.slurm_job
        and not reading.failures
        and request.slurm_job not in (job.id for job in reading.slurm_jobs or ())
    ):
        return [Failure(f"the allocation {request.slurm_job} has ended, or is not on this slurm_node", permanent=True)]
    return []


def _unusable(reading: Reading, settings: Settings, request: Request) -> list[Failure]:
    """The GPUs that the request has named or been left with, and that cannot take it. It is granted no other such."""
    gpus = judged_gpus(reading, request)
    needs_one = request.need_gpu_memory or (settings.gpu_check == "required" and request.gpu_count != 0)
    if request.gpu_ids or (needs_one and not any(gpu.usable for gpu in gpus)):
        return [Failure(messages.unusable(gpu), permanent=True) for gpu in gpus if not gpu.usable]
    return []


def _is_overloaded(reading: Reading, settings: Settings) -> bool:
    if not settings.max_load or reading.load is None or reading.cpus is None:
        return False
    return reading.load >= round(reading.cpus * settings.max_load, 6)  # 3 * 1.1 must not come out above 3.3.


def _warnings(host: Pool, reading: Reading, request: Request) -> tuple[str, ...]:
    gpus = judged_gpus(reading, request) if request.gpu_count != 0 else []
    warnings = [f"The work must do without one GPU: {messages.unusable(gpu)}." for gpu in gpus if not gpu.usable]
    if reading.is_unified and reading.memory and reading.memory.free < host.need:
        warnings.append(messages.page_cache(reading.memory, host.need))
    return tuple(warnings)
