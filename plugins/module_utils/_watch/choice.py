"""Whom the watcher ends. It goes by who causes the fall, and not by who is large or who once grew.

The memory of work is its anonymous, shared, swapped and GPU memory, and never file cache. One large allocation is
growth too. What work took before others took more than is left does not count, so a database that grew before the model
loaded is no victim. Under `last_resort`, a culprit that has taken less than an eighth of that level lives until half of
it is gone.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._core.figures import NOTABLE

STRANGER = "stranger"  # It was never admitted.
JOB = "job"
LEFTOVER = "leftover"  # A task of a body whose vacate was cut short.
SERVING = "serving"
PROTECTED = "protected"
NOBODY = "nobody"  # It stands for a fall that no work causes.

# Why it is ended.
OUTGREW_ITS_NEED, TOOK_TOO_MUCH, MAKES_WAY, AT_THE_LAST_RESORT = "outgrew", "took_too_much", "makes_way", "last_resort"

_A_TRIFLE = 8  # To take less than this part of `last_resort` makes nobody a victim, until half of it is gone.


class Levels(NamedTuple):
    abort_below: int
    last_resort: int


class Suspect(NamedTuple):
    key: str
    role: str
    size: int = 0
    taken: int = 0  # In the present fall.
    is_culprit: bool = False  # It grows now, and explains a large share of the fall.
    is_certain: bool = False  # It is a culprit beyond doubt.
    swapped_out: int = 0  # What has gone to swap to make room for it.
    on_gpu: bool = False
    need: int = 0  # These two are a job's.
    abort_below: int = 0

    @property
    def has_outgrown_its_need(self) -> bool:
        return self.need > 0 and self.size > self.need + NOTABLE  # Its supervisor is among its size.


class Choice(NamedTuple):
    victim: Suspect
    why: str
    culprit: Suspect


def choose(suspects: Sequence[Suspect], available: int, levels: Levels) -> Choice | None:
    fall = _Fall(suspects, available, levels)
    in_order = itertools.chain(fall.runaways(), fall.out_of_place(), fall.jobs_that_make_way(), fall.for_the_spared())
    return next(in_order, None) if fall.certain else None


def next_line(suspects: Sequence[Suspect], available: int, levels: Levels) -> int:
    """Find how much will be available when the next choice may fall due."""
    lines = [*levels, *(each.abort_below for each in suspects if each.role == JOB)]
    if available < max(lines):
        culprits = [each for each in suspects if each.is_culprit]
        if available < levels.last_resort or not all(each.is_certain for each in culprits):
            return available
        lines += [available // 2, *((available + each.taken) // 2 for each in culprits if each.role == STRANGER)]
    return max(line for line in lines if line <= available)


class _Fall:
    """The rules. Each gives those whom it would end now, in order."""

    def __init__(self, suspects: Sequence[Suspect], available: int, levels: Levels) -> None:
        self._suspects, self._available, self._levels = suspects, available, levels
        self._culprits = sorted((each for each in suspects if each.is_culprit), key=lambda each: -each.taken)
        self.certain = [each for each in self._culprits if each.is_certain]
        self._strangers = [each for each in self.certain if each.role in (STRANGER, LEFTOVER)]
        self._jobs = _largest_first(
            each for each in suspects if each.role == JOB and self._left(each) < each.abort_below
        )

    def runaways(self) -> Iterator[Choice]:
        for each in self.certain:
            if each in self._jobs and each.has_outgrown_its_need:
                yield Choice(each, OUTGREW_ITS_NEED, each)
        for each in self._strangers:
            if self._left(each) < self._levels.abort_below and (each.taken > self._left(each) or each.role == LEFTOVER):
                yield Choice(each, TOOK_TOO_MUCH, each)
        for each in (*self._strangers, *(each for each in self.certain if each.role == JOB)):
            if self._is_last_resort(each):
                yield Choice(each, AT_THE_LAST_RESORT, each)

    def out_of_place(self) -> Iterator[Choice]:
        """What rests on memory that it has no right to. Not for a stranger's sake, who would take that too."""
        if not self._strangers:
            culprit, is_low = self.certain[0], self._available < self._levels.abort_below
            yield from (Choice(job, OUTGREW_ITS_NEED, culprit) for job in self._jobs if job.has_outgrown_its_need)
            leftovers = (each for each in self._suspects if each.role == LEFTOVER and each.size >= NOTABLE and is_low)
            yield from (Choice(each, MAKES_WAY, culprit) for each in _largest_first(leftovers))

    def jobs_that_make_way(self) -> Iterator[Choice]:
        """A job within its need is spared for as long as another culprit explains the fall."""
        if all(each in self._jobs or each.role == NOBODY for each in self._culprits):
            growing = [each for each in self.certain if each in self._jobs]
            yield from (Choice(job, MAKES_WAY, job if growing else self.certain[0]) for job in growing or self._jobs)

    def for_the_spared(self) -> Iterator[Choice]:
        """The last resort, where the culprit serves or may not be ended."""
        for culprit in filter(self._is_last_resort, self.certain):
            if culprit.role == SERVING:
                unlisted = (each for each in self._suspects if each.on_gpu and each.role in (STRANGER, LEFTOVER, JOB))
                yield from (Choice(each, MAKES_WAY, culprit) for each in _largest_first(unlisted))
                yield Choice(culprit, AT_THE_LAST_RESORT, culprit)
            elif culprit.role == PROTECTED:
                yield from (Choice(job, MAKES_WAY, culprit) for job in self._jobs)

    def _left(self, suspect: Suspect) -> int:
        # Cold pages go to swap whenever a large model loads, and that does no harm.
        return self._available - (0 if suspect.role == SERVING else suspect.swapped_out)

    def _is_last_resort(self, culprit: Suspect) -> bool:
        level = self._levels.last_resort
        return self._left(culprit) < (level // 2 if _A_TRIFLE * culprit.taken < level else level)


def _largest_first(suspects: Iterable[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda each: -each.size)
