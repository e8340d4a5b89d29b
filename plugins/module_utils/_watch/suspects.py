"""The pieces of work as the choice sees them."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .._state.ledger import Ledger
from .choice import JOB, NOBODY, PROTECTED, STRANGER, Suspect
from .trends import UNEXPLAINED, Sample, Trend, Trends
from .work import BODY, Work


def size_of(work: Work, trend: Trend) -> int:
    return work.use.private + work.use.shared + work.use.gpu + trend.blamed


def suspects_of(
    works: Mapping[str, Work],
    roles: Mapping[str, str],
    trends: Trends,
    sample: Sample,
    ledger: Ledger,
    tolerated: Collection[int],
    abort_below: int,
) -> list[Suspect]:
    """Describe each piece of work, and the fall that none of them explains. `roles` outranks a work's own role."""

    def suspect(key: str, role: str) -> Suspect:
        trend = trends.get(key, Trend())
        swapped_out = max(0, min(trend.taken, sample.swapped - trend.swapped_before))
        # One odd reading must not end a job, unless it is of more than is left.
        is_certain = trend.is_certain and (key != UNEXPLAINED or trend.streak > 1 or trend.growth > sample.available)
        return Suspect(key, role, 0, trend.taken, trend.streak > 0, is_certain, swapped_out)

    found = [suspect(UNEXPLAINED, roles[UNEXPLAINED])]
    for key, work in works.items():
        one = suspect(key, roles.get(key, STRANGER if work.role == BODY else work.role))
        one = one._replace(size=size_of(work, trends.get(key, Trend())), on_gpu=bool(work.on_gpu - {*tolerated}))
        if one.role == JOB:
            own = ledger.job(work.job or "")
            need, floor = (own[1].amounts.get("memory", 0), own[1].floor) if own else (0, abort_below)
            one = one._replace(need=need, abort_below=floor)
        found.append(one)
    return found


def with_only_jobs(suspects: Collection[Suspect]) -> list[Suspect]:
    """Put all but the jobs out of reach, for a watcher that may end nothing else."""
    return [each if each.role in (JOB, NOBODY) else each._replace(role=PROTECTED) for each in suspects]
