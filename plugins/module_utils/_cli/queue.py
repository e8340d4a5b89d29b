"""What the queue's unit runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from .._core.spelling import speak_to_the_shell
from .._jobs.queue.keeper import QueueKeeper
from .._jobs.queue.service import IS_EMPTY
from .._os.machine import Machine
from .console import warn
from .job_code import JOB_CODE
from .members import check_again
from .vacate_code import VACATE_CODE


def main(_arguments: Sequence[str]) -> int:
    speak_to_the_shell()
    QueueKeeper(Machine(), JOB_CODE, VACATE_CODE, partial(check_again, Machine()), warn).run()
    return IS_EMPTY
