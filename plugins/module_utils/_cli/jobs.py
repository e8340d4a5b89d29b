"""gpufleet jobs, logs and cancel"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError
from .._core.quantities import span
from .._core.text import aligned, printable
from .._core.times import timestamp
from .._jobs import cancel as cancelling
from .._jobs.files import JobFiles
from .._jobs.listing import WAITING, JobEntry, find_own_job, list_jobs
from .._os.machine import Machine
from .console import report, say, warn
from .flags import Verb
from .following import Follower
from .members import needs_root

_RECENT, _WIDTH = 10, 60
_POLL, _POLLS_PER_LOOK = 0.1, 5


def jobs(options: Mapping[str, Any]) -> int:
    machine = Machine()
    member = _member(options)
    found = [job for job in list_jobs(machine) if job.is_live or member in (None, job.member)]
    shown = found if options.get("all") else found[: sum(job.is_live for job in found) + _RECENT]
    warnings = [] if machine.uid() == 0 else ["Only root sees the jobs that have ended; use sudo."]
    rows = [row for job in shown for row in _rows(job)]
    lines = aligned([["ID", "NAME", "STATE", "HOLDER", "SINCE", "RAN", "DETAIL"], *rows]) if rows else ["No jobs."]
    if older := len(found) - len(shown):
        lines.append(f"--all shows {older} more.")
    report({"jobs": list(map(_as_data, shown)), "warnings": warnings}, options["json"], "\n".join(lines))
    return 0


def logs(options: Mapping[str, Any]) -> int:
    machine, word = _as_root("logs", options)
    if options["json"]:
        raise OptionError("--json", "is not a flag of logs, which prints the job's own output")
    job = find_own_job(list_jobs(machine), word, _member(options))
    if job.state == WAITING:
        warn(f"waiting: {job.msg}")
    while options.get("follow") and job.state == WAITING:
        machine.sleep(_POLLS_PER_LOOK * _POLL)
        job = _again(machine, job, _member(options))
    follower = Follower(JobFiles(machine, job.id or ""))
    while follower.catch_up() and options.get("follow") and job.is_live:
        for _poll in range(_POLLS_PER_LOOK):
            machine.sleep(_POLL)
            follower.catch_up()
        job = _again(machine, job, _member(options))
    if not job.is_live:
        warn(job.msg)
    return 0


def cancel(options: Mapping[str, Any]) -> int:
    machine, word = _as_root("cancel", options)
    job, msg = cancelling.cancel(machine, word, options["caller"], _member(options))
    if options["json"]:
        report({"job": job.id, "cancelled": job.is_live, "msg": msg}, as_json=True)
    else:
        say(printable(msg))
    return 0


JOB_VERBS = {
    "jobs": Verb(jobs, {"all": {"type": "bool"}}),
    "logs": Verb(logs, {"follow": {"type": "bool", "short": "f"}}),
    "cancel": Verb(cancel, {}),
}


def _as_root(verb: str, options: Mapping[str, Any]) -> tuple[Machine, str]:
    machine = Machine()
    if len(options["argv"]) != 1:
        raise OptionError(verb, "takes the name or the id of one job; gpufleet jobs lists them")
    if machine.uid() != 0:
        raise OptionError(verb, needs_root(machine))
    return machine, options["argv"][0]


def _member(options: Mapping[str, Any]) -> int | None:
    member = options["shell"].member
    return member.uid if member else None


def _again(machine: Machine, job: JobEntry, member: int | None) -> JobEntry:
    """Look the job up again. A play's job gets another id when it starts, and leaves nothing if it never does."""
    try:
        return find_own_job(list_jobs(machine), job.id or job.name or "", member)
    except OptionError:
        return job._replace(state="gone", msg="It has left the queue without running a job.")


def _rows(job: JobEntry) -> list[list[str]]:
    state = f"{job.state} #{job.place}" if job.place else job.state.replace("_", " ")
    since, ran = job.since and timestamp(job.since), job.runtime is not None and span(job.runtime)
    holder = job.holder if job.who in (None, job.holder) else f"{job.who} ({job.holder})"
    cells = [str(cell or "-") for cell in (job.id, job.goes_by, state, holder, since, ran)]
    texts = filter(None, (job.label != job.goes_by and job.label, job.msg))
    details = [line for text in texts for line in textwrap.wrap(printable(text), _WIDTH, break_on_hyphens=False)]
    return [[*cells, "".join(details[:1])], *([*[""] * len(cells), line] for line in details[1:])]


def _as_data(job: JobEntry) -> dict[str, Any]:
    data = {**job._asdict(), "since": job.since and timestamp(job.since)}
    del data["entry"], data["member"]
    return data
