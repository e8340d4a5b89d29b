"""A host read and judged for people: the facts behind `status`, the page and the metrics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._gate.admission import judge_occupancy
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings
from .._os.system import System
from .._slurm.reader import read_with_slurm
from .facts import occupancy_fact


def read_occupancy(
    system: System, settings: Settings, request: Request, more: Callable[[Reading], dict[str, Any]] | None = None
) -> dict[str, Any]:
    """Read and judge the host, and return its fact. `more` adds keys to the fact."""
    reading = read_with_slurm(system, settings)
    return {**occupancy_fact(reading, judge_occupancy(reading, settings, request)), **(more(reading) if more else {})}
