"""What was found on each host, as a file of host variables. Whatever is not a variable is a comment in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._core.coerce import as_yaml
from .._core.quantities import GIB
from .._workloads.entries import BLANK

Found = Mapping[str, Any]  # One host's result of the module `_discover`.

_TO_WRITE = {
    "running": "a command that exits 0 while it runs, and 1 while it is stopped",
    "stop": "the command that stops it",
    "start": "the command that starts it, or [/bin/true] where a peer's does",
}


def host_vars(results: Mapping[str, Found]) -> dict[str, list[str]]:
    """The lines of each host's file."""
    return {host: [*_comments(host, results), *_variables(host, results)] for host in results}


def has_variables(lines: list[str]) -> bool:
    return not all(line.startswith("#") for line in lines)


def _comments(host: str, results: Mapping[str, Found]) -> Iterator[str]:
    found = results[host]
    if "entries" not in found:
        yield _comment(f"{'UNREACHABLE' if found.get('unreachable') else 'NOT READ'}: {found.get('msg', 'no result')}")
        return
    problems = [*found["problems"], *found.get("inventory_errors", ()), *_within_the_pair(host, results)]
    if found["has_variables"]:
        problems += [f"Unlisted: {entry['label']}. Add its entry, which is below." for entry in found["entries"]]
    yield from (_comment(f"PROBLEM: {problem}") for problem in problems)
    if found.get("has_jobs"):
        yield "# A guarded command or a Slurm job is on the GPU. It is no workload, and is left out."
    elif not (problems or found["entries"] or found["tolerate"]):
        yield "# The variables cover all that is on the GPU." if found["has_variables"] else "# Nothing is on the GPU."


def _within_the_pair(host: str, results: Mapping[str, Found]) -> Iterator[str]:
    found = results[host]
    for peer in (peer for peer in found.get("pair", ()) if peer != host and "entries" in results.get(peer, {})):
        theirs = results[peer]
        if theirs.get("pair") != found["pair"]:
            yield f"Its gpufleet_pair is {', '.join(found['pair'])}, but that of {peer} is not the same list."
        elif theirs.get("start_order") != found["start_order"]:
            yield f"Its gpufleet_start_order is not that of {peer}."
        if theirs.get("owned_by") != found.get("owned_by"):
            yield f"Its gpufleet_owned_by is not that of {peer}, so nobody may vacate the pair."
        if theirs["serving"] and not found["serving"]:
            own = "none of its own workloads runs" if found["has_variables"] else "it lists no workload"
            yield f"Its peer {peer} serves {', '.join(theirs['serving'])}, but {own}."


def _variables(host: str, results: Mapping[str, Found]) -> Iterator[str]:
    found = results[host]
    yield from _pair(host, results) if "entries" in found and not found.get("pair", ())[1:] else ()
    if found.get("entries"):
        yield "gpufleet_workloads:" + "  # Add these to the entries that it has." * found["has_variables"]
    for entry in found.get("entries", ()):
        first, *rest = (f"{key}: {as_yaml(value)}" for key, value in entry["keys"])
        yield f"  - {first}  {_comment(entry['about'])}"
        yield from (f"    {line}" for line in rest)
        if entry["size"]:
            yield f"    memory: {-(-entry['size'] // GIB)}GiB"
        if entry["blanks"]:
            yield f"    {_comment('Fill in, since ' + entry['why'] + ':')}"
        yield from (f"    {key}: {BLANK}  # {_TO_WRITE[key]}" for key in entry["blanks"])
    if found.get("tolerate"):
        yield "gpufleet_tolerate:  # They are small. Keep those that are harmless."
        yield from (f"  - {entry}" for entry in found["tolerate"])


def _pair(host: str, results: Mapping[str, Found]) -> Iterator[str]:
    """Suggest the host's pair, from the ranks in its server's process names. A host without rank 0 is a worker."""
    ranks = {
        name: each["ranks"] for name, each in results.items() if each.get("ranks") and not each.get("pair", ())[1:]
    }
    if host not in ranks or all(0 in own for own in ranks.values()):
        return
    members = sorted(ranks, key=lambda name: ranks[name])
    every = [rank for name in members for rank in ranks[name]]
    if members[1:] and every == list(range(len(every))):
        yield f"gpufleet_pair: [{', '.join(map(as_yaml, members))}]  # By the ranks of their processes."
    elif 0 in ranks[host]:
        yield "# If it is the head of a pair: gpufleet_pair: [HEAD, WORKER]"
    else:
        yield f"gpufleet_pair: [{BLANK}]  # It has rank {ranks[host][0]} of a server. List the members, the head first."


def _comment(text: str) -> str:
    return "# " + " ".join("".join(char if char.isprintable() else " " for char in text).split())
