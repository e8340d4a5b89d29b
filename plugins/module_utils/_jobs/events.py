"""The journal's entry for the end of a job."""

from __future__ import annotations

from .._core.quantities import gib
from .._gate.events import Event
from .job import Ending, JobInfo


def of_ending(job_id: str, info: JobInfo, ending: Ending) -> Event:
    """Make the entry for a job's end. It leaves out the warnings, one of which names the program of `on_abort`."""
    peak = "" if ending.peak.memory is None else f" It peaked at {gib(ending.peak.memory)}."
    details = {name: getattr(ending, name) for name in ("rc", "cause", "runtime", "lowest_available")}
    details.update(job=job_id, name=info.name, holder=info.holder)
    details.update(need_memory=info.need_memory, peak_memory=ending.peak.memory)
    msg = f"Job {info.name}: {ending.msg}{peak}"
    return Event("job_ended", msg, info.who, info.subject, info.label, details, ending.rc != 0)
