"""The few calls of the CUDA driver API that it takes to hold memory."""

from __future__ import annotations

import os

from .._core.quantities import MIB
from .._os.machine import Machine

LIBRARY = "libcuda.so.1"
_TO_WARM_UP = 2 * MIB


class CudaError(Exception):
    """A failure of the trial with CUDA. `facts` are those of a finding."""

    def __init__(self, code: str, msg: str, facts: dict[str, object] | None = None) -> None:
        super().__init__(code, msg, facts)
        self.code, self.msg, self.facts = code, msg, facts or {}


class Context:
    """A context on one GPU. Nothing frees it, so it is for a process that is about to be killed, as a job may be."""

    def __init__(self, machine: Machine, uuid: str) -> None:
        os.environ.update(
            CUDA_VISIBLE_DEVICES=uuid,  # CUDA numbers the GPUs in another order than NVML.
            CUDA_CACHE_DISABLE="1",  # The cache is a folder in the caller's home.
            CUDA_MPS_PIPE_DIRECTORY="/nonexistent",  # An MPS daemon would start a server that outlives the check.
        )
        try:
            import ctypes  # Here, since a Python can be built without it.

            self._ctypes, self._library = ctypes, machine.library(LIBRARY)
        except (ImportError, OSError) as error:
            raise CudaError("no_libcuda", f"{LIBRARY} could not be loaded: {error}") from None
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuInit", ctypes.c_uint(0))
        self._call("cuDeviceGet", ctypes.byref(device), ctypes.c_int(0))
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self.allocate(_TO_WARM_UP)  # Whatever CUDA sets up on first use then belongs to the context's figure.

    def allocate(self, size: int) -> None:
        """Allocate GPU memory and write to all of it, so that the pages are really taken."""
        ctypes = self._ctypes
        address = ctypes.c_uint64()
        # The names without _v2 take sizes and addresses of 32 bits.
        self._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        self._call("cuMemsetD8_v2", address, ctypes.c_ubyte(1), ctypes.c_size_t(size))
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if not hasattr(self._library, function):
            raise CudaError("no_libcuda", f"{LIBRARY} has no {function}", {"call": function})
        if result := getattr(self._library, function)(*arguments):
            name = self._ctypes.c_char_p()
            self._library.cuGetErrorName(result, self._ctypes.byref(name))
            known = (name.value or b"").decode(errors="replace")
            said = f"{known} ({result})" if known else f"error {result}"
            raise CudaError("cuda_failed", f"{function} failed with {said}", {"call": function, "result": result})
