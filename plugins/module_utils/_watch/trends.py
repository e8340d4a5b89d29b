"""Who causes the fall: how each piece of work has changed from one look at the host to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._core.quantities import MIB

UNEXPLAINED = ""  # The key of the part of a fall that no work's figures explain.
EMPTY = 16 * MIB  # Under this MemAvailable can fall no further, however much is taken.
_A_LARGE_SHARE = 3  # A culprit has grown by at least this part of what the fastest has.
_A_REST = 60.0  # What nobody was blamed for before so long a pause is not laid on whoever grows after it.


class Use(NamedTuple):
    """The memory of one piece of work."""

    private: int = 0  # Anonymous and swapped.
    shared: int = 0
    gpu: int = 0
    has_run: bool = False  # Since the last look.


class Sample(NamedTuple):
    at: float
    available: int
    uses: Mapping[str, Use]
    swapped: int = 0
    shared: int = 0
    accounted: int = 0  # What the kernel knows to be in use, which a driver's pages are not.
    has_gpu_figures: bool = True

    @property
    def room(self) -> int:
        """What would be available had nothing been swapped out. This falls even while MemAvailable hovers."""
        return self.available - self.swapped


class Trend(NamedTuple):
    growth: int = 0  # Since the last look.
    taken: int = 0  # In the present fall.
    streak: int = 0  # At how many looks in a row it has been a culprit.
    is_certain: bool = False
    room: int = 0  # The host's, when it was last a culprit.
    swapped_before: int = 0  # What the host had in swap when it began to take.
    unexplained: int = 0  # What nobody was blamed for while it ran.
    blamed: int = 0  # What it holds beyond its figures.
    is_guess: bool = False  # Nothing has shown that the last fall was its own.


Trends = Mapping[str, Trend]


def advance(trends: Trends, before: Sample, now: Sample) -> dict[str, Trend]:
    fall, changes = before.room - now.room, _changes(before, now)
    if now.available < EMPTY:
        fall = max(fall, sum(changes.values()))
    freed = -sum(change for change in changes.values() if change < 0)
    # A fork seems to double its parent's memory, so nobody has grown by more than the host has lost.
    growths = {key: min(change, max(0, fall + freed)) for key, change in changes.items()}
    unexplained = fall - sum(growth for growth in growths.values() if growth > 0)
    growths[UNEXPLAINED] = unexplained if unexplained > 0 else min(0, unexplained + freed)
    largest, result = max(growths.values()), {}
    for key in (UNEXPLAINED, *now.uses):
        old, growth = trends.get(key, Trend(room=before.room)), growths[key]
        is_culprit = fall > 0 and _A_LARGE_SHARE * growth >= largest
        # Once others have taken more than is left, what it took before them is no part of the present fall.
        is_outdone = not is_culprit and old.room - now.room > now.available
        has_rested = key == UNEXPLAINED and now.at - before.at > _A_REST
        taken = 0 if is_outdone or has_rested else old.taken
        has_run = key == UNEXPLAINED or now.uses[key].has_run
        result[key] = Trend(
            growth=growth,
            taken=max(0, taken + growth),
            streak=old.streak + 1 if is_culprit else 0,
            # Where much was freed, the growth may only have made up for that, long ago.
            is_certain=is_culprit and (old.streak > 0 or freed <= fall),
            room=now.room if is_culprit or is_outdone else old.room,
            swapped_before=old.swapped_before if taken else before.swapped,
            unexplained=max(0, old.unexplained + growths[UNEXPLAINED] * has_run),
            blamed=old.blamed,
        )
    return result


def blame(trends: Trends, key: str, is_guess: bool = False) -> dict[str, Trend]:
    """Lay the unexplained fall on this work, as far as the work ran during it."""
    own, rest = trends[key], trends[UNEXPLAINED]
    share = min(own.unexplained, rest.taken)
    blamed = rest._replace(
        growth=max(0, own.growth) + rest.growth, taken=own.taken + share, blamed=own.blamed + share, unexplained=0
    )
    blamed = blamed._replace(is_guess=is_guess)
    others = {each: trend._replace(unexplained=0) for each, trend in trends.items()}
    return {**others, key: blamed, UNEXPLAINED: rest._replace(growth=0, taken=0, streak=0, is_certain=False)}


def _changes(before: Sample, now: Sample) -> dict[str, int]:
    has_gpu_figures = before.has_gpu_figures and now.has_gpu_figures
    more_shared = max(0, now.shared - before.shared)  # To map what is there already takes nothing.
    changes = {}
    for key in {*before.uses, *now.uses}:
        old, new = before.uses.get(key, Use()), now.uses.get(key, Use())
        on_gpu = new.gpu - old.gpu if has_gpu_figures else 0
        changes[key] = new.private - old.private + min(new.shared - old.shared, more_shared) + on_gpu
    return changes
