"""What the host's watcher shows of itself. The files are in memory, so a full disk is no obstacle."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from .._os.system import System
from .codec import Codec, each, fields
from .state_file import RUN_FOLDER

WATCHER_UNIT = "gpufleet-watcher.service"
HEARTBEAT_FILE, ENDINGS_FILE = f"{RUN_FOLDER}/watcher.alive", f"{RUN_FOLDER}/watcher.endings"
JOBS_ONLY = "jobs"  # What `watch: off` leaves, and all that is watched by itself where memory is not unified.
_SILENT = 5.0


class Heartbeat(NamedTuple):
    at: float  # An uptime.
    pid: int
    release: str
    mode: str  # kill, report or JOBS_ONLY
    always: bool


class Kill(NamedTuple):
    """Something that the watcher has ended."""

    at: float  # An uptime.
    msg: str
    available: int
    level: int  # The one that it fell under.
    level_name: str
    job: str | None = None
    number: int = 1  # Since the boot.


HEARTBEAT = fields(Heartbeat, "at pid release mode always")
KILLS = each(fields(Kill, "at msg available level level_name job number"))


def read_heartbeat(system: System) -> Heartbeat | None:
    """Read it, if the watcher is at work."""
    beat: Heartbeat | None = _read(system, HEARTBEAT_FILE, HEARTBEAT)
    return beat if beat and system.uptime() - beat.at < _SILENT else None


def read_kills(system: System) -> list[Kill]:
    """Read the last few, the oldest first."""
    return list(_read(system, ENDINGS_FILE, KILLS) or ())


def count_of(kills: list[Kill]) -> int:
    """Count the endings since the boot, of which these are the last."""
    return kills[-1].number if kills else 0


def kill_messages(system: System, since: float) -> list[str]:
    """Say what was ended from that uptime on, jobs aside: a job's own result says that of the job."""
    return [kill.msg for kill in read_kills(system) if kill.at >= since and not kill.job]


def _read(system: System, path: str, codec: Codec) -> Any:
    try:
        return codec.read(json.loads(system.read(path)))
    except (AttributeError, OSError, TypeError, ValueError):
        return None
