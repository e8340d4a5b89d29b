"""The places of the queue's jobs in the ledger, where they stand in one line with the requests of plays."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..._leases.arbiter import WAITER_LAPSES
from ..._state.ledger import NOBODY, Ledger, Waiter, WaiterKey, WaitNote
from .requests import QueuedJob


class Wait(NamedTuple):
    """Why a job waits, and whom it holds up meanwhile."""

    msg: str
    blocks: str | None = None  # None leaves that as it is.


def with_places(
    ledger: Ledger, now: float, jobs: Iterable[QueuedJob], waits: Mapping[str, Wait], lasting: float = WAITER_LAPSES
) -> Ledger:
    """Give each job its place, with its news. A place is renewed only once a third of its time has passed."""
    places = {waiter.key: waiter for waiter in ledger.waiters}
    for job in jobs:
        if any(each.id == job.id for lease in ledger.leases for each in lease.jobs):
            continue
        place = places.get(job.key) or Waiter(*job.key, job.priority, None, job.since, 0, NOBODY)
        if not now + lasting * 2 / 3 < place.expires <= now + lasting:
            place = place._replace(expires=now + lasting)
        if wait := waits.get(job.id):
            place = place._replace(blocks=wait.blocks or place.blocks, note=WaitNote(wait.msg, True, job.label))
        places[job.key] = place
    return ledger._replace(waiters=tuple(places.values()))


def without_places(ledger: Ledger, keys: Collection[WaiterKey]) -> Ledger:
    return ledger._replace(waiters=tuple(waiter for waiter in ledger.waiters if waiter.key not in keys))


def place_of(ledger: Ledger, key: WaiterKey) -> Waiter | None:
    return next((waiter for waiter in ledger.waiters if waiter.key == key), None)
