"""What a job's unit runs: `watch ID` as its main process, and `finish ID` once it has stopped."""

from __future__ import annotations

from collections.abc import Sequence

from .._jobs.watcher import Watcher
from .._os.machine import Machine


def main(arguments: Sequence[str]) -> int:
    verb, job_id = arguments
    watcher = Watcher(Machine(), job_id)
    {"watch": watcher.watch, "finish": watcher.finish}[verb]()
    return 0
