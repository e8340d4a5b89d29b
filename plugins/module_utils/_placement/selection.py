"""Choosing so many hosts that between them they have room for a job's tasks and for its GPUs.

The hosts with the most CPUs free need not be those with the most GPUs free, so no one order finds every fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Room(NamedTuple):
    """What one host could take."""

    rank: int
    tasks: int
    gpus: int


class Selector:
    """Chooses hosts for a job.

    A choice is a count for each group of hosts with equal GPUs, since of those the roomiest are always as good.
    """

    def __init__(self, rooms: Sequence[Room], tasks: int, gpus: int) -> None:
        self._rooms, self._tasks, self._gpus = rooms, tasks, gpus
        self._roomiest = sorted(rooms, key=lambda room: -room.tasks)
        self._groups: dict[int, list[Room]] = {}
        for room in self._roomiest:
            self._groups.setdefault(room.gpus, []).append(room)

    def some(self, count: int) -> list[Room] | None:
        """Any `count` hosts that will do, if there are such."""
        taken = dict.fromkeys(self._groups, 0)
        for room in self._roomiest[:count]:
            taken[room.gpus] += 1
        tasks, gpus = _totals(self._roomiest[:count])
        # Trade tasks for GPUs at the best rate. Each choice on the way has the most tasks for its GPUs.
        while tasks >= self._tasks and gpus < self._gpus:
            trade = self._best_trade(taken)
            if trade is None:
                return None
            out, into = trade
            taken[out.gpus] -= 1
            taken[into.gpus] += 1
            tasks, gpus = tasks + into.tasks - out.tasks, gpus + into.gpus - out.gpus
            if tasks < self._tasks and gpus > self._gpus:
                return self._search_around(taken, out, into)
        return self._hosts(taken) if tasks >= self._tasks else None

    def earliest(self, enough: Sequence[Room]) -> list[Room]:
        """Swap later hosts of `enough` for earlier ones, wherever the job still fits."""
        tasks, gpus = _totals(enough)
        spare, chosen = sorted(enough, key=lambda room: (-room.tasks, -room.gpus, room.rank)), []
        waiting = set(spare)
        for room in self._rooms:
            while spare and spare[-1] not in waiting:
                spare.pop()
            if not spare:
                break
            out = room if room in waiting else spare[-1]
            after = tasks + room.tasks - out.tasks, gpus + room.gpus - out.gpus
            if after[0] >= self._tasks and after[1] >= self._gpus:
                tasks, gpus = after
                waiting.remove(out)
                chosen.append(room)
        return chosen

    def _best_trade(self, taken: dict[int, int]) -> tuple[Room, Room] | None:
        outs = [group[taken[gpus] - 1] for gpus, group in self._groups.items() if taken[gpus]]
        intos = [group[taken[gpus]] for gpus, group in self._groups.items() if taken[gpus] < len(group)]
        trades = [(out, into) for out in outs for into in intos if into.gpus > out.gpus]
        return min(trades, key=lambda t: (t[0].tasks - t[1].tasks) / (t[1].gpus - t[0].gpus), default=None)

    def _search_around(self, taken: dict[int, int], out: Room, into: Room) -> list[Room] | None:
        """Try every choice that is close to the last trade, which overshot.

        At that trade's rate no choice is worth more than this one, so one that fits loses no more than its surplus.
        It is also within a few trades: a longer run of them has a part that gains no GPU, and so gains no task.
        """

        def worth(tasks: int, gpus: int) -> int:
            return tasks * (into.gpus - out.gpus) + gpus * (out.tasks - into.tasks)

        surplus = worth(*_totals(self._hosts(taken))) - worth(self._tasks, self._gpus)
        reach, par = 3 * (max(self._groups) - min(self._groups)), worth(into.tasks, into.gpus)
        # By the hosts added and the GPUs held: the most tasks, the worth lost for them, and the counts.
        best: dict[tuple[int, int], tuple[int, int, tuple[int, ...]]] = {(0, 0): (0, 0, ())}
        for gpus, group in self._groups.items():
            sums, now = [0, *itertools.accumulate(room.tasks for room in group)], taken[gpus]
            numbers = range(max(0, now - reach), min(len(group), now + reach) + 1)
            losses = [(n, worth(sums[now] - sums[n], (now - n) * gpus) - (now - n) * par) for n in numbers]
            choices = itertools.product(best.items(), [(n, loss) for n, loss in losses if loss <= surplus])
            best = {}
            for ((added, held), (tasks, lost, counts)), (number, loss) in choices:
                key = added + number - now, min(self._gpus, held + number * gpus)
                if lost + loss <= surplus and abs(key[0]) <= reach and tasks + sums[number] > best.get(key, (-1,))[0]:
                    best[key] = tasks + sums[number], lost + loss, (*counts, number)
        found = best.get((0, self._gpus))
        return self._hosts(dict(zip(self._groups, found[2]))) if found and found[0] >= self._tasks else None

    def _hosts(self, taken: dict[int, int]) -> list[Room]:
        return [room for gpus, group in self._groups.items() for room in group[: taken[gpus]]]


def _totals(rooms: Sequence[Room]) -> tuple[int, int]:
    return sum(room.tasks for room in rooms), sum(room.gpus for room in rooms)
