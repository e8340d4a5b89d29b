"""What each waiter waits for, and whether it has been cancelled. It is beside the ledger, whose format is fixed."""

from __future__ import annotations

import json
import zlib

from .._os.system import System
from .._state.ledger import Ledger, WaitNote
from .._state.state_file import RUN_FOLDER

NOTES = f"{RUN_FOLDER}/waiting"


def note_path(name: str, holder: str, entry: str | None) -> str:
    return f"{NOTES}/{zlib.crc32(json.dumps([name, holder, entry]).encode()):08x}"


def read_note(system: System, path: str) -> WaitNote | None:
    """A waiter of release 0.1.0 has none."""
    try:
        return WaitNote(*json.loads(system.read(path)))
    except (OSError, TypeError, ValueError):
        return None


def with_notes(system: System, ledger: Ledger) -> Ledger:
    waiters = (
        each._replace(note=read_note(system, note_path(each.name, each.holder, each.entry))) for each in ledger.waiters
    )
    return ledger._replace(waiters=tuple(waiters))
