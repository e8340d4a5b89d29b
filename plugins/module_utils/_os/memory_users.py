"""Who and what holds the host's memory. It looks at every process and into every tmpfs, so a gate does without."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import re
from collections.abc import Iterator

from .._core.figures import NOTABLE, Group, MemoryUsers
from .._core.quantities import KIB
from .lineage import all_pids
from .proc import mount_path
from .processes import Describer, parse_cgroup
from .system import System, quoted

_FILES_KEPT, _FILES_SEEN = 8, 20_000


def read_memory_users(system: System, timeout: float) -> MemoryUsers | None:
    """Read who holds the host's memory, or return None if that could not be read in time."""
    answer = system.side_by_side({"the holders": lambda: _read(system)}, timeout)["the holders"]
    return answer if isinstance(answer, MemoryUsers) else None


def _read(system: System) -> MemoryUsers:
    largest = heapq.nlargest(_FILES_KEPT, _tmpfs_files(system), key=lambda file: file[1])
    return MemoryUsers(tuple(_groups(system)), tuple((quoted(path), size) for path, size in largest if size >= NOTABLE))


def _groups(system: System) -> Iterator[Group]:
    members: dict[str | None, list[tuple[int, int, int]]] = {}
    for pid in all_pids(system):
        sizes = dict(re.findall(r"(?m)^Rss(Anon|Shmem):\s+([0-9]+) kB$", system.read_optional(f"/proc/{pid}/status")))
        if len(sizes) == 2:  # A kernel thread has none.
            cgroup = parse_cgroup(system.read_optional(f"/proc/{pid}/cgroup"))
            members.setdefault(cgroup, []).append((pid, int(sizes["Anon"]) * KIB, int(sizes["Shmem"]) * KIB))
    describer = Describer(system)
    for processes in members.values():
        # Shared memory is counted once, since all of them may have the same mapped.
        memory = sum(own for _pid, own, _shared in processes) + max(shared for _pid, _own, shared in processes)
        largest = max(processes, key=lambda each: each[1] + each[2])[0]
        yield Group(describer.describe(largest), len(processes), memory)


def _tmpfs_files(system: System) -> Iterator[tuple[str, int]]:
    mounts = dict(re.findall(r"(?m)^\S+ (\S+) (\S+) ", system.read_optional("/proc/self/mounts")))
    for folder in (path for path, kind in mounts.items() if kind in ("tmpfs", "ramfs")):
        with contextlib.suppress(OSError):
            yield from itertools.islice(system.files_below(mount_path(folder)), _FILES_SEEN)
