"""Which GPUs a host has and who is on them, from whichever source works."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from .._model.errors import ReadError
from .._model.reading import Gpu, GpuUse, Process, total
from .._model.settings import Settings
from .driver import Answer, Row
from .nvidia_smi import ask_nvidia_smi
from .nvml import NvmlAbsent, NvmlUnusable, ask_nvml
from .processes import Describer
from .system import System

_HOST_PID_NAMESPACE = "pid:[4026531836]"
_MAX_PID = 1 << 22
_DRIVER_PATHS = ("/proc/driver/nvidia", "/sys/module/nvidia", "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvgpu")
_PCI = "/sys/bus/pci/devices"


class GpuReading(NamedTuple):
    source: str | None = None
    gpus: tuple[Gpu, ...] = ()
    processes: tuple[Process, ...] = ()
    blind_spot: str | None = None


def read_gpus(system: System, settings: Settings) -> GpuReading:
    try:
        answer = _ask(system, settings.gpu_source)
    except _NothingToAsk as error:
        sign = "gpu_check is required" if settings.gpu_check == "required" else _sign_of_a_gpu(system)
        if sign is None:
            return GpuReading()
        raise ReadError(f"{sign}, but {error}", lasting=True) from None
    if not answer.gpus:
        raise ReadError(f"{answer.source} lists no GPU")
    blind_spot = None if settings.trust_pid_namespace else _blind_spot(system)
    return GpuReading(answer.source, tuple(answer.gpus), _processes(system, answer), blind_spot)


class _NothingToAsk(Exception):
    """The chosen source is not installed."""


def _ask(system: System, source: str) -> Answer:
    has_tool = source != "nvml" and system.which("nvidia-smi") is not None
    if source != "nvidia-smi":
        try:
            return ask_nvml(system)
        except NvmlUnusable as error:
            if not has_tool and not isinstance(error, NvmlAbsent):
                raise
            if source == "nvml":
                raise _NothingToAsk(error.cause) from None
    if not has_tool:
        raise _NothingToAsk("nvidia-smi is not installed")
    return ask_nvidia_smi(system)


def _sign_of_a_gpu(system: System) -> str | None:
    for path in _DRIVER_PATHS:
        if system.exists(path):
            return f"{path} exists"
    if system.which("nvidia-smi"):
        return "nvidia-smi is installed"
    for address in sorted(system.list_dir(_PCI)) if system.exists(_PCI) else ():
        # Class 03 is a display controller: NVIDIA also makes the bridges of hosts without a GPU.
        vendor, kind = (system.read_needed(f"{_PCI}/{address}/{name}").strip() for name in ("vendor", "class"))
        if vendor == "0x10de" and kind.startswith("0x03"):
            return f"there is an NVIDIA GPU at PCI {address}"
    return None


def _blind_spot(system: System) -> str | None:
    if system.exists("/dev/dxg"):
        return "under WSL"
    with contextlib.suppress(OSError):
        if system.read_link("/proc/self/ns/pid") == _HOST_PID_NAMESPACE:
            return None
    return "outside the host's PID namespace"


def _processes(system: System, answer: Answer) -> tuple[Process, ...]:
    """One process for each PID, however many GPUs it is on."""
    indexes = {gpu.uuid: gpu.index for gpu in answer.gpus}
    rows_of: dict[int, list[Row]] = {}
    for row in answer.rows:
        if not 0 < row.pid <= _MAX_PID:
            raise ReadError(f"{answer.source} lists the impossible PID {row.pid}, so its list cannot be trusted", True)
        if row.uuid not in indexes:
            raise ReadError(f"{answer.source} lists a process on a GPU that it does not list")
        rows_of.setdefault(row.pid, []).append(row)
    describer = Describer(system)
    processes = []
    for pid, rows in sorted(rows_of.items()):
        uses = tuple(
            GpuUse(index, total(row.memory for row in rows if indexes[row.uuid] == index))
            for index in sorted({indexes[row.uuid] for row in rows})
        )
        processes.append(describer.describe(pid, rows[0].title, uses))
    return tuple(processes)
