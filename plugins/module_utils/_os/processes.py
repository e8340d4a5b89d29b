"""Who a process is and what it holds, from /proc. A process can vanish or be hidden at any point."""

from __future__ import annotations

import heapq
import os
import re

from .._core.figures import NOTABLE, GpuUse, Process, total
from .system import System, quoted

_PAGE = os.sysconf("SC_PAGE_SIZE")
_LARGEST = 32


class Describer:
    def __init__(self, system: System) -> None:
        self._system = system
        self._user_names: dict[str, str] = {}

    def describe(self, pid: int, title: str | None = None, gpus: tuple[GpuUse, ...] = ()) -> Process:
        status = self._system.read_optional(f"/proc/{pid}/status")
        cgroup = parse_cgroup(self._system.read_optional(f"/proc/{pid}/cgroup"))
        uid = re.search(r"^Uid:\s+([0-9]+)", status, re.MULTILINE)
        # Not cmdline: reading it blocks for as long as the process is stuck in the driver.
        kernel_name = "".join(re.findall(r"^Name:\t(.+)", status))
        return Process(
            pid=pid,
            name=program_name(title or kernel_name, kernel_name),
            user=self._user_name(uid[1]) if uid else None,
            unit=unit_of(cgroup or ""),
            container=container_of(cgroup or ""),
            cgroup=cgroup,
            host_memory=host_memory(self._system, pid),
            gpu_memory=total(use.memory for use in gpus) if gpus else None,
            gpus=gpus,
        )

    def _user_name(self, uid: str) -> str:
        if uid not in self._user_names:
            account = self._system.account(uid)
            self._user_names[uid] = account.name if account else uid
        return self._user_names[uid]


def program_name(title: str, kernel_name: str = "") -> str | None:
    """The program's base name, from a title that may go on with arguments.

    A space ends the program's path, unless the kernel's name for the process, which is cut at 15
    characters, shows where it really ends.
    """
    rest = r"\S*" if len(kernel_name) == 15 else ""
    confirmed = kernel_name and re.match(rf"/(?:(?:(?! -)[^\n])*?/)?({re.escape(kernel_name)}{rest})(?: |$)", title)
    path = confirmed[1] if confirmed else re.split(r"[\s\0]|:-", title.strip(), maxsplit=1)[0].rstrip(",:")
    return quoted(path.rpartition("/")[2].partition("=")[0]) or None


def parse_cgroup(text: str) -> str | None:
    """The path that systemd gave the process: in its named hierarchy under cgroup v1, else in the unified one."""
    paths = dict(re.findall(r"^[0-9]+:(name=systemd|):(/.*)$", text, re.MULTILINE))
    named, unified = paths.get("name=systemd"), paths.get("")
    return named if named and unified in (None, "/") else unified


def unit_of(cgroup: str) -> str | None:
    """The outermost unit, as those below it are delegated; but a user's manager gives way to the user's unit."""
    units = [part for part in cgroup.split("/") if part.endswith((".service", ".scope"))]
    if len(units) > 1 and units[0].startswith("user@"):
        return units[1]
    return units[0] if units else None


def container_of(cgroup: str) -> str | None:
    """The short id. Docker, Podman, containerd and CRI-O all put the full one in the path."""
    match = re.search(r"[/:-]([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?(?:/|$)", cgroup)
    return match[1] if match else None


def host_memory(system: System, pid: int) -> int | None:
    """Resident memory without file pages, which MemAvailable already counts as reclaimable."""
    fields = system.read_optional(f"/proc/{pid}/statm").split()[1:3]
    if len(fields) != 2 or not all(field.isdecimal() for field in fields):
        return None
    return max(0, int(fields[0]) - int(fields[1])) * _PAGE


def read_largest(system: System) -> tuple[Process, ...]:
    pids = (int(name) for name in system.list_dir("/proc") if name.isdecimal())
    largest = heapq.nlargest(_LARGEST, ((host_memory(system, pid) or 0, pid) for pid in pids))
    describer = Describer(system)
    return tuple(describer.describe(pid) for size, pid in largest if size >= NOTABLE)
