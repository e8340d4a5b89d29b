"""What there is to say of one host, as short lines, from its `host_occupancy` fact.

`deadline in` is the time until this host restores by itself. For a member of a pair that starts after its peers, that
is a little later than the `open until` of a refusal.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.quantities import gib, span
from .._state.job_names import job_name
from .._state.record import FOR_JOBS
from .._workloads.units import restore_unit_name
from .serving import DOWN, PARTIAL, UP_STATES

Fact = Mapping[str, Any]

_OCCUPANTS_SHOWN = 3
_LATELY = 86400
_WATCHED = {"kill": "watched", "report": "watched, only to report", "jobs": "only jobs are watched"}


def troubles_of(fact: Fact) -> list[str]:
    """What somebody has to look at."""
    troubles = [fact["cause"]] if fact["cause"] else []
    if fact.get("serving") in (PARTIAL, DOWN):
        down = [each for each in fact["workloads"] if each["expected"] and each["state"] not in UP_STATES]
        troubles += [f"{each['name']} is {each['state'] if each['exists'] else 'absent'}" for each in down]
    if fact.get("unready"):
        troubles.append(f"not ready: {fact['unready']}")
    if fact.get("watchdog", {}).get("has_given_up"):
        troubles.append("THE WATCHDOG HAS GIVEN UP: run gpufleet.admission.restart")
    record = fact.get("vacate") or {}
    if record.get("problem"):
        troubles.append(record["problem"])
    if not record.get("restore_unit_running", True):
        troubles.append(f"THE HOST WILL NOT RESTORE ITSELF: run systemctl start {restore_unit_name(record['token'])}")
    return troubles


def details_of(fact: Fact) -> list[str]:
    """List the details that are not troubles."""
    details = [f"model {fact['model']}"] if fact.get("model") else []
    details += _vacate(fact["vacate"]) if fact.get("vacate") else []
    if "occupied" in fact["reasons"]:
        occupants = [each for each in (fact["occupant"], *fact["others"]) if each["kind"] != "vacate"]
        details += [_occupant(occupant) for occupant in occupants[:_OCCUPANTS_SHOWN]]
        if len(occupants) > _OCCUPANTS_SHOWN:
            details.append(f"and {len(occupants) - _OCCUPANTS_SHOWN} more")
    details += _leases(fact.get("leases", ()), fact.get("waiters", ()))
    if "overloaded" in fact["reasons"]:
        details.append(f"load {fact['load']:.2f} on {fact['cpus']} CPUs")
    if fact["verdict"] == "memory_short":
        short = fact["need"] + fact["headroom"] + fact["promised"] - fact["available"]
        details.append(f"short by {gib(short)}" + ("" if fact["short_gpu"] is None else f" on GPU {fact['short_gpu']}"))
    for last in fact.get("outcomes", ())[:1]:
        by = {"deadline": " at its deadline", "boot": " at boot", "operator": " by an operator"}.get(last["by"], "")
        details.append(f"last vacate {last['result'].replace('_', ' ')}{by}, {last['closed_at']}")
    return details + _watcher(fact.get("watcher"))


def _watcher(watcher: Fact | None) -> list[str]:
    if watcher is None:
        return []
    lately = [each for each in watcher["ended"][:1] if each["seconds_ago"] < _LATELY]
    return [_WATCHED[watcher["mode"]], *(f"{each['at']}: {each['msg']}" for each in lately)]


def _vacate(record: Fact) -> list[str]:
    who = ", ".join(filter(None, (record["subject"], record["holder"])))
    due = (
        "" if record["restored_by"] and record["seconds_left"] < 60 else f", deadline in {span(record['seconds_left'])}"
    )
    due = ", until its jobs have ended" if record["token"].startswith(FOR_JOBS) and not record["restored_by"] else due
    names = [each["name"] for each in record["workloads"]]
    return [
        f"{'hold' if record.get('hold') else 'vacate'} {f'({who}) ' if who else ''}{record['phase']}{due}",
        *(["open to everybody's jobs"] if record.get("open") else []),
        *([f"reason: {record['reason']!r}"] if record.get("reason") else []),
        f"to bring back: {', '.join(names) or 'nothing'}{', fenced' if record.get('fence') else ''}",
        *(["out of service"] if record.get("draining") else []),
    ]


def _leases(leases: Sequence[Fact], waiters: Sequence[Fact]) -> list[str]:
    lines = []
    for lease in leases[:_OCCUPANTS_SHOWN]:
        granted = lease["granted"]
        terms = [
            *(["exclusive"] if lease["exclusive"] else []),
            *([gib(granted["memory"])] if "memory" in granted else []),
            *([f"{granted['cpus']} CPUs"] if "cpus" in granted else []),
            *([f"GPU {'+'.join(map(str, granted['gpu_ids']))}"] if "gpus" in granted else []),
            "job running" if lease["jobs"] else f"{span(lease['seconds_left'] or 0)} left",
        ]
        if lease["jobs"] and lease["seconds_left"] is None:  # It is the job's own, so it goes by that.
            what = " ".join(filter(None, ("job", lease["jobs"][0], job_name(lease["name"], lease["label"]))))
            lines.append(f"{what} ({lease['holder']}) {', '.join(terms[:-1])}")
        else:
            lines.append(f"lease {lease['label'] or lease['name']} ({lease['holder']}) {', '.join(terms)}")
    if len(leases) > _OCCUPANTS_SHOWN:
        lines.append(f"and {len(leases) - _OCCUPANTS_SHOWN} more leases")
    return lines + ([f"{len(waiters)} waiting, first {waiters[0]['holder']}"] if waiters else [])


def _occupant(occupant: Fact) -> str:
    if occupant["kind"] == "process":
        container = occupant.get("container_name") or occupant["container"]
        about = ", ".join(filter(None, (f"pid {occupant['pid']}", occupant["user"], container)))
    elif occupant["kind"] == "slurm_job":
        about = occupant["user"]
    else:
        about = "" if occupant["state"] == "active" else occupant["state"]
    size = "" if occupant["gpu_memory"] is None else gib(occupant["gpu_memory"])
    noun = {"container": "container", "command": "workload", "slurm_job": "Slurm job"}.get(occupant["kind"])
    return " ".join(filter(None, (noun, occupant["name"] or "?", about and f"({about})", size)))
