"""The processes in a cgroup, and the memory that they hold."""

from __future__ import annotations

import errno
import re
from collections.abc import Sequence

from .._core.errors import ReadError
from .._core.quantities import KIB
from .processes import host_memory
from .system import System

_CGROUP_ROOTS = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")


def read_cgroup(system: System, cgroup: str) -> list[int]:
    """The processes in a cgroup and below it."""
    root = cgroup_root(system)
    if root is None:
        raise ReadError("no cgroup tree is mounted at /sys/fs/cgroup", permanent=True)
    return _pids_below(system, root + cgroup)


def cgroup_root(system: System) -> str | None:
    return next((root for root in _CGROUP_ROOTS if system.exists(f"{root}/cgroup.procs")), None)


def services_after(system: System, prefix: str) -> list[str]:
    """What follows the prefix, in the name of each system service that begins with it and has a cgroup."""
    root = cgroup_root(system)
    names = system.list_dir(f"{root}/system.slice") if root and system.exists(f"{root}/system.slice") else []
    return [name.removeprefix(prefix).removesuffix(".service") for name in names if name.startswith(prefix)]


def _pids_below(system: System, folder: str) -> list[int]:
    try:
        names = system.list_dir(folder)
        pids = [int(word) for word in system.read(f"{folder}/cgroup.procs").split()]
    except OSError as error:
        # A cgroup can only be removed when empty, and a threaded one's processes are listed by its parent.
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENOTDIR, errno.EOPNOTSUPP):
            return []
        raise ReadError(f"{folder} could not be read: {error.strerror}") from None
    return pids + [pid for name in names for pid in _pids_below(system, f"{folder}/{name}")]


def memory_of(system: System, cgroup: str, pids: Sequence[int]) -> int:
    """Read its anonymous memory, and never too much of it, since what counts as taken no longer counts as promised.

    Forks share pages, so their resident sizes cannot be added up.
    """
    counted = pids and re.search(
        r"(?m)^anon ([0-9]+)$", system.read_optional(f"{cgroup_root(system)}{cgroup}/memory.stat")
    )
    if counted:
        return int(counted[1])
    # Without a memory controller. Only root can read the shares of other users' processes.
    rollups = (system.read_optional(f"/proc/{pid}/smaps_rollup") for pid in (pids if pids[1:] else ()))
    shares = sum(int(size) for text in rollups for size in re.findall(r"(?m)^Pss_Anon: +([0-9]+) kB$", text))
    return max([shares * KIB, *(host_memory(system, pid) or 0 for pid in pids)])
