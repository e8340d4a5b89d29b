"""The fleet's status as one table, from each host's `host_occupancy` result."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.quantities import GIB, gib, span
from .._workloads.units import restore_unit_name

Fact = Mapping[str, Any]

_BAR = 10
_OCCUPANTS_SHOWN = 3
_DETAIL_WIDTH = 64


def status_table(results: Mapping[str, Fact], need: int | None = None) -> list[str]:
    """Lines of one width. With a need, a column says where it fits."""
    header = ["HOST", "OWNER", "VERDICT", "MEMORY IN USE", "AVAILABLE", *([] if need is None else ["FITS"]), "DETAIL"]
    rows = [header]
    verdicts: Counter[str] = Counter()
    fitting = 0
    facts = {
        host: each.get("ansible_facts", {}).get("host_occupancy") or _no_fact(each) for host, each in results.items()
    }
    splits = {host: split for host in facts if (split := _split(host, facts))}
    for host, fact in facts.items():
        verdicts[fact["verdict"]] += 1
        fitting += fact["vacant"]
        fits = [] if need is None else ["yes" if fact["vacant"] else "no"]
        cells = [host, fact["owned_by"] or "-", fact["verdict"], *_memory(fact["memory"]), *fits]
        texts = (*results[host].get("inventory_errors", ()), *splits.get(host, ()), *_details(fact))
        details = [line for text in texts for line in _wrapped(text)] or [""]
        rows += [[*cells, details[0]], *([*[""] * len(cells), line] for line in details[1:])]
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    if need is not None:
        summary += f"; {gib(need)} fits on {fitting} of {len(results)}"
    if splits:
        summary += f"; SPLIT: {', '.join(splits)}"
    lines = [*_aligned(rows), "", summary]
    width = max(map(len, lines))
    return [line.ljust(width) for line in lines]


def _no_fact(result: Fact) -> Fact:
    verdict = "unreachable" if result.get("unreachable") else "error"
    cause = textwrap.shorten(str(result.get("msg", "no result")), 200, placeholder="...")
    return {"verdict": verdict, "vacant": False, "owned_by": None, "memory": None, "cause": cause, "reasons": []}


def _split(host: str, facts: Mapping[str, Fact]) -> list[str]:
    for attempt in facts[host].get("cutovers", ()):
        for peer in attempt["start_order"]:
            theirs = {each["id"]: each["committed"] for each in facts.get(peer, {}).get("cutovers", ())}
            if theirs.get(attempt["id"], attempt["committed"]) != attempt["committed"]:
                ahead, behind = (host, peer) if attempt["committed"] else (peer, host)
                remedy = "gpufleet.admission.restore" if attempt.get("workloads", True) else "the upgrade again"
                return [f"SPLIT: {ahead} has cut over and {behind} has not; run {remedy}"]
    return []


def _memory(memory: Fact | None) -> list[str]:
    if not memory:
        return ["-", "-"]
    used = memory["total"] - memory["available"]
    gauge = ("#" * round(_BAR * used / memory["total"])).ljust(_BAR, ".")
    return [f"[{gauge}] {used / memory['total']:4.0%}", f"{memory['available'] / GIB:5.1f} GiB"]


def _details(fact: Fact) -> list[str]:
    details = [fact["cause"]] if fact["cause"] else []
    if fact.get("vacate"):
        details += _vacate(fact["vacate"])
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
    return details


def _vacate(record: Fact) -> list[str]:
    who = ", ".join(filter(None, (record["subject"], record["holder"])))
    due = (
        "" if record["restored_by"] and record["seconds_left"] < 60 else f", deadline in {span(record['seconds_left'])}"
    )
    names = [each["name"] for each in record["workloads"]] if "workloads" in record else record["units"]
    unguarded = f"THE HOST WILL NOT RESTORE ITSELF: run systemctl start {restore_unit_name(record['token'])}"
    return [
        f"{'hold' if record.get('hold') else 'vacate'} {f'({who}) ' if who else ''}{record['phase']}{due}",
        *([f"reason: {record['reason']!r}"] if record.get("reason") else []),
        f"to bring back: {', '.join(names) or 'nothing'}",
        *(["out of service"] if record.get("draining") else []),
        *([record["problem"]] if record["problem"] else []),
        *([] if record.get("restore_unit_running", True) else [unguarded]),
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
        lines.append(f"lease {lease['label'] or lease['name']} ({lease['holder']}) {', '.join(terms)}")
    if len(leases) > _OCCUPANTS_SHOWN:
        lines.append(f"and {len(leases) - _OCCUPANTS_SHOWN} more leases")
    return lines + ([f"{len(waiters)} waiting, first {waiters[0]['holder']}"] if waiters else [])


def _occupant(occupant: Fact) -> str:
    if occupant["kind"] == "process":
        container = occupant.get("container_name") or occupant["container"]
        about = ", ".join(filter(None, (f"pid {occupant['pid']}", occupant["user"], container)))
    else:
        about = "" if occupant["state"] == "active" else occupant["state"]
    size = "" if occupant["gpu_memory"] is None else gib(occupant["gpu_memory"])
    noun = {"container": "container", "command": "workload"}.get(occupant["kind"])
    return " ".join(filter(None, (noun, occupant["name"] or "?", about and f"({about})", size)))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _DETAIL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in rows]
