"""Which processes are ended, where a piece of work is not ended whole."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from .._core.figures import NOTABLE
from .._os.system import System
from .choice import LEFTOVER, Choice
from .trends import Trend, Trends
from .work import Member, Work

_SCRIPT = r"(ba|da|z|k|c|tc|fi)?sh|.*\.sh"
_SHELL = rf"{_SCRIPT}|tmux.*|screen|sudo|su"
_A_PART = 8  # A process has grown with the fastest if it has by this part of as much.
_AGAIN_WITHIN = 600.0


class Victims:
    """Follows the processes from look to look."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._works: Mapping[str, Work] = {}
        self._before: Mapping[str, Work] = {}
        self._first: dict[str, Mapping[int, int]] = {}  # Their sizes when their work began to take.
        self._ended_at: dict[object, float] = {}  # By a victim's name, and by the PID of each script above one.

    def follow(self, works: Mapping[str, Work], last_trends: Trends) -> None:
        self._before, self._works = self._works, works
        self._first = {
            key: self._first.get(key, {}) if last_trends.get(key, Trend()).taken else self._sizes_before(key)
            for key in works
        }

    def is_back(self, what: object) -> bool:
        """Note that this has had a part in an ending, and tell whether it had one lately too."""
        now = self._system.uptime()
        lately = {each: at for each, at in self._ended_at.items() if now - at < _AGAIN_WITHIN}
        self._ended_at = {**lately, what: now}
        return what in lately

    def pick(self, choice: Choice, growth: int, holders: Collection[int]) -> list[int]:
        """Pick those that are killed one by one. `holders` have the means for a growth that no figure shows."""
        work = self._works[choice.victim.key]
        if work.is_whole:
            return []
        if work.job:
            return [each.pid for it in work.cgroups if not it.job for each in it.members if each.pid in work.members]
        if choice.victim.key != choice.culprit.key:
            return sorted(work.members if work.role == LEFTOVER else work.on_gpu)
        grown = self._grown(work, growth, holders)
        return sorted({*self._with_their_kind(work, grown), *self._looping_scripts(work, grown)})

    def set_aside(self, key: str, growth: int, holders: Collection[int]) -> int:
        """Give what the work's resting processes have taken, and count it no more. They are not to blame now."""
        work, first = self._works[key], self._first[key]
        if work.is_whole or work.job:
            return 0
        growing = self._with_their_kind(work, self._grown(work, growth, holders))
        taken = {pid: size - first.get(pid, 0) for pid, size in work.sizes.items() if pid not in growing}
        resting = {pid: work.sizes[pid] for pid, size in taken.items() if size >= NOTABLE}
        self._first[key] = {**first, **resting}
        return sum(taken[pid] for pid in resting)

    def _sizes_before(self, key: str) -> Mapping[int, int]:
        return self._before[key].sizes if key in self._before else {}

    def _grown(self, work: Work, growth: int, holders: Collection[int]) -> list[Member]:
        """Pick those that have grown since the last look, or else the newest that has the means and has run."""
        last = self._sizes_before(work.key)
        growths = {pid: size - last.get(pid, 0) for pid, size in work.sizes.items()}
        if 3 * sum(size for size in growths.values() if size > 0) >= max(1, growth):
            return _growers(work, growths)
        return [work.members[max(work.members, key=lambda pid: (pid in holders, pid in work.awake, pid))]]

    def _with_their_kind(self, work: Work, grown: Collection[Member]) -> list[int]:
        """Add the new siblings that have taken their part already, since forty compilers are one runaway."""
        kinds = {(each.name, each.parent) for each in grown if len(grown) > 1 and not _is_shell(each)}
        new = (each for each in work.members.values() if each.pid not in self._first[work.key])
        return [each.pid for each in (*grown, *(each for each in new if (each.name, each.parent) in kinds))]

    def _looping_scripts(self, work: Work, grown: Collection[Member]) -> list[int]:
        """Find the nearest script that has started a victim before. A shell at which somebody types is none.

        Between two of its commands, that is the victim itself.
        """
        above: list[int] = []
        parents = {each.pid for each in grown}
        while parents := parents.intersection(work.members).difference(above):
            above += parents
            parents = {work.members[pid].parent for pid in parents}
        shells = (pid for pid in above if re.fullmatch(_SCRIPT, work.members[pid].name) and self._has_a_script(pid))
        return [pid for pid in shells if self.is_back(pid)][:1]

    def _has_a_script(self, pid: int) -> bool:
        words = self._system.read_optional(f"/proc/{pid}/cmdline").split("\0")[1:]
        return any(word and not word.startswith("-") for word in words)


def _growers(work: Work, growths: Mapping[int, int]) -> list[Member]:
    """Pick those that have grown since the last look. A login's shell may be new too, but is small."""
    fastest = max(growths.values())
    grown = (work.members[pid] for pid, size in growths.items() if _A_PART * size >= fastest)
    return [each for each in grown if growths[each.pid] == fastest or not _is_shell(each)]


def _is_shell(member: Member) -> bool:
    return bool(re.fullmatch(_SHELL, member.name))
