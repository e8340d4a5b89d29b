"""The journal's entries, as data and as a table.

The figures in the `details` of each event:

- `refused`: `verdict`, `need_memory`, `available`, `promised`, `headroom`, `occupant`.
- `waiting`: the same, and `position`.
- `admitted`: the same.
- `granted`, `cancelled`: `name`, `holder`, `job`.
- `released`: `name`.
- `job_ended`: `job`, `rc`, `cause`, `runtime`, `peak_memory`.
- `vacate`, `hold`, `cutover`: `workloads`, `pair`, `deadline_at`, `memory`.
- `drain`, `in_service`: `workloads`, `pair`.
- `fence`: `workloads`, `pair`.
- `failed`, `restore_blocked`: the same.
- `skipped`: the same.
- `body_ended`: the same.
- `cannot_end`: `culprit`, `taken`, `available`.
- `parked`: `workload`, `available`.
- `ended`, `would_end`: `victim`, `role`, `why`, `job`, `memory`, `taken`, `rate`, `available`, `spared`.
- `restore`: `result`, `by`, `opened_at`, and `downtime` and `time_to_ready` in seconds.
- `watchdog_restart`, `watchdog_gave_up`, `watchdog_stuck`: `pair`.
- `unclean_boot`: `available`, `ran_out`, `culprit`.

The JSON also has the `uid` that the journal vouches for. Any user can log `refused`, `waiting` and `admitted`, and the
other events are shown only if root logged them. A wait is logged when it begins and when what it waits for changes.
Check mode and renewals log nothing, and a journal that is down or slow never fails a task. journald would add the
sender's arguments, so the `gpufleet` command sends its entries through `logger`.

A vacate or a job that began under release 0.1.0 keeps that code on the host, and what that code does by itself is not
logged.

What `unclean_boot` says of the memory can be a minute old.
"""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.errors import OptionError
from .._core.options import Options, with_defaults
from .._core.quantities import counted
from .._core.text import aligned, printable
from .._core.times import parse_time, timestamp
from .._gate.events import ADMITTED, REFUSED, WAITING

HISTORY_OPTIONS: Options = {"since": {"type": "raw", "default": "24h"}, "before": {"type": "raw"}}
_TEXTS = ("event", "who", "subject", "reason", "msg")
FIELDS = ("_UID", "_BOOT_ID", *(f"GPUFLEET_{name.upper()}" for name in (*_TEXTS, "details")))
_WIDTH = 76

Entry = dict[str, Any]


def parse_window(given: Mapping[str, Any], now: float) -> tuple[float, float]:
    options = with_defaults(given, HISTORY_OPTIONS)
    since = parse_time("since", options["since"], now)
    until = now if options["before"] is None else parse_time("before", options["before"], now)
    if since >= until:
        raise OptionError("since", f"{timestamp(since)} is not before the end, which is {timestamp(until)}")
    return since, until


def parse_entry(fields: Mapping[str, Any]) -> Entry | None:
    """Parse a journal entry, or return None for what the collection did not write.

    Any user can log under its name, but only root vacates and grants.
    """
    try:
        texts = {name: fields.get(f"GPUFLEET_{name.upper()}") for name in _TEXTS}
        clock, uid = int(fields["__REALTIME_TIMESTAMP"]) / 1e6, int(fields["_UID"])
        details = dict(json.loads(fields["GPUFLEET_DETAILS"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    is_whole = texts["event"] and texts["msg"] and all(isinstance(text, str) for text in texts.values() if text)
    if not is_whole or (uid and texts["event"] not in (REFUSED, WAITING, ADMITTED)):
        return None
    return {"time": timestamp(clock), "clock": clock, "uid": uid, **texts, "details": details}


def lost_jobs(found: Sequence[Mapping[str, Any]], boot: str) -> list[str]:
    """Name the jobs lost to a boot. A power cut gives them no time to log an end. `found` must reach to the present."""
    entries = [(entry, fields.get("_BOOT_ID")) for fields in found if (entry := parse_entry(fields))]
    ended = [entry["details"].get("job") for entry, _boot in entries if entry["event"] == "job_ended"]
    return [
        f"Job {entry['details'].get('name')} ({job}), granted at {entry['time']}, was lost: the host has booted since."
        for entry, its_boot in entries
        if entry["event"] == "granted" and its_boot not in (None, boot.replace("-", ""))
        if (job := entry["details"].get("job")) and job not in ended
    ]


def merged(results: Mapping[str, Mapping[str, Any]], window: tuple[float, float]) -> dict[str, Any]:
    """The hosts' entries by time, and for each host what may be missing."""
    entries = [{"host": host, **entry} for host, result in results.items() for entry in result.get("entries", ())]
    gaps = {
        host: list(result["gaps"]) if "gaps" in result else [_no_answer(result)] for host, result in results.items()
    }
    return {
        "since": timestamp(window[0]),
        "before": timestamp(window[1]),
        "entries": sorted(entries, key=lambda entry: entry["clock"]),
        "gaps": {host: texts for host, texts in gaps.items() if texts},
    }


def history_lines(history: Mapping[str, Any]) -> list[str]:
    entries: Sequence[Entry] = history["entries"]
    rows = [["TIME", "HOST", "EVENT", "WHO", "WHAT"]]
    for entry in entries:
        whose = entry["subject"] if entry["subject"] not in (None, entry["who"]) else None
        who = (entry["who"] or "-") + (f" ({whose})" if whose and entry["who"] != "the host" else "")
        first, *more = textwrap.wrap(printable(_what(entry)), _WIDTH, break_on_hyphens=False) or [""]
        rows += [[entry["time"], entry["host"], entry["event"], who, first], *(["", "", "", "", each] for each in more)]
    count = counted(len(entries), "event") if entries else "No events"
    gaps = [printable(f"{host}: {gap}") for host, texts in history["gaps"].items() for gap in texts]
    return [
        *([*aligned(rows), ""] if entries else []),
        f"{count} from {history['since']} to {history['before']}.",
        *gaps,
    ]


def _what(entry: Entry) -> str:
    """Word the entry, led by the asker's reason where it has one. A record's own entries name their reason already."""
    is_own = entry["event"] in (REFUSED, WAITING, "granted", "job_ended", "cancelled") and entry["reason"]
    return f"[{entry['reason']}] {entry['msg']}" if is_own else str(entry["msg"])


def _no_answer(result: Mapping[str, Any]) -> str:
    why = textwrap.shorten(str(result.get("msg", "no result")), 200, placeholder="...")
    return f"The journal was not read{', since the host is unreachable' if result.get('unreachable') else ''}: {why}"
