"""The runtimes as one: each call goes to the runtime of each unit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from .._os.machine import Machine
from .plans import CutoverPlan, StartPlan, Stopped, StopPlan
from .runtime import Failures, Runtime, Status
from .systemd.runtime import Systemd
from .units import UNKNOWN, ServingUnit, UnitName

_RUNTIMES: tuple[Callable[[Machine, float], Runtime], ...] = (Systemd,)

_Item = TypeVar("_Item", UnitName, Stopped, ServingUnit)
_Plan = TypeVar("_Plan", StopPlan, StartPlan)


class Workloads:
    """See Runtime for what each method does."""

    def __init__(self, machine: Machine, read_timeout: float) -> None:
        self._machine = machine
        self._runtimes = [runtime(machine, read_timeout) for runtime in _RUNTIMES]

    def of(self, unit: UnitName) -> Runtime:
        return next(runtime for runtime in self._runtimes if runtime.runs(unit))

    def status(self, units: Iterable[UnitName], strict: bool = False) -> dict[UnitName, Status]:
        return {unit: each for runtime, own in self._split(units) for unit, each in runtime.status(own, strict).items()}

    def states(self, units: Sequence[UnitName]) -> dict[UnitName, str]:
        found = self.status(units)
        return {unit: found[unit].state if unit in found else UNKNOWN for unit in units}

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        plans = (
            runtime.plan_stop(self._own(runtime, serving), recorded, self._own(runtime, to_start))
            for runtime in self._runtimes
        )
        return _joined(StopPlan, plans)

    def plan_start(self, units: Sequence[UnitName], kept_down: Collection[UnitName]) -> StartPlan:
        return _joined(StartPlan, (runtime.plan_start(own, kept_down) for runtime, own in self._split(units)))

    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        whole, warnings = CutoverPlan(plan.id), []
        for runtime in self._runtimes:
            own = CutoverPlan(plan.id, tuple(self._own(runtime, plan.serving)), tuple(self._own(runtime, plan.units)))
            part, more = runtime.plan_cutover(own, self._own(runtime, serving), helpers)
            whole = CutoverPlan._make((plan.id, *((*old, *new) for old, new in zip(whole[1:], part[1:]))))
            warnings += more
        return whole, warnings

    def started_by_stop(self, units: Iterable[UnitName]) -> list[UnitName]:
        return [unit for runtime, own in self._split(units) for unit in runtime.started_by_stop(own)]

    def stop(self, units: Iterable[UnitName], timeout: float | None) -> None:
        """In the given order."""
        for runtime, own in itertools.groupby(units, self.of):
            runtime.stop(list(own), timeout)

    def in_the_way(self, units: Iterable[Stopped]) -> dict[UnitName, str]:
        return {unit: why for runtime, own in self._split(units) for unit, why in runtime.in_the_way(own).items()}

    def start(self, units: Iterable[UnitName]) -> Failures:
        return {unit: why for unit in units if (why := self.of(unit).start(unit))}

    def watch(self, units: Iterable[UnitName], stable_for: float, timeout: float | None) -> Failures:
        found = (runtime.watch(own, stable_for, timeout) for runtime, own in self._split(units))
        return {unit: why for failures in found for unit, why in failures.items()}

    def to_catch_up(self, triggers: Iterable[Stopped]) -> list[UnitName]:
        return [unit for runtime, own in self._split(triggers) for unit in runtime.to_catch_up(own)]

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        return self.of(unit).starts_at_boot(unit)

    def check_can_boot(self, units: Iterable[UnitName]) -> None:
        for unit in units:
            self.of(unit).check_can_boot(unit)

    def switch_boot(self, old: Sequence[UnitName], new: Sequence[UnitName]) -> None:
        """The old are off on the disk before the new are on, so that no boot starts both."""
        self.check_can_boot(new)
        for units, starts in ((old, False), (new, True)):
            for unit in units:
                self.of(unit).set_boot(unit, starts)
            self._machine.sync()

    def _own(self, runtime: Runtime, items: Iterable[_Item]) -> list[_Item]:
        return [item for item in items if self.of(item if isinstance(item, UnitName) else item.unit) is runtime]

    def _split(self, items: Iterable[_Item]) -> list[tuple[Runtime, list[_Item]]]:
        every = list(items)
        return [(runtime, own) for runtime in self._runtimes if (own := self._own(runtime, every))]


def _joined(kind: type[_Plan], plans: Iterable[_Plan]) -> _Plan:
    return kind(*(tuple(itertools.chain(*parts)) for parts in zip(*plans)))
