"""Getting memory back from the page cache and from the NVIDIA driver's pool."""

from __future__ import annotations

from .._options.settings import Settings
from .._os.machine import ALL_CACHES, SHRINKERS, Machine
from .reading import Reading

_PAUSE = 5.0  # Emptying the pool also drops the kernel's cached file names, so it is not done at every reading.
_TO_SHOW = 0.2


class Reclaimer:
    """Reclaims memory from the kernel and the driver. What fails in here becomes a warning."""

    def __init__(self, machine: Machine, settings: Settings, warnings: list[str]) -> None:
        self._machine, self._warnings = machine, warnings
        self._may_empty = settings.reclaim_pool
        self._not_before = 0.0

    @property
    def keeps_pool(self) -> bool:
        return not self._may_empty or self._machine.uid() != 0

    def empty_pool(self, reading: Reading) -> bool:
        """Empty the driver's pool. Tells whether it did, and so whether the host is worth reading again."""
        pools = reading.memory is not None and reading.memory.driver_pools
        if not pools or self.keeps_pool or self._machine.uptime() < self._not_before:
            return False
        self._may_empty = self._drop(SHRINKERS, "The NVIDIA driver's pool could not be emptied")
        self._not_before = self._machine.uptime() + _PAUSE
        return self._may_empty

    def drop_caches(self) -> None:
        self._machine.sync()
        self._drop(ALL_CACHES, "The page cache could not be dropped")

    def _drop(self, which: int, trouble: str) -> bool:
        try:
            self._machine.drop_caches(which)
        except OSError as error:
            self._warnings.append(f"{trouble}: {error.strerror}.")
            return False
        self._machine.sleep(_TO_SHOW)
        return True
