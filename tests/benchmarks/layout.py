"""The layout filter on unequal hosts, for a job that takes a tenth of them."""

import random
import time
from statistics import median

from ansible_collections.gpufleet.admission.plugins.filter.layout import layout


def seconds(count):
    draw = random.Random(0).randint
    hosts = [
        {"name": f"n{n}", "cpus": 64, "cpus_used": draw(0, 64), "gpus": 8, "gpus_used": draw(0, 8), "memory": 1 << 39}
        for n in range(count)
    ]
    start = time.perf_counter()
    assert layout(hosts, {"ntasks": 5 * count, "gpus": count * 3 // 4, "mem": "1GiB"})["state"] == "placed"
    return time.perf_counter() - start


def measure(_folder):
    rounds = [(seconds(1000), seconds(10000)) for _round in range(15)]
    yield "a layout on 1,000 hosts, in milliseconds", 1000 * median(small for small, _large in rounds), 50
    yield "a layout on 10,000 hosts / on 1,000", median(large / small for small, large in rounds), 15
