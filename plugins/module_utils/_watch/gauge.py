"""How much memory is left, and how fast that falls. This is all that the watcher reads while the host rests."""

from __future__ import annotations

import re

from .._core.errors import ReadError
from .._core.quantities import GIB, KIB
from .._os.machine import Machine

FASTEST = 16 * GIB  # A second. More than that is one large allocation, and no rate.
_FIGURES = re.compile(r"MemAvailable: *([0-9]+) kB\n(?:.*?SwapTotal: *([0-9]+) kB\nSwapFree: *([0-9]+) kB)?", re.DOTALL)
_WINDOW = 0.02


class Gauge:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._meminfo = machine, machine.keep_open("/proc/meminfo")
        self.available = self.swapped = 0
        self.at = self.rate = 0.0
        self._marks = [(0.0, 0), (0.0, 0)]  # Two earlier readings, of which the first is a whole window old.
        self.read()

    @property
    def room(self) -> int:
        return self.available - self.swapped

    def read(self) -> None:
        found = _FIGURES.search(self._meminfo())
        if found is None:
            raise ReadError("/proc/meminfo has no usable MemAvailable", permanent=True)
        self.available, self.swapped = int(found[1]) * KIB, (int(found[2] or 0) - int(found[3] or 0)) * KIB
        self.at = self._machine.uptime()
        if self.at - self._marks[1][0] >= _WINDOW:
            since = self._marks[1]
            self._marks = [since, (self.at, self.room)]
        then, room = self._marks[0]
        self.rate = min(FASTEST, max(0, room - self.room) / (self.at - then)) if then else 0
