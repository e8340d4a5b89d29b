"""The runtimes as one: each call goes to the runtime of each unit."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from .._core.figures import Process
from .commands.runtime import Commands
from .containers.launchers import launched_by
from .containers.runtime import Containers
from .plans import CutoverPlan, StartEffects, StartPlan, Stopped, StopPlan, Upgrade
from .runtime import SETTLE_TIMEOUT, Failures, Runtime, Sleeper, Status
from .systemd.barrier import Barrier
from .systemd.runtime import Systemd
from .tools import Tools
from .units import COMMAND, DOCKER, PODMAN, SYSTEMD, UNKNOWN, ServingUnit, Unit, UnitName, definition_of
from .watch import watch

_RUNTIMES: dict[str, Callable[[Tools], Runtime]] = {
    SYSTEMD: Systemd,
    DOCKER: Containers,
    PODMAN: Containers,
    COMMAND: Commands,
}

_CUTOVER_LISTS = ("serving", "retiring", "pulled_in", "were_disabled", "were_enabled")

_Item = TypeVar("_Item", UnitName, Stopped, ServingUnit)
_Plan = TypeVar("_Plan", StopPlan, StartPlan, Upgrade)


class Workloads:
    """Passes each call to the runtime of its units.

    See Runtime for what each method does. An entry's own timeout outranks the one that a method is given.
    """

    def __init__(self, tools: Tools) -> None:
        self._machine, self._definitions = tools.machine, tools.definitions
        self._runtimes = {name: runtime(tools) for name, runtime in _RUNTIMES.items()}
        self._containers = Containers(tools)  # For what concerns the copies of every engine.

    def of(self, unit: UnitName) -> Runtime:
        return self._runtimes[unit.runtime]

    def status(self, units: Iterable[UnitName], strict: bool = False) -> dict[UnitName, Status]:
        return {unit: each for runtime, own in self._split(units) for unit, each in runtime.status(own, strict).items()}

    def states(self, units: Sequence[UnitName]) -> dict[UnitName, str]:
        found = self.status(units)
        return {unit: found[unit].state if unit in found else UNKNOWN for unit in units}

    def own_names(self, units: Iterable[UnitName]) -> dict[UnitName, UnitName]:
        return {unit: name for runtime, own in self._split(units) for unit, name in runtime.own_names(own).items()}

    def with_engines(self, units: Iterable[UnitName]) -> list[UnitName]:
        """Pick those that an engine runs, and so may start when it starts itself."""
        return [unit for unit in units if self.of(unit).has_engine]

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        plans = [
            runtime.plan_stop(self._own(runtime, serving), recorded, self._own(runtime, to_start))
            for runtime in self._runtimes.values()
        ]
        return _joined(StopPlan, plans)._replace(units=_interleaved([plan.units for plan in plans], serving))

    def start_effects(self, units: Iterable[UnitName]) -> dict[UnitName, StartEffects]:
        return {unit: each for runtime, own in self._split(units) for unit, each in runtime.start_effects(own).items()}

    def plan_start(self, units: Sequence[UnitName], kept_down: Collection[UnitName]) -> StartPlan:
        return _joined(StartPlan, (runtime.plan_start(own, kept_down) for runtime, own in self._split(units)))

    def plan_cutover(
        self,
        plan: CutoverPlan,
        serving: Sequence[UnitName],
        helpers: Collection[UnitName],
        staying: Collection[UnitName] = (),
    ) -> tuple[CutoverPlan, list[str]]:
        """Plan the cutover. Those of `serving` that are `staying` are not retired, and come back if they ran."""
        whole, warnings = CutoverPlan(plan.id, model=plan.model), []
        units: list[Sequence[Stopped]] = []
        replaced = [unit for unit in serving if unit not in staying]
        for runtime in self._runtimes.values():
            own = CutoverPlan(plan.id, tuple(self._own(runtime, plan.serving)), tuple(self._own(runtime, plan.units)))
            part, more = runtime.plan_cutover(own, self._own(runtime, replaced), helpers)
            lists: dict[str, Any] = {name: (*getattr(whole, name), *getattr(part, name)) for name in _CUTOVER_LISTS}
            whole, planned = whole._replace(**lists), [each.unit for each in part.units]
            units += [part.units, [each for each in own.units if each.unit in staying and each.unit not in planned]]
            warnings += more
        order = serving if staying else [unit for it in plan.serving for unit in serving if unit.entry == it.unit]
        return whole._replace(units=_interleaved(units, order)), warnings

    def plan_upgrade(self, units: Sequence[Stopped], files: Sequence[str], recreates: bool, undoes: bool) -> Upgrade:
        """Plan the upgrade.

        The services of Compose are part of it only if it `recreates`. With `undoes` the caller has a rollback.
        """
        runtimes = {runtime: own for runtime, own in self._split(units) if recreates or own[0].unit.runtime == SYSTEMD}
        whole = _joined(Upgrade, (runtime.plan_upgrade(own, files, undoes) for runtime, own in runtimes.items()))
        return whole._replace(files=tuple(dict.fromkeys((*files, *whole.files))))

    def upgrade(self, plan: Upgrade, back: bool, timeout: float | None) -> None:
        for name, runtime in self._runtimes.items():
            reloads = tuple(unit for unit in plan.reloads if unit.runtime == name)
            services = tuple(each for each in plan.services if each.unit.runtime == name)
            runtime.upgrade(Upgrade(plan.files, reloads, services), back, timeout)

    def with_new_needs(self, plan: Upgrade, units: Sequence[Stopped]) -> list[Stopped]:
        for name, runtime in self._runtimes.items():
            services = tuple(each for each in plan.services if each.unit.runtime == name)
            units = runtime.with_new_needs(plan._replace(services=services), units)
        return list(units)

    def launchers(self, units: Iterable[Stopped]) -> dict[UnitName, str | None]:
        """List the containers among these and of these, each with the `start_text` of what starts it."""
        found: dict[UnitName, str | None] = {}
        for stopped in units:
            if containers := self.with_engines(stopped.in_stop_order[::-1]):
                text = self.of(stopped.unit).start_text(stopped.unit)
                found.update({unit: text if unit == stopped.unit else text or "" for unit in containers})
        return found

    def launched_by(self, units: Sequence[Unit], processes: Sequence[Process]) -> dict[UnitName, UnitName | None]:
        """Name the containers of these processes, each with the unit that has launched it, if that is one of these."""
        if not any(each.container for each in processes):
            return {}
        texts = {unit.key: self.of(unit.key).start_text(unit.key) or "" for unit in units}
        return launched_by(self._machine, units, processes, texts)

    def keep_rest_of_projects(self) -> None:
        self._containers.copies.keep_rest_of_projects()

    def keep_models(self, entries: Sequence[ServingUnit], forgets_others: bool) -> None:
        """Save the containers of the named models among these, for a later switch."""
        named = self.with_engines(entry.unit for entry in entries if entry.model)
        for unit in sorted(named, key=lambda unit: bool(unit.project)):  # A copy that names its project serves both.
            self._containers.model_copies.keep(unit)
        if forgets_others:
            self._containers.model_copies.forget_all_but(named)

    def is_only_a_copy(self, entry: UnitName) -> bool:
        """Tell whether a named model's entry has been removed. Raises ReadError if it could not be made again."""
        return self.of(entry).has_engine and bool(self._containers.model_copies.missing(entry))

    def remake_model(self, entry: UnitName) -> None:
        if self.of(entry).has_engine:
            self._containers.model_copies.make_again(entry)

    def lacks_helpers(self) -> bool:
        return self._containers.copies.lacks_helpers()

    def restart_helpers(self) -> None:
        self._containers.copies.restart_helpers()

    def put_back_images(self, take_tags: bool, but_for: Collection[UnitName] = ()) -> None:
        self._containers.preparer.put_back_images(take_tags, but_for)

    def clear_away(self) -> None:
        kinds = {type(runtime): runtime for runtime in self._runtimes.values()}  # One pass clears every engine.
        for runtime in kinds.values():
            runtime.clear_away()

    def barrier(self, token: str) -> Barrier:
        return Barrier(self._machine, token)

    def started_by_stop(self, units: Iterable[UnitName]) -> list[UnitName]:
        return [unit for runtime, own in self._split(units) for unit in runtime.started_by_stop(own)]

    def stop(self, units: Iterable[UnitName], timeout: float | None) -> None:
        """Stop the units in the given order."""

        def alike(unit: UnitName) -> tuple[Runtime, float | None]:
            return self.of(unit), definition_of(unit, self._definitions).stop_timeout or timeout

        for (runtime, seconds), own in itertools.groupby(units, alike):
            runtime.stop(list(own), seconds)

    def in_the_way(self, units: Iterable[Stopped]) -> dict[UnitName, str]:
        return {unit: why for runtime, own in self._split(units) for unit, why in runtime.in_the_way(own).items()}

    def sleepers(self, units: Iterable[UnitName]) -> list[Sleeper]:
        return [each for runtime, own in self._split(units) for each in runtime.sleepers(own)]

    def find_live(self, units: Iterable[UnitName]) -> dict[str, UnitName]:
        return {cgroup: unit for runtime, own in self._split(units) for cgroup, unit in runtime.find_live(own).items()}

    def wake(self, units: Iterable[UnitName]) -> None:
        for runtime, own in self._split(units):
            runtime.wake(own)

    def start(self, units: Iterable[UnitName], timeout: float | None = None) -> Failures:
        return {unit: why for unit in units if (why := self.of(unit).start(unit, self.time_to_start(unit, timeout)))}

    def watch(
        self, units: Iterable[UnitName], stable_for: float, timeout: float | None, pause: Callable[[float], None]
    ) -> Failures:
        """Read each unit until it has stayed active. `pause` sleeps, and can give up by raising."""
        timeouts = {unit: self.time_to_start(unit, timeout) for unit in units}
        return watch(self._machine, self.status, timeouts, stable_for, pause)

    def time_to_start(self, unit: UnitName, timeout: float | None) -> float | None:
        return definition_of(unit, self._definitions).start_timeout or timeout

    def time_to_stop(self, units: Sequence[UnitName], timeout: float | None) -> float:
        """The longest that `stop` may take."""
        own = {unit: status.stop_timeout for unit, status in self.status(units).items()}
        given = {unit: definition_of(unit, self._definitions).stop_timeout or timeout for unit in units}
        return sum(given[unit] or own.get(unit, SETTLE_TIMEOUT) for unit in units if unit.is_program)

    def to_catch_up(self, triggers: Iterable[Stopped]) -> list[UnitName]:
        return [unit for runtime, own in self._split(triggers) for unit in runtime.to_catch_up(own)]

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        return self.of(unit).starts_at_boot(unit)

    def check_can_boot(self, units: Iterable[UnitName]) -> None:
        for unit in units:
            self.of(unit).check_can_boot(unit)

    def switch_boot(self, old: Sequence[UnitName], new: Sequence[UnitName]) -> None:
        """Switch what a boot starts. The old are off on the disk before the new are on, so that no boot starts both."""
        self.check_can_boot(new)
        for units, starts in ((old, False), (new, True)):
            for unit in units:
                self.of(unit).set_boot(unit, starts)
            self._machine.sync()

    def _own(self, runtime: Runtime, items: Iterable[_Item]) -> list[_Item]:
        return [item for item in items if self.of(item if isinstance(item, UnitName) else item.unit) is runtime]

    def _split(self, items: Iterable[_Item]) -> list[tuple[Runtime, list[_Item]]]:
        every = list(items)
        return [(runtime, own) for runtime in self._runtimes.values() if (own := self._own(runtime, every))]


def _joined(kind: type[_Plan], plans: Iterable[_Plan]) -> _Plan:
    return kind(*(tuple(itertools.chain(*parts)) for parts in zip(*plans)))


def _interleaved(parts: Sequence[Sequence[Stopped]], listed: Sequence[UnitName]) -> tuple[Stopped, ...]:
    """Merge the parts in the listed order, as far as that leaves each runtime's own order as it is."""

    def ranked(part: Sequence[Stopped]) -> Iterable[tuple[int, Stopped]]:
        places = (listed.index(each.unit) if each.unit in listed else -1 for each in part)
        return zip(itertools.accumulate(places, max), part)

    return tuple(each for _rank, each in heapq.merge(*map(ranked, parts), key=lambda pair: pair[0]))
