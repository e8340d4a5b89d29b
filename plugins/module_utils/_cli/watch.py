"""What the watcher's unit runs: `watch` as its main process, and `thaw` once that has ended."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Sequence

from .._os.machine import Machine
from .._watch.freezer import Freezer
from .._watch.notes import reserve_notes

# After these the next watcher is there in a moment, and a runaway is better left frozen for it.
_KILLED = ("signal", "watchdog", "core-dump", "oom-kill")


def main(arguments: Sequence[str]) -> int:
    return {"watch": _watch, "thaw": _thaw}[arguments[0]](Machine())


def _watch(machine: Machine) -> int:
    from .._watch.watcher import SIGNALS, Watcher

    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    reserve_notes(machine)
    with contextlib.suppress(Exception):  # So that no fork has to load it from a disk that is thrashing.
        machine.pynvml()
    watcher = Watcher(machine)
    machine.stay_in_memory()
    return watcher.run()


def _thaw(machine: Machine) -> int:
    """The next watcher waits for this, so it loads little."""
    if os.environ.get("SERVICE_RESULT") not in _KILLED:
        Freezer(machine).thaw_all()
        from .._watch.service import remove_unused_code

        remove_unused_code(machine)
    return 0
