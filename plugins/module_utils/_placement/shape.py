"""A pool of hosts, and a job's shape in Slurm's words."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.coerce import as_bool, as_list, check_keys, stripped
from .._core.errors import OptionError
from .._core.quantities import MIB, parse_count, parse_size

PLACED, QUEUED, REJECTED = "placed", "queued", "rejected"

_COUNTS = ("nodes", "ntasks", "cpus_per_task", "ntasks_per_node", "min_nodes", "max_nodes")
SHAPE_KEYS = (*_COUNTS, "gpus", "gpus_per_node", "mem", "exclusive", "nodelist", "exclude", "mpi", "distribution")
_FIGURES = ("cpus", "cpus_used", "gpus", "gpus_used", "memory", "memory_used")


class Host(NamedTuple):
    name: str
    cpus: int
    cpus_used: int
    gpus: int
    gpus_used: int
    memory: int
    memory_used: int


class Shape(NamedTuple):
    nodes: int | None
    ntasks: int | None
    cpus_per_task: int
    ntasks_per_node: int | None
    min_nodes: int
    max_nodes: int | None
    gpus: int
    gpus_per_node: int
    mem: int
    exclusive: bool | None  # Routing tells a job that shares from one that has not said.
    nodelist: tuple[str, ...]
    exclude: tuple[str, ...]
    single_node: bool
    pack: bool


class Share(NamedTuple):
    """One host's part of a job."""

    name: str
    tasks: int
    cpus: int
    gpus: int
    memory: int


class Layout(NamedTuple):
    state: str
    hosts: tuple[Share, ...] = ()
    warnings: tuple[str, ...] = ()
    reason: str | None = None


def parse_shape(request: Mapping[str, Any]) -> Shape:
    check_keys("request", request, (), SHAPE_KEYS)
    given = {name: value for name, value in request.items() if stripped(value) is not None}
    counts = {name: parse_count(name, given[name]) for name in _COUNTS if name in given}
    if zeros := [name for name, count in counts.items() if not count]:
        raise OptionError(zeros[0], "must be at least 1")
    mpi, distribution = str(given.get("mpi", "none")).lower(), str(given.get("distribution", "even")).lower()
    if not re.fullmatch(r"none|pmi2|pmix(_v[0-9])?", mpi):
        raise OptionError("mpi", f"{given['mpi']!r} is not one of none, pmi2, pmix")
    if distribution not in ("even", "pack"):
        raise OptionError("distribution", f"{given['distribution']!r} is not one of even, pack")
    if str(given.get("mem")).isdecimal() and 0 < int(str(given["mem"])[:9]) < MIB:
        raise OptionError("mem", f"{given['mem']} is ambiguous: add a unit; Slurm would read it as {given['mem']}M")
    return Shape(
        nodes=counts.get("nodes"),
        ntasks=counts.get("ntasks"),
        cpus_per_task=counts.get("cpus_per_task", 1),
        ntasks_per_node=counts.get("ntasks_per_node"),
        min_nodes=counts.get("min_nodes", 1),
        max_nodes=counts.get("max_nodes"),
        gpus=parse_count("gpus", given.get("gpus", 0)),
        gpus_per_node=parse_count("gpus_per_node", given.get("gpus_per_node", 0)),
        mem=parse_size("mem", given.get("mem", 0)),
        exclusive=as_bool("exclusive", given["exclusive"]) if "exclusive" in given else None,
        nodelist=tuple(dict.fromkeys(map(str, as_list("nodelist", given.get("nodelist"))))),
        exclude=tuple(map(str, as_list("exclude", given.get("exclude")))),
        single_node=mpi.startswith("pmix"),
        pack=distribution == "pack",
    )


def parse_hosts(entries: object, other_keys: Sequence[str] = ()) -> list[Host]:
    if not isinstance(entries, Sequence) or isinstance(entries, str):
        raise OptionError("hosts", "must be a list, with a mapping such as {name: n1, cpus: 4} for each host")
    known = {"name", *_FIGURES, *other_keys}
    hosts: dict[str, Host] = {}
    for entry in entries:
        if not isinstance(entry, Mapping):
            raise OptionError("hosts", f"{entry!r} is not a mapping such as {{name: n1, cpus: 4}}")
        if not known.issuperset(entry) or entry.get("name") is None:
            check_keys("hosts", entry, ["name"], [*_FIGURES, *other_keys])
        name = str(entry["name"])
        if name in hosts:
            raise OptionError("hosts", f"{name} is listed twice")
        hosts[name] = Host(name, *[_figure(name, key, entry.get(key, 0)) for key in _FIGURES])
    return list(hosts.values())


def _figure(host: str, key: str, value: object) -> int:
    """Parse a figure. Null is refused, since a figure that is not known must not pass for none in use."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    return (parse_size if key.startswith("memory") else parse_count)(f"hosts.{host}.{key}", value)
