"""The facts of a fleet, from each host's `host_occupancy` result. The table, the JSON and the page all show these."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping
from typing import Any

from .._core.quantities import gib
from .details import Fact, details_of, troubles_of
from .serving import UNKNOWN


def fleet_facts(results: Mapping[str, Fact], need: int | None = None) -> dict[str, Any]:
    facts = {
        host: each.get("ansible_facts", {}).get("host_occupancy") or _no_fact(each) for host, each in results.items()
    }
    splits = {host: split for host in facts if (split := _split(host, facts))}
    hosts = {
        host: {
            "serving": UNKNOWN,
            **fact,
            "pair": list(results[host].get("pair") or [host]),
            "troubles": [*results[host].get("inventory_errors", ()), *splits.get(host, ()), *troubles_of(fact)],
            "details": details_of(fact),
        }
        for host, fact in facts.items()
    }
    verdicts = Counter(fact["verdict"] for fact in facts.values())
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    if need is not None:
        summary += f"; {gib(need)} fits on {sum(fact['vacant'] for fact in facts.values())} of {len(results)}"
    if splits:
        summary += f"; SPLIT: {', '.join(splits)}"
    read_at = min((fact["read_at"] for fact in facts.values() if fact.get("read_at")), default=None)
    return {"read_at": read_at, "need_memory": need, "summary": summary, "hosts": hosts}


def unread_fact(verdict: str, cause: str) -> Fact:
    """Make the fact for a host that gave no reading at all."""
    return {"verdict": verdict, "vacant": False, "owned_by": None, "memory": None, "cause": cause, "reasons": []}


def _no_fact(result: Fact) -> Fact:
    verdict = "unreachable" if result.get("unreachable") else "error"
    cause = textwrap.shorten(str(result.get("msg", "no result")), 200, placeholder="...")
    return unread_fact(verdict, cause)


def _split(host: str, facts: Mapping[str, Fact]) -> list[str]:
    for attempt in facts[host].get("cutovers", ()):
        for peer in attempt["start_order"]:
            theirs = {each["id"]: each["committed"] for each in facts.get(peer, {}).get("cutovers", ())}
            if theirs.get(attempt["id"], attempt["committed"]) != attempt["committed"]:
                ahead, behind = (host, peer) if attempt["committed"] else (peer, host)
                remedy = "gpufleet.admission.restore" if attempt.get("workloads", True) else "the upgrade again"
                return [f"SPLIT: {ahead} has cut over and {behind} has not; run {remedy}"]
    return []
