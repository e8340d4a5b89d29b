"""Why a step of a vacate ends before its work is done."""

from __future__ import annotations

from .._core.errors import Refused
from .._core.spelling import either
from .._workloads.units import UnitName

# Seconds after which the host carries on by itself. Where a unit failed, trying again at once would wear it out.
RETRY_SOON, RETRY_LATE = 2.0, 30.0


class Busy(Refused):
    """A vacate cannot begin yet. It waits for a process or a unit unasked, but for a lease or a vacate only if told."""

    def __init__(self, msg: str, waits_for: str, waits_unasked: bool = False) -> None:
        super().__init__(msg)
        self.waits_for = waits_for  # It names the obstacle, and stays the same while only figures change.
        self.waits_unasked = waits_unasked


class OnRecord(Refused):
    """The problem is saved on the record, and was logged then."""


class Unfinished(OnRecord):
    """The units are not up and ready. The logs of the culprits may say why."""

    def __init__(
        self, problem: str, obstacle: tuple[str, ...], retry_in: float, culprits: tuple[UnitName, ...] = ()
    ) -> None:
        super().__init__(problem)
        self.obstacle, self.retry_in, self.culprits = obstacle, retry_in, culprits


class Blocked(Unfinished):
    """Nothing was started, because something is in the way."""


class Pending(Refused):
    """What is being waited for has time left, but this call has not."""


class Overtaken(Exception):
    """Another process has taken the record over, so this one must change nothing more."""


def forcing() -> str:
    """Name the way past a blocked restore."""
    return either("force", "gpufleet restore --force")
