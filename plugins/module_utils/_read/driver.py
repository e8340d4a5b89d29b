"""What the NVIDIA driver answers, in the one shape that NVML and nvidia-smi are both brought to."""

from __future__ import annotations

from typing import NamedTuple

from .._model.reading import Gpu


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
