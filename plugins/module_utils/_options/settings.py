"""What the inventory says about a host."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_list, check_keys, stripped
from .._core.errors import OptionError
from .._core.options import HOST_OPTIONS, with_defaults
from .._core.quantities import GIB, parse_count, parse_ratio, parse_size, parse_timeout
from .._workloads import entries
from .._workloads.models import models_of
from .._workloads.units import COMMAND, Definitions, ServingUnit, UnitName, merged, parse_units
from .resources import Policy, parse_policy

ANYONE = "anyone"


class Tolerance(NamedTuple):
    name: str
    max_memory: int


class Settings(NamedTuple):
    units: tuple[ServingUnit, ...]
    owned_by: str | None
    tolerate: tuple[Tolerance, ...]
    gpu_check: str
    gpu_source: str
    gpu_count: int
    reclaim_pool: bool
    trust_pid_namespace: bool
    headroom: int | None
    max_load: float
    read_timeout: float
    policy: Policy
    definitions: Definitions  # Also of the workloads that a cutover is to start.
    slurm_node: str | None = None
    model: str | None = None  # The one that a peer is known to serve.
    bystanders: tuple[int, ...] = ()  # The GPU processes that a restart leaves be.

    @property
    def models(self) -> list[str]:
        return models_of(self.units)

    def headroom_of(self, memory_total: int) -> int:
        return max(2 * GIB, memory_total // 20) if self.headroom is None else self.headroom

    def after_cutovers(self, serving: Iterable[ServingUnit], retired: Collection[UnitName]) -> Settings:
        """The serving units, where the inventory lags behind the host."""
        gone = {unit.entry for unit in retired} - {entry.unit for entry in self.units if entry.model}
        listed = (entry._replace(optional=True) if entry.unit in gone else entry for entry in self.units)
        # A command workload cannot be read without its entry. Its GPU processes occupy the host all the same.
        new = (entry for entry in serving if entry.unit.runtime != COMMAND or entry.unit in self.definitions)
        return self._replace(units=merged((*listed, *(entry._replace(optional=True) for entry in new))))

    def has_moved_on(self, serving: Iterable[ServingUnit], retired: Collection[UnitName]) -> bool:
        """Tell whether the inventory is ahead of the latest cutover: it has none of its old units, and others."""
        listed = {entry.unit for entry in self.units if not entry.optional}
        return bool(listed - {entry.unit for entry in serving}) and not listed & {unit.entry for unit in retired}

    def also_reading(self, units: Iterable[UnitName]) -> Settings:
        return self._replace(units=merged((*self.units, *(ServingUnit(unit, optional=True) for unit in units))))


def for_another_python(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out a demand for NVML. The Python that root's units run on may not be the one that has pynvml."""
    return {name: value for name, value in options.items() if (name, value) != ("gpu_source", "nvml")}


def parse_settings(given: Mapping[str, Any]) -> Settings:
    options = with_defaults(given, HOST_OPTIONS)
    required = parse_units("units", options["units"])
    optional = parse_units("optional_units", options["optional_units"], optional=True)
    listed, successors = (
        entries.parse_workloads(name, given[name]) if given.get(name) else []
        for name in ("workloads", "cutover_workloads")
    )
    return Settings(
        units=merged((*required, *optional, *(entry.serving for entry in listed))),
        owned_by=stripped(options["owned_by"]),
        tolerate=tuple(_tolerance(entry) for entry in as_list("tolerate", options["tolerate"])),
        gpu_check=options["gpu_check"],
        gpu_source=options["gpu_source"],
        gpu_count=0 if options["gpu_count"] is None else parse_count("gpu_count", options["gpu_count"]),
        reclaim_pool=options["reclaim_pool"],
        trust_pid_namespace=options["trust_pid_namespace"],
        headroom=None if options["headroom"] is None else parse_size("headroom", options["headroom"]),
        max_load=parse_ratio("max_load", options["max_load"]),
        read_timeout=parse_timeout("read_timeout", options["read_timeout"]),
        policy=parse_policy(given),
        definitions=entries.definitions_of(listed, successors) if listed or successors else {},
        slurm_node=parse_node_name("slurm_node", options["slurm_node"]),
    )


def parse_node_name(option: str, value: object) -> str | None:
    """Parse the name of one node. Slurm would take a range, a list or ALL for many nodes, and drain them all."""
    name = stripped(value)
    if name is not None and (name.upper() == "ALL" or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name)):
        raise OptionError(option, f"{name!r} is not the name of one node, as sinfo -N shows it")
    return name


def _tolerance(entry: object) -> Tolerance:
    if not isinstance(entry, Mapping):
        raise OptionError("tolerate", f"{entry!r} has no cap; write {{name: PROGRAM, max_memory: 512MiB}}")
    check_keys("tolerate", entry, ["name", "max_memory"])
    name = entry["name"]
    if not isinstance(name, str) or not name.strip() or "/" in name:
        raise OptionError("tolerate", f"name {name!r} is not a program's base name, or a glob on one")
    return Tolerance(name.strip(), parse_size("tolerate.max_memory", entry["max_memory"]))
