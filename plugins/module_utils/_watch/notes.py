"""Writing the watcher's files under /run. Their space is taken when it is set up, and nothing here fails later."""

from __future__ import annotations

import contextlib
import json

from .._core.quantities import KIB
from .._os.machine import PUBLIC, Machine
from .._state.state_file import RUN_FOLDER
from .._state.watcher_files import ENDINGS_FILE, HEARTBEAT_FILE

FROZEN_FILE, OWED_FILE = f"{RUN_FOLDER}/watcher.frozen", f"{RUN_FOLDER}/watcher.owed"
_SIZES = {HEARTBEAT_FILE: 256, ENDINGS_FILE: 16 * KIB, FROZEN_FILE: 64 * KIB, OWED_FILE: 64}


def reserve_notes(machine: Machine) -> None:
    for path, size in _SIZES.items():
        if not machine.exists(path):
            machine.write(path, b"null".ljust(size), PUBLIC)


def write_note(machine: Machine, path: str, value: object) -> bool:
    """Write it in place, and tell whether that worked."""
    data = json.dumps(value).encode()
    with contextlib.suppress(OSError):
        if len(data) <= _SIZES[path]:
            machine.overwrite(path, data.ljust(_SIZES[path]))
            return True
    return False
