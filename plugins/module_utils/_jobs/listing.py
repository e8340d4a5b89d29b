"""A host's jobs: those that run and wait, from the ledger, and those that have ended, from their logs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._core.errors import OptionError, Refused
from .._core.quantities import counted
from .._gate.queue import in_order
from .._gate.reading import Reading
from .._os.cgroups import read_cgroup
from .._os.machine import Machine
from .._state.job_names import job_name, job_unit_cgroup
from .._state.ledger import Ledger
from .._state.ledger_file import read_ledger
from .files import LOGS, JobFiles
from .job import NOT_RUN, Ending, JobInfo
from .queue.requests import is_queued
from .queue.service import UNIT

RUNNING, WAITING = "running", "waiting"
_SHORTEST_PREFIX = 4


class JobEntry(NamedTuple):
    id: str | None  # A lease that waits may have none.
    name: str | None
    state: str  # running, waiting, done, failed, aborted, not_run or lost
    holder: str | None
    label: str | None
    since: float | None  # When it started, or else when it was queued, by the wall clock.
    msg: str
    entry: str | None = None
    place: int | None = None
    runtime: float | None = None
    rc: int | None = None
    who: str | None = None  # Who asked. Only root can see that.
    member: int | None = None  # Their uid, if they asked without sudo.

    @property
    def goes_by(self) -> str | None:
        return job_name(self.name, self.label)

    @property
    def is_live(self) -> bool:
        return self.state in (RUNNING, WAITING)


def list_jobs(machine: Machine) -> list[JobEntry]:
    """List those that run, the queue in its order, and the rest with the newest first. Only root can see those."""
    ledger = read_ledger(machine)
    live = [*_running(machine, ledger), *_waiting(machine, ledger)]
    ids: list[str] = []
    with contextlib.suppress(OSError):
        ids = machine.list_folders(LOGS)
    ended = (_from_log(machine, job_id) for job_id in set(ids) - {each.id for each in live})
    return [*live, *sorted(filter(None, ended), key=lambda each: (not each.is_live, -(each.since or 0)))]


def find_job(jobs: Sequence[JobEntry], word: str) -> JobEntry:
    """Find a job by its id, name, label or the start of its id. Of several that have ended, take the newest."""
    exact = [job for job in jobs if word in (job.id, job.entry)]
    named = [job for job in jobs if word in (job.name, job.label)]
    begun = [job for job in jobs if len(word) >= _SHORTEST_PREFIX and (job.id or "").startswith(word)]
    found = exact[:1] or named or begun
    live = [job for job in found if job.is_live]
    if not found:
        raise OptionError("JOB", f"there is no job {word!r}; gpufleet jobs lists them")
    if live[1:]:
        ids = ", ".join(f"{job.id} ({job.state})" for job in live)
        raise OptionError("JOB", f"{word!r} stands for {counted(len(live), 'job')}; give one of the ids {ids}")
    return found[0]


def find_own_job(jobs: Sequence[JobEntry], word: str, member: int | None) -> JobEntry:
    """Find a job that this member has asked for. Without a member, the caller is root, and any job will do."""
    own = [job for job in jobs if member in (None, job.member)]
    try:
        return find_job(own, word)
    except OptionError:
        others = [job for job in jobs if job.is_live and job not in own]
        if other := next((job for job in others if word in (job.id, job.name, job.label)), None):
            raise Refused(
                f"The job {word} is {other.who or other.holder}'s. Only its caller and root can read or end it."
            ) from None
        raise


def _running(machine: Machine, ledger: Ledger) -> Iterator[JobEntry]:
    for lease in ledger.leases:
        for job in lease.jobs:
            info = JobFiles(machine, job.id).kept_info()
            granted = machine.clock() - machine.uptime() + lease.since
            name, label, entry = (info or lease).name, (info or lease).label, (info or lease).entry
            under = "" if name == lease.name else f"Under the lease {lease.name}."
            since = info.since if info else granted
            runtime = round(max(0, machine.clock() - since), 2)
            found = JobEntry(job.id, name, RUNNING, lease.holder, label, since, job.why or under, entry)
            yield found._replace(runtime=runtime, **_whose(info))


def _waiting(machine: Machine, ledger: Ledger) -> Iterator[JobEntry]:
    """List the queue. It has leases too, since they hold places in the same queue."""
    now = machine.uptime()
    for place, waiter in enumerate(in_order(Reading("", ledger=ledger, uptime=now)), 1):
        note, since = waiter.note, machine.clock() - now + waiter.since
        msg = "" if note is None else note.msg if note.is_job else f"A request for a lease. {note.msg}"
        info = JobFiles(machine, waiter.entry).kept_info() if waiter.entry else None
        label = note.label if note else info.label if info else None
        found = JobEntry(waiter.entry, waiter.name, WAITING, waiter.holder, label, since, msg, waiter.entry, place)
        yield found._replace(**_whose(info))


def _from_log(machine: Machine, job_id: str) -> JobEntry | None:
    """Describe a job from what is kept beside its log. The log of a job of release 0.1.0 has no job.json."""
    files = JobFiles(machine, job_id)
    info, ending = files.kept_info(), files.kept_result()
    if ending is None:
        if is_queued(machine, job_id):
            return _entry(job_id, info, WAITING, f"It is yet to be given its place by {UNIT.name}.")
        if read_cgroup(machine, job_unit_cgroup(job_id)):  # It is between two steps.
            return _entry(job_id, info, RUNNING, "")
        ending = files.kept_result()
    if ending is None:
        return info and _entry(
            job_id, info, "lost", "It left no result. The host has rebooted, or its unit was stopped."
        )
    return _entry(job_id, info, _state(ending), ending.msg)._replace(runtime=ending.runtime, rc=ending.rc)


def _entry(job_id: str, info: JobInfo | None, state: str, msg: str) -> JobEntry:
    if info is None:
        return JobEntry(job_id, None, state, None, None, None, msg)
    return JobEntry(job_id, info.name, state, info.holder, info.label, info.since, msg, info.entry, **_whose(info))


def _whose(info: JobInfo | None) -> dict[str, Any]:
    return {"who": info.who, "member": info.member} if info else {}


def _state(ending: Ending) -> str:
    if ending.cause == NOT_RUN:
        return NOT_RUN
    return "aborted" if ending.aborted else "failed" if ending.rc else "done"
