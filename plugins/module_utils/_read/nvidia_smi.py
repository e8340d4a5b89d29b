"""GPUs and their compute processes, from nvidia-smi. A line that is not understood is never skipped."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._model.errors import ReadError
from .._model.quantities import MIB
from .._model.reading import Gpu
from .children import Completed
from .driver import Answer, Row
from .system import System, quoted

# The CSV is unquoted, so the free text comes last. The header stays on, as proof of a read.
GPU_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.total,memory.free,name", "--format=csv")
PROCESS_QUERY = ("nvidia-smi", "--query-compute-apps=gpu_uuid,pid,used_memory,process_name", "--format=csv")

_GPU_HEADER = r"index, uuid, memory\.total \[MiB\], memory\.free \[MiB\], name"
_PROCESS_HEADER = r"gpu_uuid, pid, used_(gpu_)?memory \[MiB\], process_name"
_UUID = r"GPU-[0-9A-Za-z-]+"
_SIZE = r"[0-9]{1,12} MiB"
_ABSENT = r"\[N/A\]|N/A|\[Not Supported\]"
_GPU_ROW = rf"([0-9]{{1,4}}), ({_UUID}), (?:({_SIZE}), ({_SIZE})|(?:{_ABSENT}), (?:{_ABSENT})), ([^\[].*)"
_PROCESS_ROW = rf"({_UUID}), ([0-9]{{1,10}}), (?:({_SIZE})|{_ABSENT}|\[Insufficient Permissions\]),(?: (.*))?"

# Bad arguments, no permission, no library, a missing function, off the bus, version mismatch.
_LASTING_EXITS = (2, 4, 12, 13, 15, 18)
_LASTING_WORDS = r"Insufficient Permissions|requires reset|GPU is lost|Unable to determine the device handle"


def ask_nvidia_smi(system: System) -> Answer:
    gpus, processes = system.start(GPU_QUERY), system.start(PROCESS_QUERY)
    return Answer("nvidia-smi", parse_gpus(gpus.finish()), parse_processes(processes.finish()))


def parse_gpus(done: Completed) -> list[Gpu]:
    gpus = []
    for line in _lines(done, _GPU_HEADER):
        match = re.fullmatch(_GPU_ROW, line)
        if not match:
            raise ReadError(f"nvidia-smi said: {quoted(line)}", lasting=bool(re.search(_LASTING_WORDS, line)))
        index, uuid, size, free, name = match.groups()
        gpus.append(Gpu(int(index), uuid, quoted(name), size is None, _bytes(size), _bytes(free)))
    return gpus


def parse_processes(done: Completed) -> list[Row]:
    rows: list[Row] = []
    for line in _lines(done, _PROCESS_HEADER):
        match = re.fullmatch(_PROCESS_ROW, line)
        if not match:
            raise _bad_process_line(line, after_a_row=bool(rows))
        uuid, pid, size, title = match.groups()
        known = title and not re.fullmatch(r"\[[^\]]*\]", title)  # [Not Found], [No data]
        rows.append(Row(uuid, int(pid), _bytes(size), title if known else None))
    return rows


def _bad_process_line(line: str, after_a_row: bool) -> ReadError:
    """Quote no more than is sure to be the driver's: a name can hold arguments, and line breaks."""
    if after_a_row and not line.startswith("Unable to determine the device handle"):
        return ReadError("nvidia-smi printed a line that is no process row; it is not quoted, as it may hold arguments")
    cells = ",".join(line.split(",")[:3])
    return ReadError(f"nvidia-smi said: {quoted(cells)}", lasting=bool(re.search(_LASTING_WORDS, cells)))


def _lines(done: Completed, header: str) -> Iterator[str]:
    """The lines below the header of a run that succeeded and was not cut short."""
    lines = [line.rstrip("\r") for line in done.stdout.split("\n") if line.strip()]
    has_header = bool(lines and re.fullmatch(header, lines[0]))
    if done.code != 0 or done.stderr.strip():
        words = done.stderr.strip() or ("" if has_header or not lines else lines[0])
        said = f": {quoted(words)}" if words else ""
        raise ReadError(f"nvidia-smi exited {done.code}{said}", lasting=done.code in _LASTING_EXITS)
    if not lines:
        raise ReadError("nvidia-smi printed nothing")
    if not has_header:
        raise ReadError(f"nvidia-smi said: {quoted(lines[0].split(',')[0])}")
    if not done.stdout.endswith("\n"):
        raise ReadError("nvidia-smi's output was cut short")
    return iter(lines[1:])


def _bytes(cell: str | None) -> int | None:
    return None if cell is None else int(cell.split()[0]) * MIB
