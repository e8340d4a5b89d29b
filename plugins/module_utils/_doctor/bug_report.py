"""The findings in a form that can be attached to a public bug.

Nothing is taken out of a finding: only what is listed here is let in. Text that a host has supplied passes only as a
version, a GPU's model, or one of a fixed set of words. So a message never does, and a cause is told by its signs.

The report has `format` (1), `release` and `hosts`, a list in the play's order, each with its `findings`. A finding has
its `check`, `level` and `code`, and its figures. The cause of a failure is given as `signs`, fixed words such as
`timeout` or `version_mismatch`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.version import VERSION
from .findings import Finding

OTHER = "other"  # In place of a value that is not allowed.

_FIGURES = """
    gpu gpus processes unlisted_processes workloads leases root open unified numa mig memory_total memory_available
    memory_free headroom arc unaccounted allocated before after seconds result nvml nvidia_smi
"""
_VERSION = r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}"
_MODES = "default|exclusive_process|prohibited"
_ACTIONS = "reset|reboot"
_TEXTS = {
    "version": _VERSION,
    "kernel": _VERSION,
    "compose": _VERSION,
    "os": "almalinux|amzn|arch|centos|debian|fedora|nixos|ol|opensuse-leap|rhel|rocky|sles|ubuntu",
    "arch": "aarch64|ppc64le|x86_64",
    "model": r"(NVIDIA|Tesla|Quadro|GeForce|GRID|GH200)( [A-Za-z0-9()-]{1,20}){1,8}",
    "compute_mode": _MODES,
    "recovery_action": _ACTIONS,
    "source": "NVML|nvml|nvidia-smi",
    "verdict": "unoccupied|occupied|overloaded|memory_short|queued|not_read",
    "field": "listed|index|name|unified|memory_(total|free)|compute_mode|mig|recovery_action|process_(listed|memory)",
    "nvml": f"{_MODES}|{_ACTIONS}",
    "nvidia_smi": f"{_MODES}|{_ACTIONS}",
    "call": "cu(Init|DeviceGet|DevicePrimaryCtxRetain|CtxSetCurrent|MemAlloc_v2|MemsetD8_v2|CtxSynchronize)",
}
_SIGNS = {
    "timeout": "took longer than|did not end within",
    "reader_died": r"the process reading .* died",
    "permission": "Insufficient Permissions|use become|use sudo|who may open",
    "version_mismatch": "version mismatch",
    "driver_not_loaded": "Driver Not Loaded|nvidia-smi exited 9\\b",
    "no_pynvml": "could not be imported",
    "no_nvml_library": "Shared Library Not Found",
    "pynvml_misfit": "pynvml does not fit",
    "no_nvidia_smi": "nvidia-smi is not installed",
    "nvidia_smi_failed": "nvidia-smi exited",
    "nvidia_smi_output": "nvidia-smi (said|printed)|output was cut short",
    "gpu_lost": "fallen off the bus",
    "inforom": "infoROM",
    "gpus_missing": "lists no GPU|but the driver has|but (gpu_count|--gpu-count) is",
    "jetson": "is a Jetson",
    "pid_namespace": "outside the host's PID namespace",
    "wsl": "under WSL",
    "impossible_pid": "impossible PID",
    "no_such_workload": "does not exist",
    "removed_by_stop": "was made with --rm",
    "no_such_program": "is no program on this host",
    "systemctl": "systemctl",
    "engine": "Docker|Podman|(docker|podman) ",
    "slurm": "Slurm|squeue|sinfo",
    "settings": r"settings\.json|workloads\.json",
    "state_file": r"vacate\.json|leases\.json",
    "meminfo": "/proc/meminfo",
}


def bug_report(hosts: Iterable[Sequence[Finding]]) -> dict[str, Any]:
    """Make a report to paste into a bug report. The hosts have no names, only their order."""
    return {"format": 1, "release": VERSION, "hosts": [{"findings": list(map(_allowed, each))} for each in hosts]}


def _allowed(finding: Finding) -> dict[str, Any]:
    known = (*_FIGURES.split(), *_TEXTS)
    facts = {name: _value(name, value) for name, value in finding.facts.items() if name in known}
    return {"check": finding.check, "level": finding.level, "code": finding.code, **facts, **_signs(finding.facts)}


def _value(name: str, value: object) -> object:
    if value is None or (isinstance(value, (int, float)) and name in _FIGURES.split()):
        return value
    return value if isinstance(value, str) and name in _TEXTS and re.fullmatch(_TEXTS[name], value) else OTHER


def _signs(facts: Mapping[str, Any]) -> dict[str, list[str]]:
    if not facts.get("cause"):
        return {}
    return {"signs": [sign for sign, pattern in _SIGNS.items() if re.search(pattern, facts["cause"])] or [OTHER]}
