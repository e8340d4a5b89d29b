"""A process's descendants."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from .system import System


def with_descendants(system: System, roots: Iterable[int]) -> set[int]:
    found, waiting = set(), list(roots)
    while waiting:
        found.add(pid := waiting.pop())
        with contextlib.suppress(OSError):
            for thread in system.list_dir(f"/proc/{pid}/task"):
                children = map(int, system.read_optional(f"/proc/{pid}/task/{thread}/children").split())
                waiting += [child for child in children if child not in found]
    return found


def start_time(system: System, pid: int) -> str | None:
    """Read the start time, which tells a process from a later one with the same PID. One that has died has None."""
    fields = system.read_optional(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else None


def started_at(system: System, pid: int) -> float | None:
    """The uptime at which it began."""
    ticks = start_time(system, pid)
    return int(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None
