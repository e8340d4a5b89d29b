"""Whether the readers told the truth about a process whose memory is known.

A context takes some hundred MiB itself, so the figures are compared before and after the allocation.

The process's figure must grow by 1 GiB, within 64 MiB. Free memory must fall by as much, and return within the settle
timeout, both within 256 MiB. Another process on the same GPU gives a warning in place of the two checks of free memory.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from .._core.figures import Gpu
from .._core.quantities import GIB, MIB, span
from .._gate.messages import EMPTY_THE_POOL
from .findings import OK, PROBLEM, WARNING, Finding, mib

SIZE = GIB
_FIGURE_WITHIN = 64 * MIB  # The driver rounds, and adds page tables.
_NOISE = 256 * MIB  # The rest of the host takes and frees memory too.


class Look(NamedTuple):
    """One GPU at one moment."""

    available: int  # Of the GPU's own memory, or of the host's where that is unified.
    figures: Mapping[str, Mapping[int, int | None]]  # By source, and then by PID.

    def lists(self, pid: int) -> bool:
        return any(pid in figures for figures in self.figures.values())

    @property
    def pids(self) -> set[int]:
        return {pid for figures in self.figures.values() for pid in figures}


class Trial(NamedTuple):
    gpu: Gpu
    pid: int
    pools: bool  # The driver may serve the allocation from its pool, and keep it there afterwards.
    idle: Look
    context: Look  # The holder has its context.
    held: Look  # It also has SIZE.
    after: Look  # It has been killed.
    waited: float


def has_fallen(context: Look, held: Look) -> bool:
    return context.available - held.available >= SIZE - _NOISE


def has_returned(idle: Look, after: Look) -> bool:
    return after.available >= idle.available - _NOISE


def judge_trial(trial: Trial) -> list[Finding]:
    findings = [_of_figure(trial, source) for source in trial.held.figures]
    is_seen = trial.held.lists(trial.pid)  # Otherwise a new PID may be the holder's, in another namespace.
    if is_seen and (trial.context.pids | trial.held.pids | trial.after.pids) - trial.idle.pids - {trial.pid}:
        why = "another process came onto it during the check, so its available memory proves nothing. Check again."
        return [*findings, _finding(trial, WARNING, "disturbed", why)]
    return [*findings, _of_fall(trial), _of_return(trial)]


def _of_figure(trial: Trial, source: str) -> Finding:
    """Judge a source's figure for the process. A context takes memory too, so only the figure's growth is known."""
    before, held = trial.context.figures[source], trial.held.figures[source]
    if trial.pid not in before or trial.pid not in held:
        if held.keys() - trial.idle.figures[source].keys() - {trial.pid}:
            why = f"{source} lists a new process, but not under the PID that it has here, as in a container."
            return _finding(trial, PROBLEM, "other_pid", why, source=source)
        why = f"{source} does not list the process, so a gate would take a busy GPU for vacant."
        return _finding(trial, PROBLEM, "not_seen", why, source=source)
    first, second = before[trial.pid], held[trial.pid]
    if first is None or second is None:
        why = f"{source} lists the process without a figure. It occupies the host, but cannot be tolerated or sized."
        return _finding(trial, WARNING, "figure_withheld", why, source=source)
    is_right = abs(second - first - SIZE) <= _FIGURE_WITHIN
    level, code = (OK, "figure_right") if is_right else (PROBLEM, "figure_wrong")
    why = f"{source} lists the process. Its figure grew by {mib(second - first)} for {mib(SIZE)}, from {mib(first)}."
    return _finding(trial, level, code, why, source=source, allocated=SIZE, before=first, after=second)


def _of_fall(trial: Trial) -> Finding:
    facts = {"allocated": SIZE, "before": trial.context.available, "after": trial.held.available}
    fell = f"{_memory(trial)} fell by {mib(trial.context.available - trial.held.available)}"
    if has_fallen(trial.context, trial.held):
        return _finding(trial, OK, "counted", f"{fell}.", **facts)
    if trial.pools:
        why = f"{fell} for {mib(SIZE)}. The driver may have taken the rest from its pool."
        return _finding(trial, WARNING, "from_pool", why, **facts)
    why = f"{fell} for {mib(SIZE)}, so a gate would count memory that is taken as available."
    return _finding(trial, PROBLEM, "not_counted", why, **facts)


def _of_return(trial: Trial) -> Finding:
    facts = {"before": trial.idle.available, "after": trial.after.available, "seconds": round(trial.waited, 1)}
    waited, missing = span(math.ceil(trial.waited)), mib(trial.idle.available - trial.after.available)
    if trial.after.lists(trial.pid):
        return _finding(
            trial, PROBLEM, "still_listed", f"the process is still listed {waited} after it was killed.", **facts
        )
    if has_returned(trial.idle, trial.after):
        return _finding(trial, OK, "returned", f"the process was gone and the memory back within {waited}.", **facts)
    if trial.pools:
        why = f"the process is gone. The driver's pool seems to keep {missing}, {EMPTY_THE_POOL}."
        return _finding(trial, WARNING, "pooled", why, **facts)
    why = f"the process is gone, but after {waited} {_memory(trial)} is still {missing} lower than before."
    return _finding(trial, PROBLEM, "not_returned", why, **facts)


def _memory(trial: Trial) -> str:
    return "the host's available memory" if trial.gpu.unified else "its free memory"


def _finding(trial: Trial, level: str, code: str, msg: str, **facts: object) -> Finding:
    return Finding("allocation", level, code, f"GPU {trial.gpu.index}: {msg}", {"gpu": trial.gpu.index, **facts})
