"""The inventory's settings, as the role `cli` leaves them for the command."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .._core.options import ASKING_OPTIONS, GUARD_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS, Options
from .._os.system import System

SETTINGS = "/etc/gpufleet/settings.json"
SAVED_OPTIONS: Options = {**HOST_OPTIONS, **POLICY_OPTIONS, **ASKING_OPTIONS, **GUARD_OPTIONS}


def encode_saved(options: Mapping[str, Any]) -> bytes:
    saved = {name: options[name] for name, spec in SAVED_OPTIONS.items() if options[name] != spec.get("default")}
    return json.dumps({"version": 1, "options": saved}, indent=1, sort_keys=True).encode() + b"\n"


def read_saved(system: System) -> dict[str, Any]:
    """Without them the command would not know the serving units, and so could find a serving host vacant."""
    try:
        file = json.loads(system.read(SETTINGS))
        if file["version"] == 1 and all(
            _is_valid(SAVED_OPTIONS[name], value) for name, value in file["options"].items()
        ):
            return dict(file["options"])
    except (AttributeError, OSError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise ReadError(f"{SETTINGS} is missing or damaged; run the role gpufleet.admission.cli again", permanent=True)


def _is_valid(spec: Mapping[str, Any], value: object) -> bool:
    """What Ansible has checked before it was saved. The file has no checksum, and so may have been edited since."""
    kind = {"bool": bool, "str": str}.get(spec["type"], object)
    return isinstance(value, kind) and value in spec.get("choices", [value])
