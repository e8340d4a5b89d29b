"""The process on this host that has opened the record. If that is killed, the host restores at once."""

from __future__ import annotations

import contextlib
import json
import os

from .._os.lineage import start_time
from .._os.machine import PRIVATE, Machine
from .._state.state_file import RUN_FOLDER


def _path(token: str) -> str:
    return f"{RUN_FOLDER}/caller-{token}"


def attend(machine: Machine, token: str) -> None:
    with contextlib.suppress(OSError):  # The deadline remains.
        machine.write(_path(token), json.dumps([os.getpid(), start_time(machine, os.getpid())]).encode(), PRIVATE)


def leave(machine: Machine, token: str) -> None:
    machine.remove(_path(token))


def is_deserted(machine: Machine, token: str) -> bool:
    pid, start = json.loads(machine.read_optional(_path(token)) or "[0, null]")
    return bool(pid) and start_time(machine, pid) != start
