"""Which of the workloads that are down may start beside the rest. Nothing shows that these ever fitted.

- A workload's size is its entry's `memory`. A service takes what the rest of its project leaves of the project's
  `memory`. With neither, on unified memory, the workloads together are taken to need 80% of the host: 97.4 GiB on a
  121.7 GiB Spark.
- Without a `memory` of its own, it starts beside a model only if the two belong together. They do if one starts or
  `depends_on` the other, if both are enabled units and it did not make way for the other, or if they have run side by
  side: for 20 minutes, unless it is a container that asks for no GPU. To size one service, also list it as a
  `container`.
- A model that is loading, or has lost its engine, holds nothing. So a running container counts as a model if it asks
  for a GPU. So does any other running workload of unknown size, unless the two have run together or are both enabled.
- Of two that do not both fit, a required one goes first, then one with a `memory`, and then the one that served last.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._core.figures import NOTABLE
from ..._core.quantities import gib
from ..._gate.occupants import is_small, is_tolerated
from ..._gate.reading import Reading
from ..._options.settings import Settings
from ..._workloads.plans import HOST, StartEffects, Stopped, with_their_containers
from ..._workloads.runtime import START_TIMEOUT
from ..._workloads.units import FINISHED, WHOLE_PROJECT, Unit, UnitName, as_entry
from .footprint import available, declared_size, held_by, sizes_of, unaccounted, whole_footprint

_A_MODELS_SHARE = 0.8  # Of a host with unified memory, for a set of workloads whose size nobody has declared.
_A_HELPERS_SHARE = 0.1  # What is larger counts as a model.


class Choice(NamedTuple):
    sizes: Mapping[UnitName, int]  # Those that start, each with the host memory that it is taken to need.
    left: Mapping[UnitName, str]  # Those that stay down, each with its warning.
    margin: int
    has_a_model: bool  # Whether one is up already.
    missed: tuple[UnitName, ...]  # Those that stay down, while the rest of their project holds under half of its size.


class Chooser:
    """One reading, set against what a restart would bring back in any case: what runs, and what is `recorded`."""

    def __init__(
        self,
        reading: Reading,
        settings: Settings,
        recorded: Sequence[Stopped],
        effects: Mapping[UnitName, StartEffects],
        margin: int,
    ) -> None:
        self._reading, self._effects, memory = reading, effects, reading.memory
        self._total = memory.total if memory else 0
        self._margin = margin or (min(settings.headroom_of(memory.total), memory.available // 2) if memory else 0)
        footprints = {each.unit: each.footprint.host for each in recorded}
        self._returning = {each.unit for each in with_their_containers(recorded)}
        self._up = [unit for unit in reading.units if unit.running or unit.key in footprints]
        self._needs = {
            unit.key: max(declared_size(unit.declared_memory, reading), self._held(unit), footprints.get(unit.key, 0))
            for unit in self._up
        }
        self._on_gpus = [each for each in reading.gpu_processes or () if not is_tolerated(each, settings)]
        self._outside = [each for each in self._on_gpus if not any(each.within(*unit.cgroups) for unit in self._up)]
        if all(unit.processes for unit in self._up if unit.key.is_program):  # Then a small one is somebody else's.
            self._outside = [each for each in self._outside if not is_small(each, reading)]
        outside = sizes_of(whole_footprint(each, reading) for each in self._outside).get(HOST, 0)
        pooled = (unaccounted(reading) or 0) if memory and memory.driver_pools else 0
        self._room = available(reading).get(HOST, 0) + sum(map(self._held, self._up)) + outside + pooled
        # The GPU processes outside every cgroup come back too, if they may be those of a workload that is up.
        owners = [unit.key for unit in self._up if self._may_run_outside(unit)]
        if owners:
            self._needs[owners[0]] += max(0, outside - sum(self._needs[unit] for unit in owners))

    def choose(self, down: Sequence[Unit]) -> Choice:
        """Take each in turn, with what its start pulls in, for as long as all of them fit."""
        chosen: list[Unit] = []
        left = {}
        for unit in sorted(down, key=self._precedence):
            pulled = [each for each in down if each.key in self._of(unit).starts and each != unit]
            fresh = [each for each in (unit, *pulled) if each not in chosen]
            why = f"it {unit.why_idle}" if unit.why_idle else self._why_not(unit, fresh, chosen)
            if why:
                left[unit.key] = f"{unit.key.title} stays down: {why}."
            else:
                chosen += fresh
        sizes = self._sizes(chosen)
        left = {unit.key: left[unit.key] for unit in down if unit.key not in sizes}
        missed = tuple(unit.key for unit in down if unit.key in left and self._is_missed(unit))
        return Choice(sizes, left, self._margin, any(map(self._is_a_model, self._up)), missed)

    def is_a_second_model(self, unit: Unit) -> bool:
        """Tell whether a container that is down may be a model, and may not fit beside one that comes back."""
        rivals = [each for each in self._parts(unit, self._up) if self._is_a_model(each)]
        may_be_one = unit.uses_gpu is not False and unit.why_idle != FINISHED
        return bool(may_be_one and rivals and self._why_no_fit(unit, [unit], ()))

    def _precedence(self, unit: Unit) -> tuple[bool, bool, float, bool]:
        """Rank it: the required first, then those with a size, then what served last, then what a boot starts."""
        ended = unit.last_run.end if unit.last_run else 0
        return not unit.expected, not self._declared(unit), -ended, not self._of(unit).at_boot

    def _why_not(self, unit: Unit, fresh: Sequence[Unit], chosen: Sequence[Unit]) -> str | None:
        others, effects = [*self._up, *chosen], self._of(unit)
        if effects.obstacle or unit.project == WHOLE_PROJECT:
            return f"it {effects.obstacle or 'has no container that can be seen'}"
        if unit.project and not unit.last_run and self._group(unit)[1:]:
            return "it has never run"
        if rival := next((each for each in others if each.key in effects.stops), None):
            return f"it would stop {rival.key}"
        return self._why_no_fit(unit, fresh, chosen)

    def _parts(self, unit: Unit, others: Sequence[Unit]) -> list[Unit]:
        """List the programs that it is set against. In place of the unit that runs it, these are its containers."""
        parts = [part for each in others for part in (each.runs if each.key == unit.run_by else [each])]
        there = [each for each in parts if each.running or each in others or each.key in self._returning]
        return [each for each in there if each.key.is_program]

    def _why_no_fit(self, unit: Unit, fresh: Sequence[Unit], chosen: Sequence[Unit]) -> str | None:
        for other in self._parts(unit, [*self._up, *chosen]):
            if doubt := next((each for each in fresh if self._is_in_doubt(each, other, chosen)), None):
                return self._doubt(unit, doubt, other)
            if other in chosen and any(self._is_in_doubt(other, each, fresh) for each in fresh):
                return f"it may not fit beside {other.key}, whose size is not known"
        need = sum(self._needs.values()) + sum(self._sizes([*chosen, *fresh]).values())
        if any(each.key.is_program for each in fresh) and need + self._margin > self._room:
            return (
                f"with it the workloads are taken to need {gib(need)} plus {gib(self._margin)} of headroom, "
                f"and the host would have {gib(self._room)}. Declare its memory, or free some"
            )
        return None

    def _doubt(self, unit: Unit, unsized: Unit, other: Unit) -> str:
        if unsized != unit:
            return f"it would start {unsized.key}, which may not fit beside {other.key}"
        if self._own(unit):
            return f"the GPUs have too little memory free for it beside {other.key}"
        entry = as_entry(unit.key._replace(project=None), "memory: SIZE")
        return f"it has no size of its own, and may not fit beside {other.key}. If it does, list {entry}"

    def _is_in_doubt(self, unit: Unit, other: Unit, chosen: Sequence[Unit]) -> bool:
        """Tell whether `unit` may be a model that was never meant to run beside `other`."""
        if not unit.key.is_program or unit.uses_gpu is False:
            return False
        if not (self._is_a_model(other) or self._may_have_replaced(other, unit)):
            return False
        # A project's size covers what ran together in it, and says nothing of an alternative.
        size = self._own(unit) or (0 if other in self._group(unit) else self._declared(unit))
        free = sum(gpu.memory_free or 0 for gpu in self._reading.gpus or ()) - sum(map(self._own, chosen))
        return not ((size and (declared_size(size, self._reading) or size <= free)) or self._go_together(unit, other))

    def _may_have_replaced(self, other: Unit, unit: Unit) -> bool:
        """Tell whether `other` may be a model in its place that holds nothing, as it loads or has lost its engine.

        A container tells by itself whether it is one, by asking for a GPU.
        """
        if unit.model:  # What takes its place has another model, and then this one is not chosen from.
            return False
        both_at_boot = self._of(unit).at_boot and self._of(other).at_boot
        return self._could_be_a_model(other) and not (other.container or both_at_boot or _overlap(unit, other) > 0)

    def _go_together(self, unit: Unit, other: Unit) -> bool:
        """Tell whether they are one model, one starts or needs the other, a boot starts both, or they ran together."""
        own, theirs = self._of(unit), self._of(other)
        if unit.model and unit.model == other.model:
            return True
        if unit.key in theirs.starts or other.key in own.starts or unit.name in other.needs or other.name in unit.needs:
            return True
        # One that was stopped may have made way for the other.
        if own.at_boot and theirs.at_boot and (unit.crashed or not other.running):
            return True
        # A model that was started beside another may have died of that, for as long as it was loading.
        proof = 0 if unit.container and not unit.uses_gpu else START_TIMEOUT
        return _overlap(unit, other) > proof

    def _is_a_model(self, unit: Unit) -> bool:
        if self._could_be_a_model(unit) and (unit.uses_gpu or not unit.running):
            return True
        is_large = max(self._held(unit), self._own(unit)) >= self._total * _A_HELPERS_SHARE
        return unit.running and (self._is_on_a_gpu(unit) or self._may_run_outside(unit) or is_large)

    def _could_be_a_model(self, unit: Unit) -> bool:
        large = self._total * _A_HELPERS_SHARE
        return unit.key.is_program and unit.uses_gpu is not False and (self._own(unit) or large) >= large

    def _is_missed(self, unit: Unit) -> bool:
        rest = [each for each in self._group(unit) if each.running and each.container]
        held = sum(held_by(rest, self._reading).values())
        return self._could_be_a_model(unit) and 0 < held < self._declared(unit) / 2

    def _sizes(self, chosen: Sequence[Unit]) -> dict[UnitName, int]:
        """Size each by its own figure, or else by what its project's figure or a model's share leaves."""
        sizes = {unit.key: declared_size(self._own(unit), self._reading) for unit in chosen}
        for unit in sorted(chosen, key=lambda unit: not self._declared(unit)):
            known = {**self._needs, **sizes}
            if self._own(unit) or not unit.key.is_program:
                continue
            if declared := self._declared(unit):
                group = {each.run_by if each.run_by in known else each.key for each in self._group(unit)}
                rest = declared_size(declared, self._reading) - sum(known.get(each, 0) for each in group if each)
            else:
                rest = a_models_share(self._reading) - sum(known.values())
            sizes[unit.key] = max(NOTABLE, 0 if unit.uses_gpu is False else rest)
        return sizes

    def _group(self, unit: Unit) -> list[Unit]:
        """Find those that share one declared size with it: its project, or a unit and its containers."""
        whole = [each for each in self._reading.units if each.key.entry == unit.key.entry or unit in each.runs]
        return [part for each in whole for part in (each, *each.runs)]

    def _declared(self, unit: Unit) -> int:
        return max(each.declared_memory or 0 for each in self._group(unit))

    def _own(self, unit: Unit) -> int:
        """Give the size declared for it alone. That of a unit's largest container is counted as the unit's."""
        size = (unit.own_memory if unit.container else unit.declared_memory) or 0
        is_the_units = unit.run_by and size >= max(self._declared(unit), self._total * _A_HELPERS_SHARE)
        return 0 if is_the_units else size

    def _held(self, unit: Unit) -> int:
        return held_by([unit], self._reading)[HOST]

    def _is_on_a_gpu(self, unit: Unit) -> bool:
        return any(each.within(*unit.cgroups) for each in self._on_gpus)

    def _may_run_outside(self, unit: Unit) -> bool:
        return bool(self._outside) and unit.key.is_program and not self._is_on_a_gpu(unit)

    def _of(self, unit: Unit) -> StartEffects:
        return self._effects.get(unit.key, StartEffects())


def a_models_share(reading: Reading) -> int:
    """Give the host memory that a set of workloads is taken to need where nobody has declared its size."""
    return int(reading.memory.total * _A_MODELS_SHARE) if reading.memory and reading.is_unified else 0


def _overlap(unit: Unit, other: Unit) -> float:
    """Give the seconds for which their last runs went side by side."""
    if not (unit.last_run and other.last_run):
        return 0
    return min(unit.last_run.end, other.last_run.end) - max(unit.last_run.start, other.last_run.start)
