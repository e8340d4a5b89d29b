"""Freeze first, then ask. No cgroup is charged for GPU memory, and the driver may be slower than the fall."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .._core.quantities import MIB
from .._os.machine import Machine
from .freezer import Freezer
from .gauge import Gauge

LONGEST_FREEZE = 1.5  # For anything that is not about to be ended.
_TICK = 0.002
_TO_STOP = 0.01  # What is in the kernel as it is frozen finishes that first.
_CLEAR_FALL, _SHORTEST_TEST, _LONGEST_TEST = 64 * MIB, 0.03, 0.3
SLOWEST_TO_TEST = 60 * MIB  # A second. A slower fall cannot be told from noise in the time that a freeze may take.


class Brake:
    """Stops a fall by freezing, and finds its cause by thawing."""

    def __init__(self, machine: Machine, gauge: Gauge, freezer: Freezer, on_tick: Callable[[], None]) -> None:
        self._machine, self._gauge, self._freezer, self._on_tick = machine, gauge, freezer, on_tick

    def stop(self, suspects: Collection[str], serving: Collection[str], rate: float) -> bool:
        """Freeze these cgroups, and the serving ones only if the fall goes on. Tells whether it came to them."""
        self._freezer.freeze(suspects)
        goes_on = not suspects or self._falls(rate, _TO_STOP)
        if goes_on:
            self._freezer.freeze(serving)
        return goes_on

    def is_still(self, rate: float) -> bool:
        return not self._falls(rate, _TO_STOP)

    def find_cause(self, candidates: Sequence[Collection[str]], rate: float) -> int | None:
        """Thaw each in turn, and return the place of the one with which the fall resumes. That is frozen again."""
        for place, cgroups in enumerate(candidates):
            if not all(each in self._freezer.frozen for each in cgroups):
                continue  # Its time is up.
            self._freezer.thaw(cgroups)
            if self._falls(rate, 0):
                self._freezer.freeze(cgroups)
                if not self._falls(rate, _TO_STOP):  # Or another, which was thawed before it, is only slow to begin.
                    return place
                return None
        return None

    def _falls(self, rate: float, after: float) -> bool:
        """Tell whether memory falls at anything like this rate."""
        seconds = max(_SHORTEST_TEST, min(_LONGEST_TEST, _CLEAR_FALL / max(rate, 1)))
        self._machine.sleep(after)
        self._gauge.read()
        limit, end = (
            self._gauge.room - min(_CLEAR_FALL, max(rate, SLOWEST_TO_TEST) * seconds) / 3,
            self._gauge.at + seconds,
        )
        while self._gauge.at < end and self._gauge.room > limit:
            self._machine.sleep(_TICK)
            self._gauge.read()
            self._on_tick()
        return self._gauge.room <= limit
