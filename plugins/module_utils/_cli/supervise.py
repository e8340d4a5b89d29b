"""What a job's unit runs: `supervise ID` as its main process, and `finish ID` once it has stopped."""

from __future__ import annotations

from collections.abc import Sequence

from .._jobs.supervisor import Supervisor
from .._os.machine import Machine


def main(arguments: Sequence[str]) -> int:
    verb, job_id = arguments
    supervisor = Supervisor(Machine(), job_id)
    {"supervise": supervisor.supervise, "finish": supervisor.finish}[verb]()
    return 0
