"""The servers that are known to load a model only at the first request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from .._os.cgroups import read_cgroup
from .._os.lineage import name_of, parent_of
from .._os.system import System

ON_DEMAND_SERVERS = ("ollama", "llama-swap")


def loads_on_demand(system: System, cgroups: Iterable[str], start: Sequence[str], on_gpus: Sequence[int]) -> bool:
    """Tell whether one of them runs in these cgroups, is what the command starts, or has started a GPU process."""
    pids = [
        *(pid for cgroup in cgroups for pid in read_cgroup(system, cgroup)),
        *(parent_of(system, it) for it in on_gpus),
    ]
    names = {*(name_of(system, pid) for pid in pids), *re.split(r"[\s/]", " ".join(start))}
    return bool(names & {*ON_DEMAND_SERVERS})
