"""Putting the command on a host."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.errors import Refused
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.interpreter import trusted_python
from .._os.machine import PRIVATE, PUBLIC, Machine
from .._vacate.restore_plan import parse_plan
from .._watch.options import parse_watch_options
from .bundle import bundle, is_same_bundle
from .main import main
from .saved import PROBES, SETTINGS, WORKLOADS, encode_saved

PROGRAM = "/usr/local/bin/gpufleet"
_MODES = {PROGRAM: 0o755, SETTINGS: PUBLIC, WORKLOADS: PRIVATE, PROBES: PRIVATE}


def install(machine: Machine, options: Mapping[str, Any], present: bool, check_mode: bool) -> dict[str, Any]:
    parse_settings(options).policy.check_treaty(parse_request({**options, "exclusive": True}).treaty)
    parse_watch_options(options)
    parse_plan(options)
    warnings: list[str] = []
    python = trusted_python(machine, warnings) if present else machine.python
    if python != machine.python and options["gpu_source"] == "nvml":
        warnings.append(
            f"The command runs on {python}, which root alone owns. gpu_source is nvml, so that needs pynvml."
        )
    program = f"#!{python} -I\n".encode() + bundle(main, compiled=True)
    wanted = {**encode_saved(options), PROGRAM: program} if present else dict.fromkeys(_MODES)
    diff = {"before": machine.read_optional(SETTINGS), "after": (wanted[SETTINGS] or b"").decode()}
    try:
        stale = {path: data for path, data in wanted.items() if not _is_in_place(path, data)}
        for path, data in () if check_mode else stale.items():
            machine.check_root()
            if data is None:
                machine.remove(path)
            else:
                machine.write(path, data, _MODES[path])
    except OSError as error:
        raise Refused(f"The command could not be {'installed' if present else 'removed'}: {error}.") from None
    return {"changed": bool(stale), "path": PROGRAM, "diff": diff, "warnings": warnings}


def _is_in_place(path: str, data: bytes | None) -> bool:
    found = Path(path).read_bytes() if Path(path).exists() else None
    return found == data or bool(path == PROGRAM and found and data and is_same_bundle(found, data))
