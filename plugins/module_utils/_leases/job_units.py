"""Asking after, and stopping, the units that the jobs of leases run in.

A job's unit has the supervisor as its main process, and the command in the cgroup `job` below it. The logger and the
sampler are forks of the supervisor, so that neither a full disk nor a hung driver can stall it. The command reaches the
supervisor in a file, since systemd would expand its `$` and `%`. `ExecStopPost=` runs `on_abort` if the supervisor
could not, and releases.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from .._core.errors import ReadError
from .._os.machine import Machine
from .._state.job_names import job_unit
from .._workloads.systemd.systemctl import manager_of
from .._workloads.units import UNKNOWN

_ANSWER_TIME = 60.0


def job_state(machine: Machine, job_id: str) -> str:
    try:
        return manager_of(machine, None, _ANSWER_TIME).show([job_unit(job_id)])[0]["ActiveState"]
    except ReadError:
        return UNKNOWN


def stop_jobs(machine: Machine, job_ids: Iterable[str], block: bool) -> None:
    """Stop the jobs' units. One that is not there has ended, or will find the ledger's mark when it starts."""
    if units := [job_unit(each) for each in job_ids]:
        with contextlib.suppress(ReadError):
            verb = ["stop"] if block else ["stop", "--no-block"]
            manager_of(machine, None, 3 * _ANSWER_TIME).run(verb, units)
