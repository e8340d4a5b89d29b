"""A process's name, start, parent and descendants."""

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
    fields = _stat(system, pid)
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else None


def started_at(system: System, pid: int) -> float | None:
    """The uptime at which it began."""
    ticks = start_time(system, pid)
    return int(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def cpu_seconds(system: System, pid: int) -> float:
    """Give the processor time that it has used, or 0 for a process that has gone."""
    return sum(map(int, _stat(system, pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def parent_of(system: System, pid: int) -> int:
    """Give 0 for a process that has gone."""
    return int("".join(_stat(system, pid)[1:2]) or 0)


def session_of(system: System, pid: int) -> int:
    """Give the PID of the process that began its session, or 0 for one that has gone."""
    return int("".join(_stat(system, pid)[3:4]) or 0)


def has_terminal(system: System, pid: int) -> bool:
    return _stat(system, pid)[4:5] not in ([], ["0"])


def name_of(system: System, pid: int) -> str:
    """Give the kernel's name for it, which is cut at 15 characters."""
    return system.read_optional(f"/proc/{pid}/comm").strip()


def words_of(system: System, pid: int) -> list[str]:
    """Give its command line. That can hold secrets, and the read blocks while the process is stuck in a driver."""
    return system.read_optional(f"/proc/{pid}/cmdline").removesuffix("\0").split("\0")


def all_pids(system: System) -> list[int]:
    return [int(name) for name in system.list_dir("/proc") if name.isdecimal()]


def _stat(system: System, pid: int) -> list[str]:
    return system.read_optional(f"/proc/{pid}/stat").rpartition(")")[2].split()
