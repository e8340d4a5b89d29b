"""The time that a model gets after others have made way for it, since the driver may return their memory late."""

from __future__ import annotations

import contextlib
import json

from .._core.figures import NOTABLE
from .._os.machine import Machine
from .gauge import Gauge
from .notes import OWED_FILE, write_note
from .trends import Sample, Use

_TO_RETURN = 60.0  # The driver can take this long to give back what a dead process held.
_BEYOND_ITS_FIGURE = 1.125  # Work that ends also frees what no figure shows, such as its page tables.


class Grace:
    """It ends as soon as the memory is back, since it halves what stands between a runaway and an empty host.

    The gauge tells that first. The next look then shows whether other work has made the room, as a model does when it
    restarts, and in that case the grace goes on. So it does under the next watcher, if this one dies.
    """

    def __init__(self, machine: Machine, gauge: Gauge) -> None:
        self._machine, self._gauge = machine, gauge
        self._until, self._awaited, self._lowest = 0.0, 0, gauge.room
        self._risen_at: float | None = None
        self._victim: str | None = None  # Until a look has seen it go.
        with contextlib.suppress(TypeError, ValueError):
            self._until, self._awaited = json.loads(machine.read_optional(OWED_FILE))

    @property
    def lasts(self) -> bool:
        return self._gauge.at < self._until and self._risen_at is None

    @property
    def seconds_left(self) -> float:
        return self._until - self._gauge.at

    def begin(self, victim: str, freed: int) -> None:
        """Wait for this much. Half of it is proof enough, since the model goes on taking."""
        if freed >= NOTABLE:
            self._victim = victim
            self._await(self._gauge.at + _TO_RETURN, max(freed // 2, self._awaited if self.lasts else 0))

    def heed_the_gauge(self) -> None:
        if self.lasts:
            self._lowest = min(self._lowest, self._gauge.room)
            if self._gauge.room >= self._lowest + self._awaited:
                self._risen_at = self._gauge.at

    def heed_the_look(self, before: Sample, now: Sample) -> None:
        victim, self._victim = self._victim, None
        if now.at >= self._until:
            return
        pairs = [(use, now.uses.get(key, Use())) for key, use in before.uses.items() if key != victim]
        freed, rise = sum(max(0, _size(old) - _size(new)) for old, new in pairs), now.room - self._lowest
        if freed >= min(NOTABLE, self._awaited) and rise < self._awaited + freed * _BEYOND_ITS_FIGURE:
            late_too = sum(max(0, old.gpu - new.gpu) for old, new in pairs) - max(0, rise)
            self._await(self._until, self._awaited + max(0, late_too))
        elif self._risen_at is not None and now.at >= self._risen_at:
            self._await(0.0, 0)

    def _await(self, until: float, size: int) -> None:
        self._until, self._awaited, self._lowest, self._risen_at = until, size, self._gauge.room, None
        write_note(self._machine, OWED_FILE, [until, size])


def _size(use: Use) -> int:
    return use.private + use.shared + use.gpu
