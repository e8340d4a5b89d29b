"""Whether the stopped units fit on the host again. Arithmetic decides; who holds the memory only explains.

The guard asks for a headroom of at most half of what was available while the model ran. A host that ran with 4 GiB
available therefore needs only 2 GiB of headroom.

Available means MemAvailable, less what is promised to a lease or to another workload that is loading, plus what ZFS
would give back from its ARC. A unit that already runs again needs no room, but what it has yet to take back is
promised.

- Each discrete GPU is judged in the same way, with no headroom: a model that held 70 GiB there needs 70 GiB free. A
  declared `memory` does not count on a host whose GPUs are all discrete.
- If the body has started a listed unit that was down before, that unit is a leftover like any other.
- The services that stop with a listed target count as listed.

A host passes once it is as empty as the stop left it, with a tolerance of 1% of its memory and never more than the
headroom. That level is never less than what was available before the stop plus what the model was seen to hold.

A host that never came vacant was never measured, and neither was one that release 0.1.0 vacated. There the units stay
down only if processes, shared memory, tmpfs and promises explain at least half of what is missing, or cannot be read.
With 20 GiB missing, a 12 GiB build keeps the model down and a 3 GiB daemon does not.

A member with no unit of its own needs what the pair's stop freed there. A member that cannot be reached, or has
restored itself, holds nobody back.

Where the driver's pool is left alone, unaccounted memory counts as available only if the whole host was read, and has
no untolerated GPU process.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.figures import Gpu
from ..._core.quantities import gib
from ..._gate.memory import promised_to_lease, promised_to_unit
from ..._gate.occupants import is_tolerated, processes_of
from ..._gate.reading import Reading
from ..._options.settings import Settings
from ..._state.record import Record
from ..._workloads.plans import HOST, Sizes, Stopped
from ..._workloads.units import START_SCOPE, Unit
from .footprint import added, available, declared_size, held_by, sizes_of, unaccounted, whole_footprint

_NOISE = 100  # Two readings of an empty host can differ by this part of its memory.
_MUCH = 10  # With this part of it gone, a host is much fuller than it was.


class Shortage(NamedTuple):
    gpu: Gpu | None  # None for the host's memory.
    need: int
    margin: int
    available: int
    promised: int

    @property
    def missing(self) -> int:
        return self.need + self.margin + self.promised - self.available


class Room:
    """One reading, set against a record and those of its units that are down.

    `pool_kept` says that the driver's pool could not be emptied, or was not to be.
    """

    def __init__(
        self, record: Record, down: Sequence[Stopped], reading: Reading, settings: Settings, boot: str, pool_kept: bool
    ) -> None:
        self.record, self.reading = record, reading
        self._down, self._settings = down, settings
        self._up = [each for each in record.units if each not in down]
        self._same_boot = boot == record.opened_boot
        self.running: list[Unit] = [unit for unit in reading.units if any(unit.key == each.unit for each in self._up)]
        self.available = available(reading)
        self._unseen = 0
        if pool_kept and reading.memory and reading.memory.driver_pools:
            self._allow_for_the_pool()

    @property
    def is_measured(self) -> bool:
        return self.record.levels is not None and self.record.levels.vacant is not None

    def unread(self) -> str | None:
        """The memory that the units need and the reading does not have. That does not fit."""
        if not self.reading.memory and (not self.record.units or any(each.unit.is_program for each in self._down)):
            return "the host's memory"
        return next(
            (f"GPU {pool}" for pool, need in self._needs().items() if need and pool not in self.available), None
        )

    def shortage(self) -> Shortage | None:
        gpus = {gpu.uuid: gpu for gpu in self.reading.gpus or ()}
        taken, seen = self._taken_back(), added(*(each.seen for each in self._up))
        for pool, need in self._needs().items():
            gpu, available = gpus.get(pool), self.available.get(pool, 0)
            margin, unseen = (0, 0) if gpu else (self.record.margin, self._unseen)
            promised, loading = self._promised(gpu), seen.get(pool, 0) - taken.get(pool, 0)
            short = Shortage(gpu, need + unseen, margin, available, promised + loading)
            room = available - promised - unseen + taken.get(pool, 0) + self._outside_again().get(pool, 0)
            if need and short.missing > 0 and not self._is_as_empty(pool, room):
                return short
        return None

    def shortage_for(self, need: int) -> Shortage | None:
        """Find the host's shortage for something other than the units. One as empty as the stop left it has none."""
        promised = self._promised(None)
        short = Shortage(None, need + self._unseen, self.record.margin, self.available.get(HOST, 0), promised)
        is_empty = self._has_all_it_had(HOST, short.available - promised - self._unseen)
        return short if short.missing > 0 and not is_empty else None

    def warning(self) -> str | None:
        """Warn if the host has much less available than when it came vacant.

        A server that loads its model on demand may have been idle at the stop, and so have had no size.
        """
        levels = self.record.levels
        if not (levels and levels.vacant) or any(map(_serves, self._up)) or not any(map(_serves, self._down)):
            return None
        sizes = [(f"GPU {gpu.index}", gpu.uuid, gpu.memory_total or 0) for gpu in self.reading.gpus or ()]
        for where, pool, size in [("the host", HOST, self.reading.memory.total if self.reading.memory else 0), *sizes]:
            then, now = levels.vacant.get(pool), self.available.get(pool)
            if then is not None and now is not None and then - now >= size // _MUCH:
                return (
                    f"The workloads fit as they were at the stop, but {where} has {gib(now)} available where it had "
                    f"{gib(then)} when it came vacant. A server that was idle then may not fit once it loads."
                )
        return None

    def is_all_back(self) -> bool:
        """Whether the stop has given back as much as the units were seen to hold."""
        levels = self.record.levels
        return levels is None or all(
            self.available.get(pool, 0) >= size + levels.attributed.get(pool, 0) - self.noise(pool)
            for pool, size in levels.before.items()
        )

    def noise(self, pool: str) -> int:
        if pool != HOST:
            return sum(gpu.memory_total or 0 for gpu in self.reading.gpus or () if gpu.uuid == pool) // _NOISE
        return min(self.record.margin, self.reading.memory.total // _NOISE if self.reading.memory else 0)

    def _needs(self) -> Sizes:
        """The largest of what was declared, what was attributed, and what the stop gave back."""
        needs, again = sizes_of(each.footprint for each in self._down), self._outside_again()
        if any(each.unexplained for each in self._down):
            needs = added(needs, {pool: size - again.get(pool, 0) for pool, size in self._outside().items()})
        back = added(sizes_of(each.footprint for each in self._up), again)
        for pool, size in self._given_back().items():
            # On a GPU that the units did not use, the rise is noise.
            if (pool == HOST and self.record.units) or size > self.noise(pool):
                needs[pool] = max(needs.get(pool, 0), size - back.get(pool, 0))
        if self._same_boot or self.reading.gpus is None:
            return needs
        # A GPU may have been replaced while the host was off.
        return {pool: need for pool, need in needs.items() if pool == HOST or pool in self.available}

    def _given_back(self) -> Sizes:
        """Measure what the stop gave back.

        The answer is empty where the measure does not apply. Once the set has begun to start, any of it may be taken
        already.
        """
        levels = self.record.levels
        if not (levels and levels.vacant and self._same_boot) or self.record.committed or self._is_under_way():
            return {}
        if self.record.units and not any(map(_serves, self._down)):
            return {}
        return {pool: size - levels.before[pool] for pool, size in levels.vacant.items() if pool in levels.before}

    def _is_under_way(self) -> bool:
        return self.record.starting and (not self.record.units or any(map(_serves, self._up)))

    def _is_as_empty(self, pool: str, room: int) -> bool:
        """Tell whether the host is as empty as the units left it.

        They then fit as they did, and an overestimate must not keep them down.
        """
        return self._has_all_it_had(pool, room) and not any(each.revived and each.footprint.host for each in self._down)

    def _has_all_it_had(self, pool: str, room: int) -> bool:
        levels = self.record.levels
        if levels is None or pool not in levels.before:
            return False
        # If the stop gave back less than they held, the host was not yet as empty as they will need it.
        empty = levels.before[pool] + levels.attributed.get(pool, 0)
        if levels.vacant:
            empty = max(empty, levels.vacant.get(pool, 0))
        return room >= empty - self.noise(pool)

    def _taken_back(self) -> Sizes:
        """What the units that are up again hold, as far as each held that before."""
        now = {unit.key: held_by([unit], self.reading) for unit in self.running}
        return added(*(_capped(now.get(each.unit, {}), each.seen) for each in self._up))

    def _outside(self) -> Sizes:
        """What the GPU processes held that were the units' own, though outside their cgroups.

        Those that ended with the units were, with any that shared their cgroups. If none ended, any may be.
        """
        alive = {process.pid for process in self.reading.gpu_processes or ()} if self._same_boot else set()
        ended = {each.cgroup for each in self.record.outside_processes if each.pid not in alive}
        return sizes_of(each.footprint for each in self.record.outside_processes if not ended or each.cgroup in ended)

    def _outside_again(self) -> Sizes:
        """How much of that is back, once a unit is up that may have brought it. A new container has a new id."""
        serving = {each.unit for each in self._up if _serves(each)}
        if all(processes_of(self.reading, *unit.cgroups) for unit in self.running if unit.key in serving):
            return {}
        places = {_without_ids(each.cgroup) for each in self.record.outside_processes}
        alike = [
            each
            for each in self.reading.gpu_processes or ()
            if _without_ids(each.cgroup) in places or (each.unit or "").startswith(START_SCOPE)
            if not any(each.within(*unit.cgroups) for unit in self.running)
        ]
        return _capped(sizes_of(whole_footprint(process, self.reading) for process in alike), self._outside())

    def _promised(self, gpu: Gpu | None) -> int:
        """Sum what is promised to leases, and to serving units outside the record. An unread one may be loading."""
        reading, ours = self.reading, {each.unit for each in self.record.units}
        leases = [lease for lease in reading.ledger.leases if lease.jobs or lease.token != self.record.token]
        if gpu:
            return sum(promised_to_lease(lease, reading, gpu) for lease in leases if gpu.index in (lease.gpus or ()))
        units = [promised_to_unit(unit, reading) for unit in reading.units if unit.running and unit.key not in ours]
        units += [entry.memory or 0 for entry in reading.unread_units if entry.unit not in ours]
        return declared_size(sum(units), reading) + sum(promised_to_lease(lease, reading, None) for lease in leases)

    def _allow_for_the_pool(self) -> None:
        """Count what the driver's pool may hold as available.

        All that nobody accounts for since the stop may be kept by the driver, for the next GPU process.

        But a stranger on the GPU may have taken it, and more than its figure shows. The units' own managed memory
        went to the pool unmeasured too, so they then need all that was unaccounted for while they ran.
        """
        reading, now = self.reading, unaccounted(self.reading)
        before = self.record.levels and self.record.levels.unaccounted
        if now is None or before is None:
            return
        is_whole = reading.gpu_processes is not None and not (reading.blind_spot or reading.failures)
        if is_whole and all(
            is_tolerated(process, self._settings) or any(process.within(*unit.cgroups) for unit in self.running)
            for process in reading.gpu_processes or ()
        ):
            self.available[HOST] += max(0, now - before)
        elif not self._is_under_way():
            self._unseen = before


def _serves(stopped: Stopped) -> bool:
    return stopped.listed and stopped.unit.is_program


def _capped(sizes: Sizes, limits: Sizes) -> Sizes:
    return {pool: min(size, limits.get(pool, 0)) for pool, size in sizes.items()}


def _without_ids(cgroup: str | None) -> str:
    return re.sub(r"[0-9a-f]{12,}|[0-9]+", "", cgroup or "")
