"""Which GPUs a host has and who is on them, from whichever source works."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from .._core.errors import Failure, ReadError
from .._core.figures import Gpu, GpuReading, GpuUse, Process, total
from .._core.quantities import counted
from .._core.spelling import option
from .._options.settings import Settings
from .._os.processes import Describer
from .._os.system import System
from . import nvidia_smi, nvml
from .driver import Answer, Row

_HOST_PID_NAMESPACE = "pid:[4026531836]"
_MAX_PID = 1 << 22
_DRIVER_PATHS = ("/proc/driver/nvidia", "/sys/module/nvidia", "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvgpu")
_KNOWN_GPUS = "/proc/driver/nvidia/gpus"
_PCI = "/sys/bus/pci/devices"


def read_gpus(system: System, settings: Settings) -> GpuReading:
    try:
        answer = _ask(system, settings.gpu_source)
    except _NothingToAsk as error:
        sign = _why_a_gpu_is_expected(settings) or _sign_of_a_gpu(system)
        if sign is None:
            return GpuReading()
        raise ReadError(f"{sign}, but {error}", permanent=True) from None
    if not answer.gpus:
        raise ReadError(f"{answer.source} lists no GPU")
    blind_spot = None if settings.trust_pid_namespace else _blind_spot(system)
    folders = [f"{_KNOWN_GPUS}/{name}" for name in (system.list_dir(_KNOWN_GPUS) if system.exists(_KNOWN_GPUS) else ())]
    numa = set(_numa_gpus(system, folders))
    gpus = tuple(_consistent(gpu, answer.rows)._replace(numa=gpu.uuid in numa) for gpu in answer.gpus)
    failures = tuple(Failure(cause, permanent=True) for cause in _missing(system, settings, answer, folders))
    return GpuReading(answer.source, gpus, _processes(system, answer), blind_spot, failures)


def _missing(system: System, settings: Settings, answer: Answer, folders: Sequence[str]) -> Iterator[str]:
    """Say if GPUs are missing. One that the caller may not open is left out of every answer, with no error."""
    listed = f"{answer.source} lists {counted(len(answer.gpus), 'GPU')}"
    if len(answer.gpus) < settings.gpu_count:
        yield f"{listed}, but {option('gpu_count')} is {settings.gpu_count}; look for the others with lspci and dmesg"
    elif len(answer.gpus) < len(folders):
        texts = [system.read_optional(f"{folder}/information") for folder in folders]
        known = sum(not re.search(r"GPU Excluded:\s*Yes", text) for text in texts)
        if len(answer.gpus) < known:
            yield f"{listed}, but the driver has {known}; read as a user who may open all of /dev/nvidia*"


def _numa_gpus(system: System, folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        if "Status: online" in system.read_optional(f"{folder}/numa_status"):
            yield from re.findall(r"GPU UUID:\s*(\S+)", system.read_needed(f"{folder}/information"))


def _consistent(gpu: Gpu, rows: Sequence[Row]) -> Gpu:
    """Cap the GPU's free memory. It is read apart from the processes, and what they hold must not also be free."""
    if gpu.memory_total is None or gpu.memory_free is None:
        return gpu
    held = sum(row.memory or 0 for row in rows if row.uuid == gpu.uuid)
    return gpu._replace(memory_free=max(0, min(gpu.memory_free, gpu.memory_total - held)))


def _why_a_gpu_is_expected(settings: Settings) -> str | None:
    if settings.gpu_count:
        return f"{option('gpu_count')} is {settings.gpu_count}"
    return f"{option('gpu_check')} is required" if settings.gpu_check == "required" else None


class _NothingToAsk(Exception):
    """The chosen source is not installed."""


def _ask(system: System, source: str) -> Answer:
    has_tool = source != "nvml" and system.which("nvidia-smi") is not None
    if source != "nvidia-smi":
        try:
            return nvml.ask_nvml(system)
        except nvml.NvmlUnusable as error:
            if not has_tool and not isinstance(error, nvml.NvmlAbsent):
                raise
            if source == "nvml":
                raise _NothingToAsk(error.cause) from None
    if not has_tool:
        raise _NothingToAsk("nvidia-smi is not installed")
    return nvidia_smi.ask_nvidia_smi(system)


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
