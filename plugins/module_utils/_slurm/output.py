"""What Slurm's commands print. Its JSON is left alone, since that changes its shape from release to release."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.errors import ReadError
from .._gate.reading import SlurmJob

JOB_FORMAT = "--format=%A|%T|%u"
NODE_FORMAT = "--Format=StateComplete:|,Reason:"

TAKES_NO_JOBS = {"down", "drain", "fail"}


class NodeState(NamedTuple):
    flags: frozenset[str]  # Such as `mixed` and `drain`.
    reason: str

    @property
    def takes_no_jobs(self) -> bool:
        return bool(self.flags & TAKES_NO_JOBS)

    @property
    def has_jobs(self) -> bool:
        return bool(self.flags & {"allocated", "mixed"})


def parse_jobs(text: str) -> list[SlurmJob]:
    rows = [matched("squeue", r"([0-9]{1,20})\|([A-Z_]+)\|(.+)", line) for line in text.splitlines()]
    return [SlurmJob(job, state.lower(), user) for job, state, user in sorted(rows, key=lambda row: int(row[0]))]


def parse_pids(text: str) -> dict[int, str]:
    """The job of each process, from `scontrol listpids`. One that is left out counts as nobody's."""
    return {int(pid): job for pid, job in re.findall(r"^([0-9]{1,9}) +([0-9]+) ", text, re.MULTILINE)}


def parse_node(text: str, name: str) -> NodeState:
    """Parse the node's state from its first line.

    A node has a line for each of its partitions, and of a reason with several lines the first will do.
    """
    if not text.strip():
        raise ReadError(f"Slurm has no node {name} in any partition; correct slurm_node", permanent=True)
    state, reason = matched("sinfo", r"([a-z_+]+)\|(.*)", text.splitlines()[0])
    return NodeState(frozenset(state.split("+")), reason.strip())


def has_health_check(config: str) -> bool:
    """Tell from `scontrol show config` whether Slurm runs a health check."""
    is_named = re.search(r"^HealthCheckProgram *= */", config, re.MULTILINE)
    return bool(is_named and re.search(r"^HealthCheckInterval *= *[1-9]", config, re.MULTILINE))


def matched(program: str, pattern: str, line: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, line.strip())
    if found is None:
        raise ReadError(f"{program} printed a line that is not understood: {line[:100]!r}")
    return found.groups()
