"""A host's `host_occupancy` fact in Prometheus's text format.

Labels have only what the inventory lists or this file spells out, so their number is bounded. What could not be read
is left out, and is never shown as 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._core.text import printable
from .._core.times import parse_time
from .._core.version import VERSION
from .._gate.verdict import MEMORY_SHORT, NOT_READ, OCCUPIED, OVERLOADED, QUEUED, UNOCCUPIED
from .details import Fact
from .serving import DOWN, NOTHING_LISTED, PARTIAL, READY, UNKNOWN, UNREADY, UP, UP_STATES, VACATED
from .shares import KINDS

_VERDICTS = (UNOCCUPIED, OCCUPIED, OVERLOADED, MEMORY_SHORT, QUEUED, NOT_READ)
_SERVING = (UP, PARTIAL, DOWN, VACATED, NOTHING_LISTED, UNKNOWN)

Sample = tuple[Mapping[str, object], "float | None"]


class Metric(NamedTuple):
    name: str
    help: str
    samples: Sequence[Sample]


def metrics_text(fact: Fact, now: float) -> str:
    lines = []
    parts = (_guardians, _memory, _workloads, _record, _leases)
    for metric in (*_reading(fact, now), *(metric for part in parts for metric in part(fact))):
        name = f"gpufleet_{metric.name}"
        series = {_labels(labels): value for labels, value in metric.samples if value is not None}
        if series:
            lines += [
                f"# HELP {name} {metric.help}",
                f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}",
            ]
            lines += [f"{name}{labels} {round(value)}" for labels, value in series.items()]
    return "".join(f"{line}\n" for line in lines)


def _one(name: str, help_text: str, value: float | None) -> Metric:
    return Metric(name, help_text, [({}, value)])


def _labels(labels: Mapping[str, object]) -> str:
    texts = {name: printable("" if value is None else value) for name, value in labels.items()}
    escaped = {name: text.replace("\\", "\\\\").replace('"', '\\"') for name, text in texts.items()}
    return "{" + ",".join(f'{name}="{text}"' for name, text in escaped.items()) + "}" if labels else ""


def _reading(fact: Fact, now: float) -> Iterator[Metric]:
    serving = fact.get("serving", UNKNOWN)
    yield Metric("info", "The release, and the host's owner.", [({"version": VERSION, "owner": fact["owned_by"]}, 1)])
    yield _one("read_timestamp_seconds", "When these metrics were made.", now)
    yield _one("read_success", "Whether the whole host could be read. If not, every gate refuses.", not fact["cause"])
    verdicts = [({"verdict": each}, each == fact["verdict"]) for each in _VERDICTS]
    yield Metric("verdict", "What a request for the whole host is told.", verdicts)
    state = UP if serving in (READY, UNREADY) else serving
    states = [({"state": "none" if each == NOTHING_LISTED else each}, each == state) for each in _SERVING]
    yield Metric("serving", "The state of the listed workloads as a whole.", states)
    is_ready = serving == READY if serving in (READY, UNREADY) else None
    yield _one("ready", "Whether the probes pass, or the server is seen to be busy.", is_ready)
    yield Metric(
        "model", "The model that serves, by name.", [({"model": fact.get("model")}, 1)] * bool(fact.get("model"))
    )


def _guardians(fact: Fact) -> Iterator[Metric]:
    yield _one(
        "watcher_endings_total", "How often the watcher has ended something since the boot.", fact.get("endings")
    )
    if "watchdog" in fact and not fact["cause"]:
        yield _one("watchdog_given_up", "Whether the watchdog has given up.", fact["watchdog"]["has_given_up"])
    mode = (fact.get("watcher") or {}).get("mode")
    modes = [({"mode": each}, each == mode) for each in ("kill", "report", "jobs")]
    yield Metric("watched", "Whether the watcher runs, by what it may do.", modes)


def _memory(fact: Fact) -> Iterator[Metric]:
    if memory := fact["memory"]:
        shares = fact["memory_shares"]
        used = [({"kind": kind}, sum(each["memory"] for each in shares if each["kind"] == kind)) for kind in KINDS]
        yield _one("memory_size_bytes", "MemTotal.", memory["total"])
        yield _one("memory_available_bytes", "MemAvailable.", memory["available"])
        yield _one("memory_promised_bytes", "What leases and workloads have yet to take of it.", fact["promised"])
        yield _one("memory_headroom_bytes", "What is kept free above every need.", fact["headroom"])
        yield Metric("memory_used_bytes", "What is not available, by who has it.", used)
    gpus = [({"gpu": gpu["index"]}, gpu) for gpu in fact.get("gpus") or ()]
    yield Metric("gpu_memory_size_bytes", "A GPU's own memory.", [(it, gpu["memory_total"]) for it, gpu in gpus])
    yield Metric("gpu_memory_free_bytes", "What is free of that.", [(it, gpu["memory_free"]) for it, gpu in gpus])
    if fact.get("gpu_processes") is not None:
        yield _one("gpu_processes", "The compute processes on the GPUs.", len(fact["gpu_processes"]))


def _workloads(fact: Fact) -> Iterator[Metric]:
    workloads = [
        ({"workload": each["name"], "kind": each["kind"], "user": each["user"], "engine": each["engine"]}, each)
        for each in fact.get("workloads", ())
    ]
    up = [(labels, each["state"] in UP_STATES) for labels, each in workloads]
    yield Metric("workload_up", "Whether a listed workload is up.", up)
    expected = [(labels, each["expected"]) for labels, each in workloads]
    yield Metric("workload_expected", "Whether it should be, while the host is not vacated.", expected)


def _record(fact: Fact) -> Iterator[Metric]:
    record = fact.get("vacate")
    if record or not fact["cause"]:
        yield _one("vacate_open", "Whether a vacate, a hold or a cutover is open.", bool(record))
    if record:
        opened, deadline = (parse_time(name, record[name], 0) for name in ("opened_at", "deadline_at"))
        blocked = bool(record["restored_by"] and record["problem"])
        yield _one("vacate_is_hold", "Whether it is a hold.", record["hold"])
        yield _one("vacate_opened_timestamp_seconds", "When it was opened.", opened)
        yield _one("vacate_deadline_timestamp_seconds", "When the host restores itself.", deadline)
        yield _one("restore_blocked", "Whether its restore has been tried, and could not finish.", blocked)
        yield _one("restore_unit_up", "Whether the host would restore itself.", record["restore_unit_running"])


def _leases(fact: Fact) -> Iterator[Metric]:
    if counts := fact.get("lease_counts"):
        waits = [each["waited"] for each in fact["waiters"]]
        answers = [({"result": result}, counts[result]) for result in ("full", "partial", "denied")]
        yield _one("leases", "The leases that are held.", len(fact["leases"]))
        yield _one("jobs_running", "The guarded commands that run.", sum(len(each["jobs"]) for each in fact["leases"]))
        yield _one("waiters", "The jobs and leases in the queue.", len(waits))
        yield _one("longest_wait_seconds", "How long the oldest of them has waited.", max(waits, default=0))
        yield Metric("lease_requests_total", "The requests for a lease or a job, by their answer.", answers)
        yield _one("preemptions_total", "The leases that were preempted.", counts["preempted"])
