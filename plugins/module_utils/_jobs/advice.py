"""Whether a job's declared need was a good bet."""

from __future__ import annotations

from typing import NamedTuple

from .._core.quantities import GIB, gib
from .job import Ending

_LONG_ENOUGH = 1.0  # A shorter job may have had its peak between two samples.


class Advice(NamedTuple):
    suggested: int
    warning: str


def advise(
    option: str, declared: int, peak: int | None, ending: Ending, saw_all: bool, floor: int | None = None
) -> Advice | None:
    """Advise on a declared need that was too low or far too high.

    Only a job that ran to its end, and all of whose memory was seen, shows that a need was too high.

    `floor` is what the host keeps free, where the need is of the host's memory.
    """
    if not declared or peak is None:
        return None
    suggested = max(1, -(-peak * 6 // (5 * GIB))) * GIB  # A fifth more, in whole GiB.
    if peak > declared:
        finding, least = "too low", "at least " if ending.cause else ""
    elif declared > max(2 * peak, suggested) and saw_all and ending.rc == 0 and (ending.runtime or 0) >= _LONG_ENOUGH:
        finding, least = "more than twice too high", ""
    else:
        return None
    text = f"The declared need of {gib(declared)} was {finding}: the job peaked at {gib(peak)}."
    room = None if floor is None or ending.lowest_available is None else peak + ending.lowest_available - floor
    if room is not None and suggested > max(room, declared):
        fits = "" if ending.cause or room // GIB * GIB < peak else f"declare {room // GIB}GiB as {option}, "
        remedy = f"{fits}make the job smaller, or use a host with room for {least}{suggested // GIB}GiB"
        return Advice(suggested, f"{text} This host had room for only {gib(max(0, room))}, so {remedy}.")
    return Advice(suggested, f"{text} Declare {least}{suggested // GIB}GiB as {option}.")
