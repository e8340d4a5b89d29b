"""What a reading says of the driver, the GPUs, the host's memory and the driver's pool."""

from __future__ import annotations

import re
from collections import Counter

from .._core.figures import Gpu
from .._core.quantities import gib
from .._core.spelling import option
from .._gate import messages
from .._gate.admission import judge_occupancy
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings
from .._vacate.memory.footprint import unaccounted
from .findings import OK, PROBLEM, SKIPPED, WARNING, Finding

DRIVER_VERSION = "/proc/driver/nvidia/version"


def of_driver(banner: str) -> Finding:
    """Report the driver's version. `banner` is the text of DRIVER_VERSION, which also names who built it, and where."""
    found = re.match(r"NVRM version: .*? ([0-9]{3,4}(?:\.[0-9]{1,4}){1,2})\s", banner)
    if not found:
        return Finding("driver", SKIPPED, "unknown", f"{DRIVER_VERSION} names no NVIDIA driver.")
    is_open = "Open Kernel Module" in found[0]
    msg = f"NVIDIA {found[1]}, with the {'open' if is_open else 'proprietary'} kernel module."
    return Finding("driver", OK, "loaded", msg, {"version": found[1], "open": is_open})


def of_reading(reading: Reading, settings: Settings) -> Finding:
    """The verdict of a gate that asks for the whole host. A host that is in use is as it should be."""
    verdict = judge_occupancy(reading, settings, Request())
    kinds = Counter(each.kind for each in (verdict.occupant, *verdict.others) if each)
    facts = {
        "verdict": verdict.verdict,
        "cause": verdict.cause,
        "source": reading.gpu_source,
        "workloads": len(reading.units) + len(reading.unread_units),
        "processes": None if reading.gpu_processes is None else len(reading.gpu_processes),
        "unlisted_processes": kinds["process"],
        "leases": len(reading.ledger.leases),
    }
    if verdict.cause:
        return Finding("gate", PROBLEM, "not_read", messages.not_read(verdict.cause), facts)
    return Finding("gate", OK, "read", verdict.msg, facts)


def of_gpus(reading: Reading, settings: Settings) -> list[Finding]:
    if settings.gpu_check == "none":
        return [Finding("gpus", SKIPPED, "unchecked", f"The GPUs are not read, since {option('gpu_check')} is none.")]
    if reading.gpus is None:
        return [Finding("gpus", SKIPPED, "not_read", "The GPUs could not be read.")]
    if not reading.gpus:
        return [Finding("gpus", SKIPPED, "none", "This host has no NVIDIA GPU.")]
    return [_of_gpu(gpu) for gpu in reading.gpus]


def _of_gpu(gpu: Gpu) -> Finding:
    facts = {**gpu._asdict(), "gpu": gpu.index, "model": gpu.name}
    if not gpu.usable:
        return Finding("gpus", PROBLEM, "unusable", f"{messages.unusable(gpu)}.", facts)
    if gpu.memory_total is None:
        memory = "unified memory, so what it holds comes out of the host's"
    else:
        memory = f"{gib(gpu.memory_total)} of its own" + ", which also counts as the host's" * gpu.numa
    return Finding("gpus", OK, "usable", f"GPU {gpu.index}, {gpu.name}, has {memory}.", facts)


def of_memory(reading: Reading, settings: Settings) -> list[Finding]:
    memory = reading.memory
    if memory is None:
        return [Finding("memory", SKIPPED, "not_read", "The host's memory could not be read.")]
    headroom = settings.headroom_of(memory.total)
    msg = (
        f"{gib(memory.available)} of {gib(memory.total)} is available, and {gib(memory.free)} is free. "
        f"The headroom is {gib(headroom)}."
    )
    facts = {
        "memory_total": memory.total,
        "memory_available": memory.available,
        "memory_free": memory.free,
        "headroom": headroom,
        "arc": memory.arc,
        "unaccounted": unaccounted(reading),
    }
    return [Finding("memory", OK, "read", msg, facts), _of_pool(memory.driver_pools, settings)]


def _of_pool(is_on: bool, settings: Settings) -> Finding:
    if not is_on:
        return Finding("pool", OK, "off", "The driver keeps no pool of freed memory.")
    if settings.reclaim_pool:
        return Finding("pool", OK, "on", "The driver keeps freed memory in a pool, which a vacate empties.")
    msg = "The driver keeps freed memory in a pool, and reclaim_pool is off, so that memory goes on counting as used."
    return Finding("pool", WARNING, "kept", msg)
