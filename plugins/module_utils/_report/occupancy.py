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
from .._state.watcher_files import count_of, read_heartbeat, read_kills
from .facts import occupancy_fact


def read_occupancy(
    system: System, settings: Settings, request: Request, more: Callable[[Reading], dict[str, Any]] | None = None
) -> dict[str, Any]:
    """Read and judge the host, and return its fact. `more` adds keys to the fact."""
    reading = read_with_slurm(system, settings)
    fact = occupancy_fact(reading, judge_occupancy(reading, settings, request))
    return {
        **fact,
        "watcher": watcher_fact(system),
        "endings": count_of(read_kills(system)),
        **(more(reading) if more else {}),
    }


def watcher_fact(system: System) -> dict[str, Any] | None:
    """Describe the watcher, or give None if the host is not watched."""
    beat, now = read_heartbeat(system), system.uptime()
    if beat is None:
        return None
    ended = [
        {"at": system.timestamp(kill.at - now), "seconds_ago": round(now - kill.at), "msg": kill.msg}
        for kill in read_kills(system)
    ]
    return {"mode": beat.mode, "always": beat.always, "ended": ended[::-1]}
