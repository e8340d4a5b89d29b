"""One attempt at each of a host's probes, for `status` and the metrics.

A probe that is a command runs as the login user, unless you add `--become`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.system import System
from .._vacate.busy import Server
from .._vacate.probe import TO_ANSWER
from .._vacate.probe_options import Probe, parse_nested_probe, unit_probes
from .._workloads.units import UnitName
from .serving import NOTHING_LISTED, READY, UNREADY, UP, serving_state


def host_probes(system: System, settings: Settings, options: Mapping[str, Any]) -> Callable[[Reading], dict[str, Any]]:
    """Check the options, and return what probes the host once it is given the reading."""
    ready = parse_nested_probe("ready", options["ready"]) if options.get("ready") else None
    return partial(_probe, Server(system, settings), unit_probes(options), ready)


def _probe(server: Server, own: Mapping[UnitName, Probe], ready: Probe | None, reading: Reading) -> dict[str, Any]:
    """Probe, and return the keys of the fact that change. A host that has no probe and no health check stays `up`."""
    if serving_state(reading) not in (UP, NOTHING_LISTED):
        return {}
    units = [each for unit in reading.units for each in (unit, *unit.runs) if each.running]
    checked = [unit for unit in units if unit.health]
    if unit := next((unit for unit in checked if unit.health != "healthy"), None):
        return {"serving": UNREADY, "unready": f"the health check of {unit.key} says {unit.health}"}
    down = {unit.key.entry for unit in reading.units} - {unit.key.entry for unit in units}
    probes = [*(probe for unit, probe in own.items() if unit not in down), *filter(None, [ready])]
    for probe in probes:
        if why := server.condition(probe, TO_ANSWER).why_unready:
            return {"serving": UNREADY, "unready": why}
    return {"serving": READY} if probes or checked else {}
