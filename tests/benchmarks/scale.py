"""How reading and judging grow with the number of live GPU processes. Linear growth is a ratio of 1 or less."""

import time
import tracemalloc
from statistics import median

from lab import gpu
from support.local import LocalHost

FEW, MANY = 500, 2000


class InOneProcess(LocalHost):
    """Reads without forking, so that tracemalloc sees all of it."""

    def side_by_side(self, jobs, timeout, meanwhile=None):
        return {name: job() for name, job in jobs.items()}


def cost(host, source, count):
    times = []
    for _repeat in range(7):
        start = time.perf_counter()
        verdict = host.verdict(gpu_source=source)
        times.append(time.perf_counter() - start)
        assert len(verdict.others) == count - 1
    unforked = object.__new__(InOneProcess)
    vars(unforked).update(vars(host))
    unforked.verdict(gpu_source=source)
    tracemalloc.start()
    unforked.verdict(gpu_source=source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return median(times) / count, peak / count


def measure(folder):
    gpu.build(folder)
    host = LocalHost(folder, folder / "state")
    host.pynvml()
    costs = {}
    try:
        for count in (FEW, MANY):
            while len(host.processes) < count:
                host.hold("python", 1, refresh=False)
            costs[count] = {source: cost(host, source, count) for source in ("nvidia-smi", "nvml")}
    finally:
        host.close()
    for source in costs[FEW]:
        for what, few, many in zip(("time", "memory"), costs[FEW][source], costs[MANY][source]):
            yield f"{what} per GPU process at {MANY} / at {FEW}, {source}", many / few, 1.3
