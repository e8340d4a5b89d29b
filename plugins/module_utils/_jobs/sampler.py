"""Measuring a job's peak. It asks the GPU driver, which can hang, so it runs beside the supervisor and not in it."""

from __future__ import annotations

import contextlib
import mmap
import resource
import struct

from .._core.errors import ReadError
from .._core.figures import GpuReading, total
from .._gate.occupants import memory_on
from .._gpu.gpus import read_gpus
from .._options.settings import Settings
from .._os.machine import Machine
from .files import JobFiles
from .job import Peak
from .processes import JobProcesses

_SHORTEST_PAUSE = 0.2
# Seconds of CPU: some to begin with, so that a short job is seen closely, and then a share of the time.
_ALLOWANCE, _SHARE = 0.15, 0.004
_FIGURES = struct.Struct("qq")
_UNKNOWN = -1


class Sampler:
    """Samples a job's memory. Make it before the fork, since the two sides share its figures."""

    def __init__(self, machine: Machine, settings: Settings, processes: JobProcesses, files: JobFiles) -> None:
        self._machine, self._settings, self._processes, self._files = machine, settings, processes, files
        self._shared = mmap.mmap(-1, _FIGURES.size)
        _FIGURES.pack_into(self._shared, 0, _UNKNOWN, _UNKNOWN)

    def peak(self) -> Peak:
        return Peak(*(None if figure == _UNKNOWN else figure for figure in _FIGURES.unpack_from(self._shared)))

    def run(self) -> None:
        start = self._machine.uptime()
        while True:
            with contextlib.suppress(OSError, ReadError):
                # On record, so that they can be killed even if the supervisor dies.
                if (escaped := self._processes.escaped()) != self._files.escaped():
                    self._files.note_escaped(escaped)
            with contextlib.suppress(OSError, ReadError):
                figures = zip(_FIGURES.unpack_from(self._shared), self._sample())
                _FIGURES.pack_into(self._shared, 0, *(old if new is None else max(old, new) for old, new in figures))
            usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
            spent = sum(usage.ru_utime + usage.ru_stime for usage in usages)
            self._machine.sleep(max(_SHORTEST_PAUSE, start + (spent - _ALLOWANCE) / _SHARE - self._machine.uptime()))

    def _sample(self) -> Peak:
        found = GpuReading() if self._settings.gpu_check == "none" else read_gpus(self._machine, self._settings)
        pids = set(self._processes.pids())
        if not pids:
            return Peak()
        own = [process for process in found.processes if process.pid in pids]
        on_each = {gpu: total(memory_on(process, [gpu]) for process in own) for gpu in found.gpus}
        resident = self._processes.memory()
        known = [size for size in on_each.values() if size is not None]
        return Peak(
            total([resident, *(size for gpu, size in on_each.items() if gpu.uses_host_memory)]),
            max(known) if known and len(known) == len(on_each) else None,
        )
