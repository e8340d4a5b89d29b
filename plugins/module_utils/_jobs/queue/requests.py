"""The jobs that wait: one file each, on the disk so that it outlasts a reboot, and for root alone."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._os.machine import PRIVATE, Machine
from ..._state.codec import each, fields
from ..._state.ledger import WaiterKey
from ..._state.state_file import FOLDER
from ..files import JobFiles
from ..job import Ending

QUEUE = f"{FOLDER}/queue"


class QueuedJob(NamedTuple):
    """What the queue keeps in memory of a job. It has nothing of the command."""

    id: str
    name: str
    holder: str
    entry: str | None
    label: str | None
    caller: str
    priority: int
    boot: str
    since: float  # The uptime at which it was queued, in that boot.
    queued: float  # These two are by the wall clock.
    until: float
    terms: str  # The same for all jobs that the host would answer alike.
    vacates: bool = False
    passes: bool = False  # It may be granted before those that are ahead of it.
    served: tuple[str, ...] = ()  # The workloads that ran when it was queued, and so may start at a boot.
    client: tuple[int, str] | None = None  # The pid and the start time of the command that waits for it.
    last_wait: str | None = None

    @property
    def key(self) -> WaiterKey:
        return self.name, self.holder, self.entry


class Request(NamedTuple):
    job: QueuedJob
    options: Mapping[str, Any]  # Those of the guarded command.
    vacate: Mapping[str, Any] | None = None  # Those of the vacate around it.


_job = fields(
    QueuedJob,
    "id name holder entry label caller priority boot since queued until terms vacates passes last_wait",
    served=each(),
    client=each(),
)
_request = fields(Request, "options vacate", job=_job)


def save_request(machine: Machine, request: Request) -> None:
    data = json.dumps({"version": 1, "request": _request.write(request)})
    machine.write(_path(request.job.id), data.encode(), PRIVATE)


def read_request(machine: Machine, job_id: str) -> Request | None:
    """Read a job's request, or give None if it is gone or damaged."""
    try:
        request: Request = _request.read(json.loads(machine.read(_path(job_id)))["request"])
        return request
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        return None


def queued_ids(machine: Machine) -> list[str]:
    names = machine.list_dir(QUEUE) if machine.exists(QUEUE) else ()
    return [name.removesuffix(".json") for name in names if name.endswith(".json")]


def count_vacating(machine: Machine) -> int:
    """Count the jobs that wait with --vacate."""
    requests = (read_request(machine, job_id) for job_id in queued_ids(machine))
    return sum(request.job.vacates for request in requests if request)


def is_queued(machine: Machine, job_id: str) -> bool:
    return machine.exists(_path(job_id))


def take_request(machine: Machine, job_id: str) -> bool:
    """Remove the request. Of the queue, a cancel and a Ctrl-C, only the one that has removed it decides its fate."""
    try:
        os.rename(_path(job_id), taken := f"{QUEUE}/{job_id}.taken")
    except FileNotFoundError:
        return False
    with contextlib.suppress(FileNotFoundError):  # The queue may have left, with its folder.
        machine.remove(taken)
    return True


def end_request(machine: Machine, job_id: str, ending: Ending) -> bool:
    """Take the request of a job that will not run, and list the job with this ending. Tells whether it was there."""
    files = JobFiles(machine, job_id)
    files.keep_result(ending)  # This comes first: with neither a result nor a request, a job looks lost.
    if not take_request(machine, job_id):
        return False
    files.discard()
    return True


def _path(job_id: str) -> str:
    return f"{QUEUE}/{job_id}.json"
