"""What was found on each host, as a file of host variables. Whatever is not a variable is a comment in it.

Besides unread hosts and unlisted workloads, these are problems:

- a listed container that needs `start`;
- a stopped container that Docker would start whenever Docker itself starts;
- members of a pair that disagree on `gpufleet_pair`, `gpufleet_start_order` or `gpufleet_owned_by`;
- a host that it cannot reach.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._core.coerce import as_yaml
from .._core.quantities import GIB
from .._workloads.entries import BLANK
from .pairs import Found, Pair, find_pairs

_TO_WRITE = {
    "running": "a command that exits 0 while it runs, and 1 while it is stopped",
    "stop": "the command that stops it",
    "start": "the command that starts it, or [/bin/true] where a peer's does",
}


def host_vars(results: Mapping[str, Found]) -> dict[str, list[str]]:
    """The lines of each host's file."""
    pairs = find_pairs(results)
    return {host: [*_comments(host, results), *_variables(host, results, pairs.get(host))] for host in results}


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


def _variables(host: str, results: Mapping[str, Found], pair: Pair | None) -> Iterator[str]:
    found = results[host]
    head = pair.members[0] if pair and pair.evidence else None
    has_launcher = head is not None and any(map(_may_launch_workers, results[head]["entries"]))
    if pair and pair.evidence:
        members = f"[{', '.join(map(as_yaml, pair.members))}]"
        yield f"gpufleet_pair: {members}  # By {pair.evidence}."
        if has_launcher or any(results[each].get("has_ray") for each in pair.members):
            yield f"gpufleet_start_order: {members}  # The head first, since the others wait for it."
    elif pair:
        hosts = _comment(
            f"List the members, the head first, from {', '.join(pair.members)}. Delete it if this host is alone."
        )
        yield f"gpufleet_pair: [{BLANK}]  {hosts}"
    if found.get("entries"):
        yield "gpufleet_workloads:" + "  # Add these to the entries that it has." * found["has_variables"]
    for entry in found.get("entries", ()):
        yield from _entry(entry, head if has_launcher and head != host and not entry.get("is_launched_here") else None)
    if found.get("stopped"):
        yield "# These are stopped. To switch to one by name, add it, and give the entry that serves now a model too:"
        yield from (_comment(f"- {each}") for each in found["stopped"])
    if found.get("tolerate"):
        yield "gpufleet_tolerate:  # They are small. Keep those that are harmless."
        yield from (f"  - {entry}" for entry in found["tolerate"])


def _may_launch_workers(entry: Found) -> bool:
    return "start" in entry["blanks"] or entry["keys"][0][1].endswith(".service")


def _entry(entry: Found, started_by: str | None) -> Iterator[str]:
    first, *rest = (f"{key}: {as_yaml(value)}" for key, value in entry["keys"])
    yield f"  - {first}  {_comment(entry['about'])}"
    yield from (f"    {line}" for line in rest)
    if entry["size"]:
        yield f"    memory: {declared_size(entry)}"
    if entry["on_demand"]:
        yield "    on_demand: true"
    yield from (f"    {key}: [{', '.join(map(as_yaml, argv))}]" for key, argv in entry["commands"].items())
    if started_by and "start" in entry["blanks"]:
        note = _comment(f"The start on {started_by} is taken to launch it. If it does not, write its own.")
        yield f"    start: [/bin/true]  {note}"
    if blanks := [key for key in entry["blanks"] if not (started_by and key == "start")]:
        yield f"    {_comment('Fill in, since ' + entry['why'] + ':')}"
        yield from (f"    {key}: {BLANK}  # {_what_to_write(key, entry)}" for key in blanks)


def declared_size(entry: Found) -> str:
    return f"{-(-entry['size'] // GIB)}GiB"


def _what_to_write(key: str, entry: Found) -> str:
    running = entry["commands"].get("running", ())
    if key == "start" and running and running[0] == "tmux":
        return f"one that makes the session too, as in [tmux, new-session, -d, -s, {running[-1][1:]}, /path/to/script]"
    return _TO_WRITE[key]


def _comment(text: str) -> str:
    return "# " + " ".join("".join(char if char.isprintable() else " " for char in text).split())
