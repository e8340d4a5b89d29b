"""Freeze first, then ask. No cgroup is charged for GPU memory, and the driver may be slower than the fall."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .._core.quantities import MIB
from .._os.machine import Machine
from .freezer import Freezer
from .gauge import Gauge

_LONGEST_FREEZE = 1.5  # Even for a culprit, since that may turn out to serve. It is frozen again if the fall goes on.
_TICK = 0.002
_TO_SHOW, _TO_HALT = 0.01, 0.2
_CLEAR_FALL, _SHORTEST_TEST, _LONGEST_TEST = 64 * MIB, 0.03, 0.3
_TO_RESUME = 3  # What has been thawed gets this many times as long, since it must first get a processor.
SLOWEST_TO_TEST = 60 * MIB  # A second. A slower fall cannot be told from noise in the time that a freeze may take.


class Brake:
    """Stops a fall by freezing, and finds its cause by thawing."""

    def __init__(self, machine: Machine, gauge: Gauge, on_tick: Callable[[], None]) -> None:
        self._on_tick = on_tick
        self._machine, self._gauge, self._freezer = machine, gauge, Freezer(machine)
        self._time_on = 0.0

    @property
    def is_on(self) -> bool:
        return bool(self._freezer.frozen)

    def time_on(self, until: float) -> float:
        """Give for how long it has been on in all, up to this recent uptime."""
        return self._time_on + until - min((until, *self._freezer.frozen.values()))

    def holds(self, cgroups: Collection[str]) -> bool:
        return all(each in self._freezer.frozen for each in cgroups)

    def stop(self, suspects: Collection[str], serving: Collection[str], rate: float) -> bool:
        """Freeze these cgroups, and the serving ones only if the fall goes on. Tells whether it came to them."""
        self._freezer.freeze(suspects)
        goes_on = not self.is_on or self._falls(rate, _TO_SHOW)
        if goes_on:
            self._freezer.freeze(serving)
        return goes_on

    def freeze(self, cgroups: Collection[str]) -> None:
        self._freezer.freeze(cgroups)

    @property
    def parks_something(self) -> bool:
        return bool(self._freezer.parked)

    def park(self, cgroups: Collection[str]) -> bool:
        """Leave these frozen until `unpark`, and out of any later stop. Tells whether all of them were frozen."""
        if self.holds(cgroups):
            self._freezer.park(cgroups)
        return all(each in self._freezer.parked for each in cgroups)

    def unpark(self) -> None:
        self._freezer.unpark()

    def keep_time(self) -> None:
        """Thaw what has been frozen for as long as it may be."""
        self._freezer.thaw_after(_LONGEST_FREEZE)

    def let_go(self) -> None:
        self._time_on = self.time_on(self._machine.uptime())
        self._freezer.thaw_all()

    def is_still(self, rate: float) -> bool:
        end = self._machine.uptime() + _TO_HALT
        while not self._freezer.have_stopped() and self._machine.uptime() < end:
            self._machine.sleep(_TICK)
        return not self._falls(rate, _TO_SHOW)

    def find_cause(self, candidates: Sequence[Collection[str]], rate: float) -> int | None:
        """Thaw each in turn, and return the place of the one with which the fall resumes. That is frozen again."""
        for place, cgroups in enumerate(candidates):
            if not self.holds(cgroups):
                return None  # The time is up.
            self._freezer.thaw(cgroups)
            if self._falls(rate, 0, _TO_RESUME):
                self._freezer.freeze(cgroups)
                return place if self.is_still(rate) else None  # Or one that was thawed before was slow to resume.
        return None

    def _falls(self, rate: float, after: float, patience: int = 1) -> bool:
        """Tell whether memory falls at anything like this rate."""
        gauge, rate = self._gauge, max(rate, SLOWEST_TO_TEST)
        seconds = max(_SHORTEST_TEST, min(_LONGEST_TEST, _CLEAR_FALL / rate))
        self._machine.sleep(after)
        gauge.read()
        limit, end = (
            gauge.room - min(_CLEAR_FALL, rate * seconds) / 3,
            gauge.at + min(_LONGEST_TEST, patience * seconds),
        )
        while gauge.at < end and gauge.room > limit:
            self._machine.sleep(_TICK)
            gauge.read()
            self._on_tick()
        return gauge.room <= limit
