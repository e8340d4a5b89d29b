"""The inventory's settings, as the role `cli` leaves them for the command."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .._core.options import ASKING_OPTIONS, GUARD_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS, Options
from .._os.system import System
from .._workloads import entries

SETTINGS, WORKLOADS = "/etc/gpufleet/settings.json", "/etc/gpufleet/workloads.json"
SAVED_OPTIONS: Options = {**HOST_OPTIONS, **POLICY_OPTIONS, **ASKING_OPTIONS, **GUARD_OPTIONS}


def encode_saved(options: Mapping[str, Any]) -> dict[str, bytes | None]:
    """Encode the files, by path. Workloads with commands can hold secrets, and so get a file for root alone."""
    saved = {name: options[name] for name, spec in SAVED_OPTIONS.items() if options[name] != spec.get("default")}
    private = None
    if "workloads" in saved:
        listed = entries.as_mappings("workloads", saved["workloads"])
        saved["workloads"] = [{key: value for key, value in entry.items() if key != "ready"} for entry in listed]
        if any(key in entry for entry in listed for key in entries.COMMANDS):
            private, saved["workloads"] = _encoded({"workloads": saved["workloads"]}), WORKLOADS
    return {WORKLOADS: private, SETTINGS: _encoded(saved)}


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
            _is_valid(SAVED_OPTIONS[name], value) for name, value in file["options"].items()
        ):
            return dict(file["options"])
    except (AttributeError, OSError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise ReadError(f"{path} is missing or damaged; run the role gpufleet.admission.cli again", permanent=True)


def _is_valid(spec: Mapping[str, Any], value: object) -> bool:
    """Check a value as Ansible did before the save. The file has no checksum, and so may have been edited since."""
    kind = {"bool": bool, "str": str}.get(spec["type"], object)
    return isinstance(value, kind) and value in spec.get("choices", [value])
