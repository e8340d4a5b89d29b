"""GPUs and their compute processes, from NVML through pynvml."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.errors import ReadError
from .._core.figures import Gpu
from .._core.spelling import either
from .._os.system import System, quoted
from .driver import BAD_INFOROM, LOST, Answer, Row, check_uuid, failed

# NVML's return codes, which are fixed; the classes for them differ between releases of pynvml.
_BAD_ARGUMENT, _NOT_SUPPORTED, _NO_PERMISSION, _NO_LIBRARY, _NO_FUNCTION, _MISMATCH = 2, 3, 4, 12, 13, 18
_PERMANENT = (_NO_PERMISSION, _NO_LIBRARY, _NO_FUNCTION, _MISMATCH)
_LACKING = (_BAD_ARGUMENT, _NOT_SUPPORTED, _NO_PERMISSION, _NO_FUNCTION)  # How a driver turns down a newer question.
_REMEDIES = {14: BAD_INFOROM, 15: LOST, 16: LOST}

_COMPUTE_MODES = {0: "default", 2: "prohibited", 3: "exclusive_process"}
_RECOVERY_FIELD = 230
# Draining peer traffic, and recovering an IMEX domain, leave the GPU itself at work.
_RECOVERY_ACTIONS = {0: None, 1: "reset", 2: "reboot", 3: None, 4: "reset", 5: None, 6: "reset", 7: "reboot"}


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
        raise kind(*_error("NVML did not start", error).args) from None
    # There is no nvmlShutdown: the reading process exits next, and it is one more call that can hang.
    try:
        return _read(nvml)
    except ReadError:
        raise
    except Exception as error:
        # No code means that the binding itself failed, as with NVMLLibraryMismatchError.
        if _code(error) in (None, _NO_FUNCTION):
            raise NvmlUnusable(f"pynvml does not fit this driver: {quoted(str(error))}", True) from None
        raise _error("NVML said", error) from None


def _error(heading: str, error: Exception) -> ReadError:
    said, remedy = f"{heading}: {quoted(str(error))}", _REMEDIES.get(_code(error) or 0)
    return failed(said, remedy) if remedy else ReadError(said, _code(error) in _PERMANENT)


def _read(nvml: Any) -> Answer:
    gpus, rows = [], []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            said = f"NVML cannot determine the device handle for GPU{index}: {error}"
            raise failed(said, either("use become", "use sudo") if _code(error) == _NO_PERMISSION else LOST) from None
        uuid = _text(nvml.nvmlDeviceGetUUID(handle))
        check_uuid(uuid)
        memory = _if_supported(nvml.nvmlDeviceGetMemoryInfo, handle)
        size, free = (None, None) if memory is None else (memory.total, memory.free)
        name = quoted(_text(nvml.nvmlDeviceGetName(handle)))
        gpus.append(Gpu(index, uuid, name, memory is None, size, free, *_condition(nvml, handle)))
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        listed = {process.pid for process in processes}
        clients = _if_supported(nvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or []
        for process in [*processes, *(client for client in clients if client.pid not in listed)]:
            rows.append(Row(uuid, process.pid, process.usedGpuMemory, _title(nvml, process.pid)))
    return Answer("nvml", gpus, rows)


def _condition(nvml: Any, handle: Any) -> tuple[str | None, bool, str | None]:
    """Its compute mode, whether MIG is on, and its recovery action, as far as this driver knows of them."""
    mode = _if_supported(nvml.nvmlDeviceGetComputeMode, handle, _LACKING)
    mig = _if_supported(nvml.nvmlDeviceGetMigMode, handle, _LACKING)
    fields = _if_supported(lambda gpu: nvml.nvmlDeviceGetFieldValues(gpu, [_RECOVERY_FIELD]), handle, _LACKING)
    action = fields[0].value.uiVal if fields and not fields[0].nvmlReturn else 0
    return _COMPUTE_MODES.get(mode), bool(mig and mig[0]), _RECOVERY_ACTIONS.get(action, f"action {action}")


def _if_supported(call: Callable[[Any], Any], handle: Any, lacking: tuple[int, ...] = (_NOT_SUPPORTED,)) -> Any:
    try:
        return call(handle)
    except Exception as error:
        if _code(error) in lacking:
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
