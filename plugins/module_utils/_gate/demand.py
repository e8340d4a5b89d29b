"""What a request would take of a host: which GPUs, and how much of each budget."""

from __future__ import annotations

from typing import NamedTuple

from .._core.figures import Gpu
from .._options.request import Request
from .._options.resources import Amounts
from .._options.settings import Settings
from .._state.ledger import Lease
from .memory import pools
from .occupants import is_leased, is_taken, is_tolerated, judged_gpus, processes_on
from .reading import Reading


class Demand(NamedTuple):
    reading: Reading  # Without the caller's own lease.
    request: Request  # With its GPUs picked.
    own: Lease | None
    whole_host: bool
    gpus: tuple[Gpu, ...]
    choice: int  # How many GPUs there were to pick from.
    amounts: Amounts


def demand_of(reading: Reading, settings: Settings, request: Request) -> Demand:
    own = own_lease(reading, request)
    if own:
        others = tuple(lease for lease in reading.ledger.leases if lease is not own)
        reading = reading._replace(ledger=reading.ledger._replace(leases=others))
        if not request.booking:
            request = _within(own, request)
    whole_host, choice = request.whole_host, len(judged_gpus(reading, request))
    if request.gpu_count:
        picked = ranked(reading, settings, request, own)[: request.gpu_count]
        request = request._replace(gpu_ids=tuple(str(gpu.index) for _hindrances, gpu in picked))
    gpus = _covered(reading, request)
    unified, in_host = sum(gpu.unified for gpu in gpus), sum(gpu.uses_host_memory for gpu in gpus)
    amounts = {
        "memory": request.need_memory + request.need_gpu_memory * in_host,
        "gpu_memory": request.need_gpu_memory * (len(gpus) - unified),
        "gpus": len(gpus) if request.exclusive and not whole_host else 0,
        **request.resources,
    }
    return Demand(reading, request, own, whole_host, gpus, choice, {kind: n for kind, n in amounts.items() if n})


def own_lease(reading: Reading, request: Request) -> Lease | None:
    """The lease that the request is part of, or that it asks for again."""
    booking = request.booking
    if booking is None:
        return reading.ledger.find(request.lease)
    lease = reading.ledger.find(booking.name)
    if lease is None or booking.job or any(job.ending for job in lease.jobs):
        return None
    return lease if lease.holder == request.holder and booking.entry in (None, lease.entry) else None


def ranked(
    reading: Reading, settings: Settings, request: Request, own: Lease | None
) -> list[tuple[tuple[bool, ...], Gpu]]:
    """The GPUs to pick from, the best first, each with what speaks against it. A lease ends; a stray may not."""
    short = {pool.gpu for pool in pools(reading, settings, request) if pool.shortfall}
    small = {gpu for gpu in short if gpu and (gpu.memory_total or 0) < request.need_gpu_memory}
    kept = own.gpus or () if own else ()

    def hindrances(gpu: Gpu) -> tuple[bool, ...]:
        leased = is_leased(gpu, reading)
        busy = is_taken(gpu, reading) or any(not is_tolerated(each, settings) for each in processes_on(reading, [gpu]))
        return not gpu.usable, gpu in small, busy and not leased, leased, gpu in short

    judged = [(hindrances(gpu), gpu) for gpu in judged_gpus(reading, request)]
    return sorted(judged, key=lambda each: (each[0], each[1].index not in kept, each[1].index))


def _within(lease: Lease, request: Request) -> Request:
    """Narrow the request to the lease's part of the host, since a gate inside a lease asks about no more."""
    gpu_ids = request.gpu_ids or (() if lease.whole_host else tuple(map(str, lease.gpus or ())))
    resources = {"gpus": 0, **request.resources} if lease.gpus == () else request.resources
    exclusive = request.exclusive and lease.exclusive
    return request._replace(gpu_ids=gpu_ids, exclusive=exclusive, resources=resources, slurm_job=lease.slurm_job)


def _covered(reading: Reading, request: Request) -> tuple[Gpu, ...]:
    """Pick the GPUs that the request covers.

    Shared work that asks nothing of a GPU gets none, unless the GPU's memory is the host's.
    """
    gpus = judged_gpus(reading, request) if request.gpu_count != 0 else []
    wanted = request.exclusive or request.gpu_ids or request.need_gpu_memory
    # Work that asks for a GPU waits for one that is taken. Any other goes ahead without it.
    free = [gpu for gpu in gpus if gpu.usable and (request.asks_for_a_gpu or not is_taken(gpu, reading))]
    return tuple(gpu for gpu in free if wanted or gpu.unified)
