"""Memory and load, from /proc and /sys."""

from __future__ import annotations

import re

from .._model.errors import ReadError
from .._model.quantities import KIB
from .._model.reading import Memory
from .system import System, quoted


def read_memory(system: System) -> Memory:
    return parse_memory(system.read_needed("/proc/meminfo"), system.read_optional("/proc/driver/nvidia/params"))


def parse_memory(meminfo: str, driver_params: str = "") -> Memory:
    pools = re.search(r"^EnableSystemMemoryPools: *0*[1-9]", driver_params, re.MULTILINE)
    size, available, free = (parse_figure(meminfo, name) for name in ("MemTotal", "MemAvailable", "MemFree"))
    memory = Memory(size, available, free, bool(pools))
    if not memory.total or memory.available > memory.total:
        raise ReadError("/proc/meminfo gives figures that cannot be true")
    return memory


def parse_figure(meminfo: str, name: str) -> int:
    # Not `^`: a pattern that begins with plain text is found many times faster, and a job's watcher polls this.
    found = re.findall(rf"\n{name}: *([0-9]{{1,15}}) kB(?=\n)", f"\n{meminfo}\n")
    if len(found) != 1:
        raise ReadError(f"/proc/meminfo has no usable {name}", lasting=True)
    return int(found[0]) * KIB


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
