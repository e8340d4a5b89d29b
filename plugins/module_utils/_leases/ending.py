"""The ways in which a lease ends. None of them needs a reading of the host."""

from __future__ import annotations

from .._core.errors import Refused
from .._state.ledger import CANCELLED, Lease, Ledger, Waiter, WaiterKey

PREEMPTED, RESTORE, STOPPED = "preempted", "restore", "stopped"
_YEAR = 365 * 86400


def release(ledger: Ledger, now: float, name: str, holder: str, entry: str | None) -> Ledger:
    """Release a lease, and take a waiter of that name out of the queue.

    A lease with running jobs lasts until they end.
    """

    def ours(each: Lease | Waiter) -> bool:
        return (each.name, each.holder) == (name, holder) and entry in (None, each.entry)

    lease = ledger.find(name)
    if lease and lease.holder != holder and entry is None:
        raise Refused(f"The lease {name} is held by {lease.holder}. To release it all the same, pass that as holder.")
    ledger = ledger._replace(waiters=tuple(each for each in ledger.waiters if not ours(each)))
    return ledger.holding(lease._replace(expires=0), now) if lease and ours(lease) else ledger


def cancel_waiter(ledger: Ledger, now: float, key: WaiterKey, who: str) -> Ledger:
    """Take a request out of the queue, and keep that until it asks again. Its process may be stopped for long."""
    cancelled = Waiter(*key, 0, None, now, now + _YEAR, CANCELLED, cancelled_by=who)
    waiters = tuple(each for each in ledger.waiters if each.key != key)
    return ledger._replace(waiters=waiters, cancelled=(*ledger.cancelled, cancelled))


def forget_cancel(ledger: Ledger, key: WaiterKey) -> Ledger:
    return ledger._replace(cancelled=tuple(each for each in ledger.cancelled if each.key != key))


def end_job(ledger: Ledger, now: float, job_id: str) -> Ledger:
    found = ledger.job(job_id)
    if found is None:
        return ledger
    lease, job = found
    return ledger.holding(lease._replace(jobs=tuple(each for each in lease.jobs if each is not job)), now)


def cancel_job(ledger: Ledger, now: float, job_id: str, who: str) -> Ledger:
    """Mark it for stopping. Its lease, and any other job under that, go on."""
    found = ledger.job(job_id)
    if found is None or found[1].ending:
        return ledger
    lease, job = found
    marked = job._replace(ending=STOPPED, why=f"The job was cancelled by {who}.")
    return ledger.holding(lease._replace(jobs=tuple(marked if each is job else each for each in lease.jobs)), now)


def end_leases_of_vacate(ledger: Ledger, now: float, token: str) -> Ledger:
    """End the leases that were granted inside a vacate, and mark their jobs for stopping."""
    for lease in ledger.leases:
        if lease.token == token:
            why = "The job was stopped because the vacate around it ended."
            ledger = ledger.holding(ending(lease, RESTORE, why), now)
    return ledger._replace(waiters=tuple(each for each in ledger.waiters if each.token != token))


def ending(lease: Lease, cause: str, why: str) -> Lease:
    jobs = tuple(job if job.ending else job._replace(ending=cause, why=why) for job in lease.jobs)
    return lease._replace(expires=0, jobs=jobs)
