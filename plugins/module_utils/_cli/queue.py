"""What the unit of a detached job runs while that waits. Its one argument is the job's id."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.spelling import speak_to_the_shell
from .._jobs.queued import wait_and_start
from .._os.machine import Machine
from .job_code import JOB_CODE


def main(arguments: Sequence[str]) -> int:
    speak_to_the_shell()
    wait_and_start(Machine(), arguments[0], JOB_CODE)
    return 0
