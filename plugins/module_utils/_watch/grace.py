"""The time that a model gets after others have made way for it, since the driver may return their memory late."""

from __future__ import annotations

from .._core.figures import NOTABLE
from .gauge import Gauge

_TO_RETURN = 60.0  # The driver can take this long to give back what a dead process held.


class Grace:
    """It ends as soon as the memory is back, since it halves what stands between a runaway and an empty host."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._until, self._awaited, self._lowest = gauge, 0.0, 0, 0

    @property
    def lasts(self) -> bool:
        return self._gauge.at < self._until

    def begin(self, freed: int) -> None:
        """Wait for this much. Half of it is proof enough, since the model goes on taking."""
        if freed >= NOTABLE:
            self._awaited = max(freed // 2, self._awaited if self.lasts else 0)
            self._until, self._lowest = self._gauge.at + _TO_RETURN, self._gauge.room

    def heed_the_gauge(self) -> None:
        self._lowest = min(self._lowest, self._gauge.room)
        if self._gauge.room >= self._lowest + self._awaited:
            self._until = 0.0
