"""Ending a job that runs, or taking a request out of the queue."""

from __future__ import annotations

import json

from .._core.errors import Refused
from .._gate.events import Event
from .._leases.ending import cancel_job, cancel_waiter
from .._leases.job_units import stop_jobs
from .._leases.store import LedgerStore
from .._os.machine import PUBLIC, Machine
from .._state.ledger_file import old_note_path, read_ledger, read_old_note
from .files import JobFiles
from .job import NOT_RUN, REFUSED, Ending
from .listing import RUNNING, WAITING, JobEntry, find_own_job, list_jobs
from .queue.places import without_places
from .queue.requests import end_request


def cancel(machine: Machine, word: str, who: str, member: int | None = None) -> tuple[JobEntry, str]:
    """Cancel a job, under the ledger's lock so that it cannot start meanwhile. Returns it and what became of it."""
    store = LedgerStore(machine)
    with store.locked():
        job = find_own_job(list_jobs(machine), word, member)
        if job.state == WAITING:
            _take_out_of_queue(machine, store, job, who)
        elif job.state == RUNNING:
            store.save_best_effort(cancel_job(read_ledger(machine), machine.uptime(), job.id or "", who))
        else:
            return job, f"{job.name or job.id} has ended already. {job.msg}"
    msg = f"Cancelled {job.name}, which was {job.state}."
    details = {"job": job.id, "name": job.name, "holder": job.holder}
    machine.log(Event("cancelled", msg, who, reason=job.label, details=details).entry())
    if job.state == RUNNING:
        stop_jobs(machine, [job.id or ""], block=True)
        if read_ledger(machine).job(job.id or "") and JobFiles(machine, job.id or "").kept_info():
            msg += " It has yet to end, and keeps its lease until it does."
    return job, msg


def _take_out_of_queue(machine: Machine, store: LedgerStore, job: JobEntry, who: str) -> None:
    key = job.name or "", job.holder or "", job.entry
    job_id, ending = job.id or "", Ending(REFUSED, NOT_RUN, f"It was cancelled by {who} while it waited.")
    if JobFiles(machine, job_id).kept_info() and end_request(machine, job_id, ending):  # The command has queued it.
        store.save_best_effort(without_places(read_ledger(machine), [key]))
        return
    if note := read_old_note(machine, key):
        path = old_note_path(key)
        try:
            machine.write(path, json.dumps([*note, who]).encode(), PUBLIC)
        except OSError as error:
            raise Refused(f"Nothing was cancelled, since {path} could not be written: {error.strerror}.") from None
    store.save_best_effort(cancel_waiter(read_ledger(machine), machine.uptime(), key, who))
