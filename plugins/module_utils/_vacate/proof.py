"""Proof that a workload is back. One that had a GPU process and has no probe must have such a process again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._core.figures import Process
from .._gate.host import read_host
from .._gate.occupants import is_tolerated, processes_of
from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.system import System
from .._state.job_names import JOB_PREFIX
from .._workloads.on_demand import loads_on_demand
from .._workloads.plans import ELSEWHERE, OWN, Stopped
from .._workloads.units import Unit, UnitName, as_entry, definition_of
from .context import VacateContext


def with_gpu_use(system: System, fresh: Sequence[Stopped], reading: Reading, settings: Settings) -> list[Stopped]:
    """Note of each unit, before its stop, where its GPU processes are and whether it is known to load on demand."""
    units, processes = {unit.key: unit for unit in reading.units}, _serving(reading, settings)
    outside = [each for each in processes if not any(each.within(*unit.cgroups) for unit in reading.units)]
    launched = {container.name for each in fresh for container in each.ends}
    unclaimed = [each for each in outside if each.container_name not in launched]

    def use(stopped: Stopped, unit: Unit) -> str | None:
        if any(each.within(*unit.cgroups) for each in processes):
            return OWN
        # Beside one that has its own, a unit that has processes is taken to be all there is of it.
        may_have = stopped.listed and not unit.container and (outside == processes or not unit.processes)
        return ELSEWHERE if stopped.ends or (unclaimed and may_have) else None

    return [
        each._replace(gpu_use=use(each, unit), on_demand=_is_known_to_wait(system, unit, settings, unclaimed))
        if (unit := units.get(each.unit)) and each.unit.is_program
        else each
        for each in fresh
    ]


class Proof:
    """What a set of units that has been started has yet to show."""

    def __init__(
        self, context: VacateContext, units: Sequence[Stopped], probed: Collection[UnitName], has_probe: bool
    ) -> None:
        """`probed` has the units with a probe of their own. The member's probe speaks for a lone model."""
        self._context = context
        models = [each for each in units if each.gpu_use and each.steady]
        exempt = [each for each in models if self._is_on_demand(each) or {each.unit, each.unit.entry} & {*probed}]
        self._own = [each for each in models if each.gpu_use == OWN and each not in exempt]
        # Processes elsewhere cannot be told apart, so their workloads are proven together.
        self._elsewhere = [each for each in models if each.gpu_use == ELSEWHERE]
        self._wanted = max(1, min(len(self._elsewhere), len(context.store.record.outside_processes)))
        if has_probe and sum(each.gpu_use == OWN for each in models) + self._wanted * bool(self._elsewhere) == 1:
            self._own = self._elsewhere = []
        if any(each in exempt for each in self._elsewhere):
            self._elsewhere = []
        self._units = units
        self.unread: str | None = None  # Why the last look has shown nothing.

    def unproven(self) -> list[UnitName]:
        if not (self._own or self._elsewhere) or (reading := self._look()) is None:
            return []
        units, processes = {unit.key: unit for unit in reading.units}, _serving(reading, self._context.settings)
        cgroups = {each.unit: units[each.unit].cgroups if each.unit in units else [] for each in self._own}
        others = [each for each in processes if not any(each.within(*own) for own in cgroups.values())]
        return [
            *(unit for unit, own in cgroups.items() if not any(each.within(*own) for each in processes)),
            *(each.unit for each in self._elsewhere if len(others) < self._wanted),
        ]

    def failing_to_replace(self, old: Sequence[Stopped]) -> list[UnitName]:
        """List a trial's new workloads if they are to replace a model, and none has a GPU process or may do without."""
        names, settings = (
            [each.unit for each in self._units if each.listed and each.unit.is_program],
            self._context.settings,
        )
        if not (names and any(each.gpu_use for each in old)) or (reading := self._look()) is None:
            return []
        declared = {unit: definition_of(unit, settings.definitions).on_demand for unit in names}
        undeclared = (unit for unit in reading.units if unit.key in names and declared[unit.key] is None)
        is_known = any(_is_known_to_wait(self._context.machine, unit, settings, ()) for unit in undeclared)
        return [] if any(declared.values()) or is_known or _serving(reading, settings) else names

    def _look(self) -> Reading | None:
        """Read the host, unless its GPUs are not to be read."""
        if self._context.settings.gpu_check == "none":
            return None
        reading = _read(self._context, self._units)
        causes = "; ".join(each.cause for each in reading.failures)
        self.unread = f"the GPUs could not be read ({causes})" if reading.gpu_processes is None else None
        return reading

    def _is_on_demand(self, stopped: Stopped) -> bool:
        declared = definition_of(stopped.unit, self._context.settings.definitions).on_demand
        return stopped.on_demand if declared is None else declared


def has_gpu_process(context: VacateContext, stopped: Stopped) -> bool:
    reading = _read(context, context.store.record.units)
    others = [cgroup for unit in reading.units if unit.key != stopped.unit for cgroup in unit.cgroups]
    return any(each not in processes_of(reading, *others) for each in _serving(reading, context.settings))


def advice_on_demand(unit: UnitName) -> str:
    return f"If it loads its model only at the first request, list it as {as_entry(unit.entry, 'on_demand: true')}."


def _is_known_to_wait(system: System, unit: Unit, settings: Settings, unclaimed: Sequence[Process]) -> bool:
    start = definition_of(unit.key, settings.definitions).start
    return loads_on_demand(system, unit.cgroups, start, [] if unit.cgroups else [each.pid for each in unclaimed])


def _read(context: VacateContext, units: Sequence[Stopped]) -> Reading:
    return read_host(context.machine, context.settings._replace(max_load=0).also_reading(each.unit for each in units))


def _serving(reading: Reading, settings: Settings) -> list[Process]:
    """List the GPU processes that may be a workload's."""
    processes = (each for each in reading.gpu_processes or () if not is_tolerated(each, settings))
    return [each for each in processes if not (each.unit or "").startswith(JOB_PREFIX)]
