"""GPUs and their compute processes, from nvidia-smi. A line that is not understood is never skipped."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._core.errors import ReadError
from .._core.figures import Gpu
from .._core.quantities import MIB
from .._os.children import Completed
from .._os.system import System, quoted
from .driver import BAD_INFOROM, LOST, Answer, Row, check_uuid, failed

# An unknown field fails the whole query, so one of these that the driver lacks is left out of the next.
_NEWER_FIELDS = ("compute_mode", "mig.mode.current", "gpu_recovery_action")
# The CSV is unquoted, so the free text comes last. The header stays on, as proof of a read.
PROCESS_QUERY = ("nvidia-smi", "--query-compute-apps=gpu_uuid,pid,used_memory,process_name", "--format=csv")

_GPU_HEADER = (
    r"index, uuid, memory\.total \[MiB\], memory\.free \[MiB\], "
    r"(compute_mode, )?(mig\.mode\.current, )?(gpu_recovery_action, )?name"
)
_PROCESS_HEADER = r"gpu_uuid, pid, used_(gpu_)?memory \[MiB\], process_name"
_UUID = r"GPU-[0-9A-Za-z-]+"
_SIZE = r"[0-9]{1,12} MiB"
_ABSENT = r"\[N/A\]|N/A|\[Not Supported\]"
_GPU_ROW = rf"([0-9]{{1,4}}), ({_UUID}), (?:({_SIZE}), ({_SIZE})|(?:{_ABSENT}), (?:{_ABSENT})), %s([^\[].*)"
_NEWER_CELL = rf"(?:{_ABSENT}|\[(?:Insufficient Permissions|Function Not Found)\]|([A-Za-z][\w ]{{0,40}})), "
_PROCESS_ROW = rf"({_UUID}), ([0-9]{{1,10}}), (?:({_SIZE})|{_ABSENT}|\[Insufficient Permissions\]),(?: (.*))?"

# Bad arguments, no permission, no library, a missing function, version mismatch.
_PERMANENT_EXITS = (2, 4, 12, 13, 18)
_REMEDIES = {14: BAD_INFOROM, 15: LOST}
_LOST_WORDS = ("requires reset", "GPU is lost", "Unable to determine the device handle")
_HARMLESS_ACTIONS = ("none", "drain p2p", "recover imex domain")


def ask_nvidia_smi(system: System) -> Answer:
    fields = list(_NEWER_FIELDS)
    gpus, processes = system.start(_gpu_query(fields)), system.start(PROCESS_QUERY)
    done = gpus.finish()
    while unknown := [field for field in fields if done.code == 2 and f'"{field}"' in done.stdout + done.stderr]:
        fields.remove(unknown[0])
        done = system.run(_gpu_query(fields))
    return Answer("nvidia-smi", parse_gpus(done), parse_processes(processes.finish()))


def _gpu_query(newer: Sequence[str]) -> tuple[str, ...]:
    fields = ",".join(("index", "uuid", "memory.total", "memory.free", *newer, "name"))
    return "nvidia-smi", f"--query-gpu={fields}", "--format=csv"


def parse_gpus(done: Completed) -> list[Gpu]:
    header, *lines = _lines(done, _GPU_HEADER)
    newer = [field for field in _NEWER_FIELDS if field in header]
    gpus = []
    for line in lines:
        match = re.fullmatch(_GPU_ROW % (_NEWER_CELL * len(newer)), line)
        if not match:
            check_uuid("".join(line.split(", ")[1:2]))
            raise _error(f"nvidia-smi said: {quoted(line)}")
        index, uuid, size, free, *cells, name = match.groups()
        words = {field: cell.lower() for field, cell in zip(newer, cells) if cell}
        gpu = Gpu(int(index), uuid, quoted(name), size is None, _bytes(size), _bytes(free), words.get("compute_mode"))
        action = _recovery_action(words.get("gpu_recovery_action", "none"))
        gpus.append(gpu._replace(mig=words.get("mig.mode.current") == "enabled", recovery_action=action))
    return gpus


def _recovery_action(words: str) -> str | None:
    """Parse the recovery action. Words that are not known to be harmless are kept, and so make the GPU unusable."""
    if words in _HARMLESS_ACTIONS:
        return None
    return next((action for action in ("reboot", "reset") if action in words), words)


def parse_processes(done: Completed) -> list[Row]:
    rows: list[Row] = []
    for line in _lines(done, _PROCESS_HEADER)[1:]:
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
    return _error(f"nvidia-smi said: {quoted(cells)}")


def _error(said: str, code: int = 0) -> ReadError:
    remedy = _REMEDIES.get(code) or (BAD_INFOROM if "infoROM" in said else None)
    if remedy or any(words in said for words in _LOST_WORDS):
        return failed(said, remedy or LOST)
    return ReadError(said, permanent=code in _PERMANENT_EXITS or "Insufficient Permissions" in said)


def _lines(done: Completed, header: str) -> list[str]:
    """The header and the rows of a run that succeeded and was not cut short."""
    lines = [line.rstrip("\r") for line in done.stdout.split("\n") if line.strip()]
    has_header = bool(lines and re.fullmatch(header, lines[0]))
    if done.code != 0 or done.stderr.strip():
        # A row can hold arguments, so below a header only what is sure to be the driver's is quoted.
        own = [line for line in lines if not has_header or line.startswith(("Unable to determine the", "WARNING: inf"))]
        words = done.stderr.strip() or "".join(own[:1])
        said = f": {quoted(words)}" if words else ""
        raise _error(f"nvidia-smi exited {done.code}{said}", done.code)
    if not lines:
        raise ReadError("nvidia-smi printed nothing")
    if not has_header:
        raise _error(f"nvidia-smi said: {quoted(lines[0].split(',')[0])}")
    if not done.stdout.endswith("\n"):
        raise ReadError("nvidia-smi's output was cut short")
    return lines


def _bytes(cell: str | None) -> int | None:
    return None if cell is None else int(cell.split()[0]) * MIB
