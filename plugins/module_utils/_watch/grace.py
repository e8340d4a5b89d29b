"""The time that a model gets after others have made way for it, since the driver may return their memory late."""

from __future__ import annotations

from .._core.figures import NOTABLE
from .gauge import Gauge

_TO_RETURN = 60.0  # The driver can take this long to give back what a dead process held.


class Grace:
    """It ends as soon as the memory is back, since it halves what stands between a runaway and an empty host."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._until, self._room_when_back = gauge, 0.0, 0

    @property
    def lasts(self) -> bool:
        return self._gauge.at < self._until

    def begin(self, freed: int) -> None:
        """Wait for this much. Half of it is proof enough, since the model goes on taking."""
        room = self._gauge.room + max(NOTABLE, freed // 2)
        self._room_when_back = max(room, self._room_when_back) if self.lasts else room
        self._until = self._gauge.at + _TO_RETURN

    def heed_the_gauge(self) -> None:
        if self._gauge.room >= self._room_when_back:
            self._until = 0.0
