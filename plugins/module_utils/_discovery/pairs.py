"""Which hosts serve one model together, from the connections between their workloads, and else from their ranks.

Hosts are a pair if their workloads are connected, or if their process names carry the ranks of one server. The head has
rank 0, or else the lowest listening port. Where that leaves a doubt, every candidate gets a blank.

Where a pair's head has a launcher or a unit, that is taken to start the worker too. The head then starts first, as it
does under Ray, and a worker that needs a `start` gets `[/bin/true]`. If the worker's own launcher still runs at a
terminal there, as under tmux, it gets a blank instead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Found = Mapping[str, Any]  # One host's result of the module `_discover`.


class Pair(NamedTuple):
    members: Sequence[str]  # The head first, if that is known.
    evidence: str | None  # None where somebody has to say which of these belong together, or which is the head.


def find_pairs(results: Mapping[str, Found]) -> dict[str, Pair]:
    """Give the pair of each host that seems to be in one, and has no gpufleet_pair yet."""
    free = {name: each for name, each in results.items() if "entries" in each and not each.get("pair", ())[1:]}
    pairs = [_in_order(group, free) for group in _connected(free) if group[1:]]
    rest = {name: each for name, each in free.items() if not any(name in pair.members for pair in pairs)}
    ranked = sorted((name for name in rest if rest[name]["ranks"]), key=lambda name: rest[name]["ranks"])
    ranks = [rank for name in ranked for rank in rest[name]["ranks"]]
    if ranked[1:] and ranks == list(range(len(ranks))):
        pairs.append(Pair(ranked, "the ranks of their processes"))
    elif any(0 not in rest[name]["ranks"] for name in ranked):
        pairs.append(Pair(ranked, None))
    if (under_ray := [name for name in rest if rest[name].get("has_ray") and name not in ranked])[1:]:
        pairs.append(Pair(under_ray, None))
    return {name: pair for pair in pairs for name in pair.members}


def _connected(hosts: Mapping[str, Found]) -> list[list[str]]:
    """Group the hosts that have the two ends of a connection."""
    ends = {name: {tuple(each) for each in found.get("connections", ())} for name, found in hosts.items()}
    groups: list[list[str]] = []
    for name in hosts:
        # Containers on two hosts can have the same private addresses, so those within one host do not count.
        mirrored = {(other, own) for own, other in ends[name]} - ends[name]
        joined = [group for group in groups if any(mirrored & ends[each] for each in group)]
        groups = [*(each for each in groups if each not in joined), [*(it for each in joined for it in each), name]]
    return groups


def _in_order(group: Sequence[str], hosts: Mapping[str, Found]) -> Pair:
    """Put the head first: it has rank 0, or else the lowest port, which is that of its API or of Ray."""
    has_ranks = all(hosts[name]["ranks"] for name in group)
    keys = {name: hosts[name]["ranks"][0] if has_ranks else hosts[name].get("lowest_port") or 1 << 16 for name in group}
    members = sorted(group, key=keys.__getitem__)
    return Pair(members, "the connections between their workloads" if keys[members[0]] < keys[members[1]] else None)
