"""The inventory's settings, as the role `cli` leaves them for the command."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.coerce import as_bool, as_list
from .._core.errors import ReadError
from .._core.options import ASKING_OPTIONS, GUARD_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS, Options
from .._os.system import System
from .._vacate.options import MEMBER_OPTIONS
from .._vacate.probe_options import UNIT_LISTS, parse_nested_probe
from .._vacate.restore_plan import entries_of
from .._workloads import entries

SETTINGS, WORKLOADS = "/etc/gpufleet/settings.json", "/etc/gpufleet/workloads.json"
VACATING = "/etc/gpufleet/vacating.json"
SAVED_OPTIONS: Options = {**HOST_OPTIONS, **POLICY_OPTIONS, **ASKING_OPTIONS, **GUARD_OPTIONS}
# The rest of what the inventory says of a vacate. A power cut must end one from the shell, whatever `reboot` is.
VACATING_OPTIONS: Options = {
    name: spec for name, spec in MEMBER_OPTIONS.items() if name not in ("wait", "reboot", "reason")
}
_LISTS = ("units", "optional_units", "workloads")


def encode_saved(options: Mapping[str, Any]) -> dict[str, bytes | None]:
    """Encode the files, by path. Commands, probes and drains can hold secrets, and so get files for root alone."""
    saved = {name: options[name] for name, spec in SAVED_OPTIONS.items() if options[name] != spec.get("default")}
    groups = {**{name: HOST_OPTIONS[name] for name in _LISTS}, **VACATING_OPTIONS}
    private, vacating = None, {name: options[name] for name in groups if options[name] != groups[name].get("default")}
    for name in (name for name in UNIT_LISTS if name in saved):
        saved[name] = [
            _without_probe(each) if isinstance(each, Mapping) else each for each in as_list(name, saved[name])
        ]
    if "workloads" in saved:
        listed = entries.as_mappings("workloads", saved["workloads"])
        saved["workloads"] = list(map(_without_probe, listed))
        if any(key in entry for entry in listed for key in entries.COMMANDS):
            private, saved["workloads"] = _encoded({"workloads": saved["workloads"]}), WORKLOADS
    return {WORKLOADS: private, VACATING: _encoded(vacating), SETTINGS: _encoded(saved)}


def _without_probe(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != "ready"}


def _probes_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the probes, for the metrics. One that is asked twice a minute would keep an on-demand model loaded."""
    lists = {name: entries_of(name, options.get(name) or []) for name in _LISTS}
    is_on_demand = any(each.definition.on_demand for each in entries.parse_workloads("workloads", lists["workloads"]))
    probed = {
        name: [it for it in own if it.get("ready") and not _loads(it, it["ready"])] for name, own in lists.items()
    }
    ready = options.get("ready")
    found = {**probed, "ready": None if ready and _loads({"on_demand": is_on_demand}, ready) else ready}
    return {name: value for name, value in found.items() if value}


def _loads(entry: Mapping[str, Any], ready: object) -> bool:
    probe = parse_nested_probe("ready", ready)
    return bool(probe and (probe.argv or probe.body is not None)) and as_bool(
        "on_demand", entry.get("on_demand") or False
    )


def read_probes(system: System) -> dict[str, Any]:
    """Read the options that have the probes. Anybody but root finds none."""
    try:
        return _probes_of(read_vacating(system))
    except ReadError:
        return {}


def read_vacating(system: System) -> dict[str, Any]:
    """Read what a vacate needs besides the saved options: the workloads with their probes, the pair and the drain."""
    return _read(system, VACATING)


def _encoded(options: Mapping[str, Any]) -> bytes:
    return json.dumps({"version": 1, "options": options}, indent=1, sort_keys=True).encode() + b"\n"


def read_saved(system: System) -> dict[str, Any]:
    """Read the saved options. Without them the serving units are unknown, so a serving host could pass for vacant."""
    options = _read(system, SETTINGS)
    if options.get("workloads") != WORKLOADS:
        return options
    if system.uid() != 0:
        raise ReadError("its workloads have commands, which root alone may see; use sudo", permanent=True)
    return {**options, **_read(system, WORKLOADS)}


def _read(system: System, path: str) -> dict[str, Any]:
    try:
        file = json.loads(system.read(path))
        if file["version"] == 1 and all(
            is_valid({**SAVED_OPTIONS, **VACATING_OPTIONS}[name], value) for name, value in file["options"].items()
        ):
            return dict(file["options"])
    except (AttributeError, OSError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise ReadError(f"{path} is missing or damaged; run the role gpufleet.admission.cli again", permanent=True)


def is_valid(spec: Mapping[str, Any], value: object) -> bool:
    """Check a value as Ansible did before the save. The file has no checksum, and so may have been edited since."""
    kind = {"bool": bool, "str": str}.get(spec["type"], object)
    return isinstance(value, kind) and value in spec.get("choices", [value])
