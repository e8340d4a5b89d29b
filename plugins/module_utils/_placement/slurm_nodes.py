"""Slurm's nodes and a job's part of them, as a layout takes them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.errors import ReadError
from .._core.quantities import MIB
from .._slurm.output import TAKES_NO_JOBS, matched
from .shape import Host

POOL_FORMAT = "--Format=NodeList:|,Partition:|,StateComplete:|,CPUsState:|,Memory:|,AllocMem:|,Gres:|,GresUsed:"
_NOT_NOW = {*TAKES_NO_JOBS, "future", "invalid_reg", "maintenance", "reserved", "unknown"}


class Part(NamedTuple):
    """What a job has been allocated on each of some nodes."""

    nodes: str  # A name, or a range such as n[1-3].
    cpus: int
    gpus: int
    gpu_ids: tuple[int, ...]  # Empty where gres.conf names no device files.


def parse_pool(text: str) -> dict[str, list[Host]]:
    """The nodes of each partition, as a layout takes them. The default partition's name ends in `*`."""
    pattern = r"([^|]+)\|([^|]+)\|([a-z_+]+)\|[0-9]+/{0}/[0-9]+/{0}\|{0}\|{0}\|([^|]*)\|([^|]*)".format("([0-9]{1,12})")
    partitions: dict[str, list[Host]] = {}
    for line in text.splitlines():
        name, partition, state, *figures, gres, gres_used = matched("sinfo", pattern, line)
        idle, cpus, memory, memory_used = map(int, figures)
        cpus_used = cpus if _NOT_NOW & set(state.split("+")) else max(0, cpus - idle)
        node = Host(name, cpus, cpus_used, _gpus(gres), _gpus(gres_used), memory * MIB, memory_used * MIB)
        partitions.setdefault(partition, []).append(node)
    return partitions


def parse_parts(text: str) -> list[Part]:
    """Parse an allocation's parts from `scontrol --details show job`."""
    lines = re.findall(r"^ +Nodes=(\S+) CPU_IDs=([0-9,-]+) Mem=[0-9]+ GRES=(\S*)", text, re.MULTILINE)
    if not lines:
        raise ReadError("scontrol shows no nodes for the allocation")
    parts = []
    for nodes, cpus, gres in lines:
        ids = re.findall(r"(?:^|,)gpu[^,(]*\(IDX:([0-9,-]+)\)", gres)
        parts.append(Part(nodes, len(_numbers(cpus)), _gpus(gres), tuple(sorted(_numbers(",".join(ids))))))
    return parts


def _gpus(gres: str) -> int:
    """Count the GPUs in a GRES such as `gpu:4`, `gpu:a100:2(S:0),gpu:t4:1(IDX:3)` or `gpu(CNT:2)`."""
    entries = re.sub(r"\([^)]*\)", "", re.sub(r"\(CNT:([0-9]+)\)", r":\1", gres)).split(",")
    return sum(int(found[1]) for entry in entries if (found := re.fullmatch(r"gpu(?::.*)?:([0-9]{1,6})", entry)))


def _numbers(ranges: str) -> list[int]:
    """Expand ranges such as `0-2,5`."""
    spans = re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", ranges)
    return [number for low, high in spans for number in range(int(low), int(high or low) + 1)]
