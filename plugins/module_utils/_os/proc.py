"""Memory and load, from /proc and /sys."""

from __future__ import annotations

import re

from .._core.errors import ReadError
from .._core.figures import Memory
from .._core.quantities import KIB
from .system import System, quoted

_ACCOUNTED = ("AnonPages", "Shmem", "SUnreclaim", "KernelStack", "PageTables", "Hugetlb")


def read_memory(system: System) -> Memory:
    return parse_memory(
        system.read_needed("/proc/meminfo"),
        system.read_optional("/proc/driver/nvidia/params"),
        system.read_optional("/proc/spl/kstat/zfs/arcstats"),
    )


def read_available(system: System) -> int:
    return parse_figure(system.read_needed("/proc/meminfo"), "MemAvailable")


def parse_memory(meminfo: str, driver_params: str = "", arcstats: str = "") -> Memory:
    pools = re.search(r"^EnableSystemMemoryPools: *0*[1-9]", driver_params, re.MULTILINE)
    size, available, free = (parse_figure(meminfo, name) for name in ("MemTotal", "MemAvailable", "MemFree"))
    if not size or available > size:
        raise ReadError("/proc/meminfo gives figures that cannot be true")
    used = {name: parse_figure(meminfo, name) for name in _ACCOUNTED if f"\n{name}:" in meminfo}
    accounted = sum(used.values()) if "AnonPages" in used and "Shmem" in used else None
    arc = min(_reclaimable_arc(arcstats), size - available) if arcstats else 0
    return Memory(size, available, free, bool(pools), accounted, used.get("Shmem", 0), arc)


def parse_figure(meminfo: str, name: str) -> int:
    # One pattern, which is compiled once and is only tried where the name is: a job's supervisor polls this.
    _before, *found = f"\n{meminfo}\n".split(f"\n{name}:")
    match = re.match(r" *([0-9]{1,15}) kB\n", found[0]) if len(found) == 1 else None
    if not match:
        raise ReadError(f"/proc/meminfo has no usable {name}", permanent=True)
    return int(match[1]) * KIB


def _reclaimable_arc(arcstats: str) -> int:
    """Work out how much of the ARC can be reclaimed. It shrinks under pressure, but never below c_min."""
    figures = dict(re.findall(r"(?m)^(size|c_min) +[0-9]+ +([0-9]{1,18})$", arcstats))
    return max(0, int(figures["size"]) - int(figures["c_min"])) if len(figures) == 2 else 0


def read_load(system: System) -> tuple[float, int]:
    """The one-minute load, and the CPUs that it is spread over: all that are online, whatever our own affinity."""
    load = parse_load(system.read_needed("/proc/loadavg"))
    return load, parse_cpus(system.read_needed("/sys/devices/system/cpu/online"))


def parse_load(loadavg: str) -> float:
    match = re.match(r"([0-9]{1,9}\.[0-9]+) [0-9.]+ [0-9.]+ ", loadavg)
    if not match:
        raise ReadError(f"/proc/loadavg is not understood: {quoted(loadavg)!r}")
    return float(match[1])


def parse_cpus(online: str) -> int:
    count = 0
    for part in online.strip().split(","):
        match = re.fullmatch(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", part)
        size = int(match[2] or match[1]) - int(match[1]) + 1 if match else 0
        if size < 1:
            raise ReadError(f"the list of online CPUs is not understood: {quoted(online)!r}")
        count += size
    return count


def mount_path(text: str) -> str:
    """Decode a path in a list of mounts, where the kernel writes a space as an octal escape."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), text)
