"""Ending a piece of work, and telling everybody who should know.

What is ended of each kind of victim:

- A job: all of it, with its containers. Its result has `abort_reason: memory`.
- A service or a container: all of it. Its manager is then told to stop it, so `Restart=always` and `--restart always`
  do not bring it back until somebody starts it, or the host or Docker restarts. If its timer or socket brings it back
  within ten minutes, that is stopped too. No unit and no policy is changed.
- A session, or a service that runs other people's work, as cron does: the processes that grew, and not the shell. A
  script that starts a second victim within ten minutes goes with it.
- What a body starts after its vacate was cut short: those processes, as soon as memory falls under `abort_below`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from .._core.quantities import GIB, MIB, gib, span
from .._core.text import printable
from .._gate.events import Event
from .._os.machine import Machine
from .._os.processes import Describer
from .._state.watcher_files import ENDINGS_FILE, KILLS, Kill, count_of, read_kills
from .._workloads.containers.cgroups import BUILD_STEP, container_id_of
from .choice import AT_THE_LAST_RESORT, JOB, MAKES_WAY, OUTGREW_ITS_NEED, PROTECTED, SERVING, Choice, Levels
from .managers import keep_down
from .notes import write_note
from .serving import Identities
from .work import CONTAINER, Cgroup, Work

THE_WATCHER = "the watcher"
_KEPT, _LONGEST, _TERMINALS = 10, 600, 8


class Words(NamedTuple):
    victim: str
    culprit: str
    spared: Sequence[str]
    is_guess: bool


class Case(NamedTuple):
    """A choice, with all that is needed to carry it out and to explain it."""

    choice: Choice
    work: Work
    pids: Sequence[int]  # Those that are ended one by one.
    launchers: Sequence[Cgroup]  # A service that only runs the container, and would run it again.
    words: Words
    available: int
    rate: float
    levels: Levels

    @property
    def level(self) -> tuple[str, int]:
        victim, why, culprit = self.choice
        is_below = self.available < self.levels.last_resort
        is_for_another = why == MAKES_WAY and culprit.role in (SERVING, PROTECTED) and is_below
        if victim.role != JOB or victim.abort_below <= self.available - victim.swapped_out:
            if why == AT_THE_LAST_RESORT or is_for_another:
                return "last_resort", self.levels.last_resort
            return "abort_below", self.levels.abort_below
        return "abort_below", victim.abort_below


def name_of(machine: Machine, work: Work, pids: Collection[int], known: Identities) -> str:
    """Say who it is. It names programs, and never their arguments."""
    cgroup = work.cgroups[0]
    if work.job:
        return f"job {work.job}"
    if work.is_whole and cgroup.kind == CONTAINER:
        container_id, named = container_id_of(cgroup.path) or "", known.containers.get(cgroup.path)
        is_step = container_id == BUILD_STEP
        return "a step of docker build" if is_step else f"container {named.name if named else container_id[:12]}"
    if work.is_whole:
        return f"unit {cgroup.unit}"
    pids = pids or list(work.members)
    pid = max(pids, key=lambda pid: work.sizes[pid])
    user = Describer(machine).describe(pid).user
    process = f"{work.members[pid].name} (pid {pid}{f', user {user}' if user else ''})"
    return (
        f"{process} in {cgroup.unit}"
        if len(pids) == 1
        else f"{len(pids)} processes in {cgroup.unit}, such as {process}"
    )


def end(machine: Machine, case: Case, is_back: bool) -> None:
    """Kill it. The note comes first, since whoever sees the death looks for it at once."""
    work, msg = case.work, _sentence("ended", case)
    name, level = case.level
    earlier = read_kills(machine)
    kill = Kill(machine.uptime(), msg[:_LONGEST], case.available, level, name, work.job, count_of(earlier) + 1)
    write_note(machine, ENDINGS_FILE, KILLS.write([*earlier, kill][-_KEPT:]))
    whole = [each for each in work.cgroups if work.is_whole or each.job]
    largest = sorted(case.pids or work.members, key=lambda pid: -work.sizes[pid])[:_TERMINALS]
    terminal = next(filter(None, map(machine.open_terminal, largest)), None)
    for cgroup in whole:
        machine.kill_cgroup(cgroup.freezes or cgroup.path)
    machine.send_signal(case.pids)
    if terminal:
        with contextlib.suppress(OSError), terminal:
            terminal.write(f"\r\ngpufleet: {msg}\r\n".encode())
    if not work.job:  # Its supervisor sees to its containers.
        for cgroup in (*case.launchers, *whole):
            machine.in_the_background(partial(keep_down, machine, cgroup, is_back))
    _log(machine, "ended", msg, case)


def report(machine: Machine, case: Case) -> None:
    _log(machine, "would_end", _sentence("would have ended", case), case)


def warn_of(machine: Machine, culprit: str, taken: int, available: int) -> None:
    msg = f"Only {gib(available)} is left, and the watcher may not end {culprit}, which has taken {gib(taken)}."
    details = {"culprit": culprit, "taken": taken, "available": available}
    machine.log(Event("cannot_end", msg, THE_WATCHER, details=details, is_trouble=True).entry())


def tell_of_parking(machine: Machine, model: str, available: int, seconds: float) -> None:
    msg = (
        f"The watcher froze {model} for up to {span(math.ceil(seconds))}, since only {gib(available)} is left, and the "
        "driver has yet to return the memory of what was ended for it."
    )
    details = {"workload": model, "available": available}
    machine.log(Event("parked", printable(msg), THE_WATCHER, details=details, is_trouble=True).entry())


def _sentence(verb: str, case: Case) -> str:
    victim, why, culprit = case.choice
    speed = f"{case.rate / GIB:.1f} GiB/s" if case.rate >= GIB else f"{max(1, round(case.rate / MIB))} MiB/s"
    guess = "was the likeliest to have" if case.words.is_guess else "had"
    taking = f"{guess} taken {gib(culprit.taken)} at {speed}"
    cause = (
        f"It {taking}"
        if victim.key == culprit.key
        else f"It held {gib(victim.size)}, and {case.words.culprit} {taking}"
    )
    if why == OUTGREW_ITS_NEED:
        cause += f", and its need was {gib(victim.need)}"
    name, level = case.level
    swap = f" but for {gib(victim.swapped_out)} that had gone to swap" * (case.available >= level)
    left = f"{gib(case.available - victim.swapped_out * bool(swap))} was left{swap}, under {name} of {gib(level)}"
    spared = f" It spared {', '.join(case.words.spared)}." if case.words.spared else ""
    return printable(f"The watcher {verb} {case.words.victim}. {cause}; {left}.{spared}")


def _log(machine: Machine, event: str, msg: str, case: Case) -> None:
    victim, why, culprit = case.choice
    details: dict[str, object] = {
        "victim": case.words.victim,
        "role": victim.role,
        "why": why,
        "job": case.work.job,
        "spared": list(case.words.spared),
    }
    details.update(memory=victim.size, taken=culprit.taken, rate=round(case.rate), available=case.available)
    machine.log(Event(event, msg, THE_WATCHER, details=details, is_trouble=True).entry())
