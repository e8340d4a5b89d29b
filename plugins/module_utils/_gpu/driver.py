"""What the NVIDIA driver answers, in the one shape that NVML and nvidia-smi are both brought to."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.errors import ReadError
from .._core.figures import Gpu
from .._core.spelling import either


class Row(NamedTuple):
    """One process on one GPU."""

    uuid: str
    pid: int
    memory: int | None
    title: str | None  # Can be a whole command line, so it must not leave the readers.


class Answer(NamedTuple):
    source: str
    gpus: list[Gpu]
    rows: list[Row]


LOST = "a GPU has failed or fallen off the bus, so reset it or reboot"
BAD_INFOROM = "a GPU's infoROM is corrupt, so power-cycle the host, and have the GPU serviced if that does not mend it"


def failed(said: str, remedy: str) -> ReadError:
    return ReadError(f"{said.rstrip('.')}; {remedy}", permanent=True)


def check_uuid(uuid: str) -> None:
    """Refuse a Jetson. Its UUID has no `GPU-`, and its driver answers for the processes as if there were none."""
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid):
        remedy = either("set gpu_check: none, and list units", "pass --gpu-check none, and list --units")
        raise failed("this is a Jetson, whose driver does not list GPU processes", remedy)
