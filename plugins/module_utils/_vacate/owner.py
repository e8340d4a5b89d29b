"""The one process that is at work on the record, and who may take over from it.

The lock is held only to change the owner and to save, and readers take none. An owner says when it is only waiting. A
higher rank may then take over: the way down gives way to the host's own restore, and that to a caller's. Abandoning
takes over at any time, and anybody may from a process that is dead or stopped. Whoever was overtaken finds that out
before its next save or after its next pause, and begins its step anew. A step keeps the lock throughout if an older
release opened the record, since that one's pinned code knows no owner, or if `/run` is full.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import NamedTuple

from .._os.lineage import start_time
from .._os.machine import PRIVATE, Machine
from .._state.state_file import RUN_FOLDER

OWNER_FILE = f"{RUN_FOLDER}/vacate.owner"
GOING_DOWN, OWN_RESTORE, CALLERS_RESTORE, ABANDONING = range(4)  # The ranks, the lowest first.
_WHAT = ("Another step of a vacate", "The host's own restore", "Another restore", "Another call that abandons it")


class Owner(NamedTuple):
    id: str
    pid: int
    pid_start: str | None
    rank: int
    is_waiting: bool = False  # It only reads and sleeps, so it can be left at that.

    def __str__(self) -> str:
        return f"{_WHAT[self.rank]} (pid {self.pid})"

    def gives_way_to(self, rank: int) -> bool:
        """Equals never take over from each other, or neither might finish."""
        return rank > self.rank and (self.is_waiting or rank == ABANDONING)

    def is_at_work(self, machine: Machine) -> bool:
        """Tell whether the owner is at work. One that has died is not, and nor is one that Ctrl-Z has stopped."""
        is_stopped = machine.read_optional(f"/proc/{self.pid}/stat").rpartition(")")[2].startswith(" T")
        return self.pid_start is not None and start_time(machine, self.pid) == self.pid_start and not is_stopped


def this_process(machine: Machine, rank: int) -> Owner:
    return Owner(os.urandom(8).hex(), os.getpid(), start_time(machine, os.getpid()), rank)


def read_owner(machine: Machine) -> Owner | None:
    try:
        return Owner(*json.loads(machine.read(OWNER_FILE)))
    except (OSError, TypeError, ValueError):
        return None


def write_owner(machine: Machine, owner: Owner | None) -> bool:
    """Name the owner, or say that there is none. Tells whether that could be done."""
    with contextlib.suppress(OSError):
        if owner:
            machine.write(OWNER_FILE, json.dumps(owner).encode(), PRIVATE)
        else:
            machine.remove(OWNER_FILE)
        return True
    return False
