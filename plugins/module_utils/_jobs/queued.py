"""A detached job that has to wait. A unit of its own keeps its place, and starts it when its turn comes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._os.interpreter import trusted_python
from .._os.machine import PRIVATE, Machine
from .._os.system import quoted
from .._state.job_names import JOB_SLICE, queue_unit
from .files import JobFiles
from .guard import Code, Guard
from .job import NOT_RUN, REFUSED, Ending

_UNIT = (
    "Type=notify",
    "Restart=on-failure",
    "RestartForceExitStatus=SIGTERM SIGINT SIGHUP",
    f"Slice={JOB_SLICE[1:]}",
    "IgnoreOnIsolate=yes",
    "OOMScoreAdjust=-1000",
)
_TO_START = 100.0


def hand_over(machine: Machine, guard: Guard, options: Mapping[str, Any], until: float, code: bytes) -> None:
    """Start the unit that waits. The job has its place already, so jobs keep their order. `until` is an uptime."""
    request = {"options": {**options, "last_wait": guard.leasing.last_wait}, "until": until}
    argv = ["systemd-run", "--quiet", "--collect", f"--unit={queue_unit(guard.id)}"]
    argv += ["--description=A job of gpufleet.admission that waits for its turn"]
    argv += [*(f"--property={each}" for each in _UNIT), "--", trusted_python(machine, guard.warnings), "-I"]
    try:
        guard.files.prepare(guard.info())
        machine.write(guard.files.queue_code, code, PRIVATE)
        machine.write(guard.files.request, json.dumps(request).encode(), PRIVATE)
        done = machine.run([*argv, guard.files.queue_code, guard.id], _TO_START)
        if done.code:
            raise ReadError(f"systemd-run exited {done.code}: {quoted(done.stderr)}")
    except (OSError, ReadError) as error:
        guard.files.discard()
        guard.files.keep_result(Ending(REFUSED, NOT_RUN, "It could not be queued."))
        raise Refused(f"The job could not be queued: {error}") from None


def wait_and_start(machine: Machine, job_id: str, code: Code) -> None:
    """Wait for the job's turn, and start it.

    If this process dies it is started again, and finds its place. The request goes first, so no job runs twice.
    """
    files = JobFiles(machine, job_id)
    files.keep_from_ageing()
    request = json.loads(machine.read_optional(files.request) or "null")
    machine.notify("READY=1")
    if request is None:
        return
    try:
        guard = Guard(machine, request["options"], code, job_id)
        decision = guard.leasing.acquire(request["until"] - machine.uptime())
        machine.remove(files.request)
        if decision.lease is None:
            raise Refused(f"It gave up waiting. {decision.verdict.msg}")
        guard.start(decision.lease)
        machine.remove(files.queue_code)
    except (OptionError, Refused) as error:
        files.keep_result(files.kept_result() or Ending(REFUSED, NOT_RUN, str(error)))  # A cancel leaves its own.
        files.discard()
