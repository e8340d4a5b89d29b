"""The timer that writes the metrics for node_exporter.

The text of its units never changes, so systemd needs no reload. The one setting is in a file that each run reads.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._os.machine import PUBLIC, Machine
from .._workloads.systemd.control import Control
from .._workloads.systemd.own_unit import OwnUnit
from .._workloads.systemd.systemctl import variable_line
from .._workloads.units import UnitName
from .member_socket import PROGRAM

_SERVICE, _TIMER = UnitName("gpufleet-metrics.service"), UnitName("gpufleet-metrics.timer")
_TIMER_FILES, _SETTING = OwnUnit(_TIMER.name, wanted_by="timers.target"), "/etc/gpufleet/metrics.env"
_FIRST_RUN = 300.0
_TEXTS = {
    OwnUnit(_SERVICE.name).file: f"""\
[Unit]
Description=Write the metrics of gpufleet.admission
StartLimitIntervalSec=0

[Service]
Type=oneshot
EnvironmentFile={_SETTING}
ExecStart={PROGRAM} metrics --dest ${{METRICS_FILE}}
TimeoutStartSec={_FIRST_RUN:g}
SyslogLevel=warning
LogLevelMax=notice
""",
    _TIMER_FILES.file: """\
[Unit]
Description=Write the metrics of gpufleet.admission twice a minute

[Timer]
OnActiveSec=30
OnUnitInactiveSec=30
AccuracySec=1

[Install]
WantedBy=timers.target
""",
}


def set_timer(machine: Machine, folder: str, present: bool, check_mode: bool) -> dict[str, Any]:
    if not folder.startswith("/") or not folder.isprintable():
        raise OptionError("metrics_dir", f"{folder!r} is not the full path of a folder")
    if machine.exists(folder) and not machine.exists(f"{folder}/."):
        raise OptionError("metrics_dir", f"{folder!r} is a file; give the folder that node_exporter reads")
    file = f"{folder.rstrip('/')}/gpufleet.prom"
    try:
        result = _install(machine, file, check_mode) if present else _remove(machine, check_mode)
    except (OSError, ReadError) as error:
        problem = f"The timer could not be {'installed' if present else 'removed'}: {error}."
        raise Refused(" ".join([problem, *machine.printed])) from None
    return {"path": file, **result}


def _install(machine: Machine, file: str, check_mode: bool) -> dict[str, Any]:
    control, before, folder = Control(machine), _file_now(machine), file.rpartition("/")[0]
    wanted = {**_TEXTS, _SETTING: variable_line("METRICS_FILE", file)}
    stale = {path: text for path, text in wanted.items() if machine.read_optional(path) != text}
    is_up = not control.status([_TIMER], strict=True)[_TIMER].is_down
    changed = bool(stale) or not (is_up and _TIMER_FILES.is_enabled(machine) and machine.exists(file))
    advice = f"{folder} was not there. Start node_exporter with --collector.textfile.directory={folder}."
    warnings = [] if machine.exists(folder or "/") else [advice]
    if changed and not check_mode:
        machine.check_root()
        for path, text in stale.items():
            machine.write(path, text.encode(), PUBLIC)
        _TIMER_FILES.enable(machine)
        if before not in (None, file):
            machine.remove(before)
        control.start_and_wait(_SERVICE, _FIRST_RUN)
        control.start_and_wait(_TIMER)
    return {"changed": changed, "warnings": warnings}


def _remove(machine: Machine, check_mode: bool) -> dict[str, Any]:
    """Remove the timer and its metrics, or node_exporter would serve them for ever."""
    own = (_TIMER_FILES.boot_link, *_TEXTS, _file_now(machine), _SETTING)
    paths = [path for path in own if path and machine.exists(path)]
    if paths and not check_mode:
        machine.check_root()
        with contextlib.suppress(ReadError):
            Control(machine).stop([_TIMER, _SERVICE])
        for path in paths:
            machine.remove(path)
    return {"changed": bool(paths)}


def _file_now(machine: Machine) -> str | None:
    found = re.fullmatch(r'METRICS_FILE="(/.*gpufleet\.prom)"\n', machine.read_optional(_SETTING))
    return found and re.sub(r"\\(.)", r"\1", found[1])
