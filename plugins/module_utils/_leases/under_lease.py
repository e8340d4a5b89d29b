"""A job's part of a lease that is already held. It books nothing more."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Refused
from .._gate.admission import judge
from .._gate.budgets import NO_BUDGET
from .._gate.occupants import is_taken, judged_gpus
from .._gate.reading import Reading
from .._gate.verdict import QUEUED, Verdict
from .._options.request import Request
from .._options.resources import NOTHING, shown
from .._options.settings import Settings
from .._state.ledger import Job, Lease


def admit_under_lease(reading: Reading, settings: Settings, request: Request, job: Job) -> tuple[Verdict, Lease | None]:
    """The verdict and, if that admits, the lease with the job entered."""
    # The lease's own work may be on the GPUs and in the load. But a model may have come up since the grant.
    beside = request._replace(exclusive=False, resources=NOTHING, holder="", need_gpu_memory=0, booking=None)
    lease = reading.ledger.find(request.lease)
    need = request.need_memory + request.need_gpu_memory * _in_host(lease.gpus if lease else (), reading)
    headroom = max(job.floor, settings.headroom_of(reading.memory.total if reading.memory else 0))
    gpus = reading.gpus and tuple(gpu._replace(compute_mode=None) for gpu in reading.gpus)  # `_part` judges that.
    limits = settings._replace(max_load=0, headroom=headroom)
    verdict = judge(reading._replace(gpus=gpus), limits, beside._replace(need_memory=need))
    if not reading.ledger.boot:
        return verdict, None
    if lease is None or lease.expires <= reading.uptime:
        raise Refused(f"There is no lease {request.lease} to run under. It may have ended.")
    if not verdict.admitted:
        return verdict, None
    alone, ever = _part(lease._replace(jobs=()), reading._replace(gpu_processes=()), request, job)
    part, now = (None, ever) if alone is None else _part(lease, reading, request, job)
    if part:
        verdict = verdict._replace(msg=f"It runs under the lease {lease.name}.")
        return verdict, lease._replace(jobs=(*lease.jobs, part))
    msg = f"{now}. " + ("Wait for its other jobs, or lease more." if alone else "Lease more.")
    refused = verdict._replace(verdict=QUEUED, admitted=False, msg=msg, warnings=())
    return refused._replace(reasons=(QUEUED,), reason=NO_BUDGET, waiting_may_help=bool(alone)), None


def _in_host(indexes: Sequence[int] | None, reading: Reading) -> int:
    """How many of these GPUs take their memory out of the host's."""
    return sum(gpu.uses_host_memory for gpu in reading.gpus or () if gpu.index in (indexes or ()))


def _part(lease: Lease, reading: Reading, request: Request, job: Job) -> tuple[Job | None, str]:
    """Give the job its part of the lease, or else say what the lease lacks."""
    gpus, count = lease.gpus, request.gpu_count
    if gpus is not None:
        named = [gpu.index for gpu in judged_gpus(reading, request) if gpu.usable and not is_taken(gpu, reading)]
        if request.gpu_ids and (lacking := [index for index in named if index not in gpus]):
            return None, f"The job asks for GPU {lacking[0]}, which the lease {lease.name} does not have"
        taken = {index for other in lease.jobs if "gpus" in other.amounts for index in other.gpus or ()}
        gpus = tuple(index for index in gpus if index in named and not (count and index in taken))[:count]
    unified = len(gpus or ()) if lease.unified else 0
    asked = {**request.resources, "memory": request.need_memory + request.need_gpu_memory * _in_host(gpus, reading)}
    left = {
        kind: lease.amounts.get(kind, 0) - sum(other.amounts.get(kind, 0) for other in lease.jobs) for kind in asked
    }
    left["gpus"] = len(gpus or ())
    if not unified:
        held = [
            sum(other.need_gpu_memory for other in lease.jobs if index in (other.gpus or ())) for index in gpus or ()
        ]
        left["gpu_memory"] = lease.need_gpu_memory - max(held) if held else 0
    for kind, amount in {**asked, "gpu_memory": 0 if unified else request.need_gpu_memory}.items():
        if amount > left.get(kind, 0):
            figures = shown(kind, amount), shown(kind, left[kind])
            return None, f"The job's need of {kind} is {figures[0]}, and the lease {lease.name} has {figures[1]} left"
    amounts = {kind: amount for kind, amount in asked.items() if amount}
    return job._replace(amounts=amounts, gpus=gpus, need_gpu_memory=request.need_gpu_memory), ""
