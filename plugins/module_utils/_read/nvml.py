"""GPUs and their compute processes, from NVML through pynvml."""

from __future__ import annotations

from typing import Any

from .._model.errors import ReadError
from .._model.reading import Gpu
from .driver import Answer, Row
from .system import System, quoted

# NVML's return codes, which are fixed; the classes for them differ between releases of pynvml.
_NOT_SUPPORTED, _NO_PERMISSION, _NO_LIBRARY, _NO_FUNCTION, _GPU_LOST, _RESET_REQUIRED, _MISMATCH = (
    3, 4, 12, 13, 15, 16, 18,
)  # fmt: skip
_LASTING = (_NO_PERMISSION, _NO_LIBRARY, _NO_FUNCTION, _GPU_LOST, _RESET_REQUIRED, _MISMATCH)


class NvmlUnusable(ReadError):
    """NVML never got as far as answering, so nvidia-smi may be asked in its place."""


class NvmlAbsent(NvmlUnusable):
    """There is no binding or no library, which alone is no sign of a GPU."""


def ask_nvml(system: System) -> Answer:
    try:
        nvml = system.pynvml()
    except Exception as error:  # A broken install can raise anything.
        raise NvmlAbsent(f"pynvml (from the package nvidia-ml-py) could not be imported: {error}", True) from None
    try:
        nvml.nvmlInit()
    except Exception as error:
        kind = NvmlAbsent if _code(error) == _NO_LIBRARY else NvmlUnusable
        raise kind(f"NVML did not start: {quoted(str(error))}", _code(error) in _LASTING) from None
    # There is no nvmlShutdown: the reading process exits next, and it is one more call that can hang.
    try:
        return _read(nvml)
    except ReadError:
        raise
    except Exception as error:
        # No code means that the binding itself failed, as with NVMLLibraryMismatchError.
        if _code(error) in (None, _NO_FUNCTION):
            raise NvmlUnusable(f"pynvml does not fit this driver: {quoted(str(error))}", True) from None
        raise ReadError(f"NVML said: {quoted(str(error))}", _code(error) in _LASTING) from None


def _read(nvml: Any) -> Answer:
    gpus, rows = [], []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            raise ReadError(f"NVML cannot determine the device handle for GPU{index}: {error}", True) from None
        uuid = _text(nvml.nvmlDeviceGetUUID(handle))
        memory = _if_supported(nvml.nvmlDeviceGetMemoryInfo, handle)
        size, free = (None, None) if memory is None else (memory.total, memory.free)
        gpus.append(Gpu(index, uuid, quoted(_text(nvml.nvmlDeviceGetName(handle))), memory is None, size, free))
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        listed = {process.pid for process in processes}
        clients = _if_supported(nvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or []
        for process in [*processes, *(client for client in clients if client.pid not in listed)]:
            rows.append(Row(uuid, process.pid, process.usedGpuMemory, _title(nvml, process.pid)))
    return Answer("nvml", gpus, rows)


def _if_supported(call: Any, handle: Any) -> Any:
    try:
        return call(handle)
    except Exception as error:
        if _code(error) == _NOT_SUPPORTED:
            return None
        raise


def _title(nvml: Any, pid: int) -> str | None:
    try:
        return _text(nvml.nvmlSystemGetProcessName(pid)) or None
    except (nvml.NVMLError, UnicodeDecodeError):
        return None  # A process without a name still occupies.


def _code(error: Exception) -> int | None:
    return getattr(error, "value", None)


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
