"""The listed workloads that are down, for a restart to start. Nothing shows that these ever fitted."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Refused
from .._core.figures import NOTABLE, Memory
from .._core.quantities import gib
from .._gate.reading import Reading
from .._state.record import Record
from .._workloads.plans import HOST, CutoverPlan, Footprint, Stopped
from .._workloads.units import WHOLE_PROJECT, ServingUnit, UnitName, definition_of
from .context import VacateContext
from .memory.footprint import added, available, declared_size, sizes_of, unaccounted

_A_MODELS_SHARE = 0.8  # Of a host with unified memory, for a set of workloads whose size nobody has declared.


def plan_revival(context: VacateContext, reading: Reading, running: Sequence[Stopped] = ()) -> list[Stopped]:
    """`running` with those that are down and not retired, in start order."""
    retired = {unit.entry for unit in context.store.state.retired}
    listed = [
        unit
        for unit in reading.units
        if unit.key.entry not in retired and unit.project != WHOLE_PROJECT
        if unit.exists
        or (context.workloads.with_engines([unit.key]) and definition_of(unit.key, context.settings.definitions).start)
    ]
    known = {each.unit: each for each in running}
    down = [unit.key for unit in listed if not unit.running and unit.key not in known]
    if not down:
        return list(running)
    entries = tuple(ServingUnit(entry) for entry in dict.fromkeys(unit.key.entry for unit in listed))
    plan = context.workloads.plan_cutover(CutoverPlan("", entries, tuple(running)), [each.key for each in listed], ())
    ordered = [each for each in plan[0].units if each.unit in (*known, *down)]
    left_out = [each for each in running if all(each.unit != other.unit for other in ordered)]
    return [*left_out, *(known.get(each.unit) or each._replace(revived=True) for each in ordered)]


def is_optional(context: VacateContext, unit: UnitName) -> bool:
    optional = [entry.unit for entry in context.settings.units if entry.optional]
    return unit.entry in (*optional, *context.workloads.own_names(optional).values())


def with_revived(context: VacateContext, record: Record, reading: Reading) -> Record:
    """Raises Refused unless they would fit beside the rest, which would otherwise stay down with them."""
    units, memory = plan_revival(context, reading, record.units), reading.memory
    if memory is None or not any(each.revived for each in units):
        return record
    units = _sized(context, units, reading, memory)
    margin = record.margin or min(context.settings.headroom_of(memory.total), memory.available // 2)
    need = sizes_of(each.footprint for each in units).get(HOST, 0)
    held = added(*(each.seen for each in units), sizes_of(each.footprint for each in record.outside_processes))
    pooled = (unaccounted(reading) or 0) if memory.driver_pools else 0
    room = available(reading)[HOST] + held.get(HOST, 0) + pooled
    for unit in (each.unit for each in units if each.revived and each.footprint.host and need + margin > room):
        raise Refused(
            f"{unit.title} is down, and would not fit: with it the workloads are taken to need {gib(need)} plus "
            f"{gib(margin)} of headroom, and the host would have {gib(room)}. "
            "Declare its memory, or free some. Nothing was stopped."
        )
    keep_down = tuple(unit for unit in record.keep_down if all(unit != each.unit for each in units))
    return record._replace(units=tuple(units), margin=margin, keep_down=keep_down)


def _sized(context: VacateContext, units: list[Stopped], reading: Reading, memory: Memory) -> list[Stopped]:
    declared = {unit.key: unit.declared_memory for unit in reading.units if unit.declared_memory is not None}
    programs = [each for each in units if each.revived and each.unit.is_program and each.steady]
    sizes = {each.unit: declared_size(declared[each.unit], reading) for each in programs if each.unit in declared}
    for unit in (each.unit for each in programs if each.unit not in declared):
        models = [each for each in units if each in programs or _is_large(each)]
        if (other := next((each for each in models if each.unit.entry != unit.entry), None)) and not (
            context.workloads.starts_at_boot(unit)
        ):
            _doubt(context, unit, other.unit)
            units = [each for each in units if each.unit != unit]
    unsized = [each.unit for each in programs if each in units and each.unit not in sizes]
    if unsized and any(gpu.unified for gpu in reading.gpus or ()):
        others = sum(sizes.values()) + sum(each.footprint.host for each in units)
        sizes[unsized[0]] = max(0, int(memory.total * _A_MODELS_SHARE) - others)
    return [each._replace(footprint=Footprint(sizes[each.unit])) if each.unit in sizes else each for each in units]


def _is_large(stopped: Stopped) -> bool:
    return stopped.unexplained or sum(sizes_of([stopped.footprint]).values()) >= NOTABLE


def _doubt(context: VacateContext, unit: UnitName, other: UnitName) -> None:
    """Two models may be listed that never run together."""
    why = f"{unit.title} is down, has no declared memory and does not start at boot, so it may not fit beside {other}"
    if not is_optional(context, unit):
        raise Refused(f"{why}. Declare its memory, or make it optional. Nothing was stopped.")
    context.warnings.append(f"{why}. It stays down.")
