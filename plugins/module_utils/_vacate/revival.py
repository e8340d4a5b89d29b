"""Adding to a record the listed workloads that are down, for a restart to start. The others must stay down.

These are not meant to run:

- A one-shot: it is a unit of `Type=oneshot` that does not remain active, or a container that exited 0 while other
  listed containers ran on. If it ran for over an hour, a model must have run through its end.
- A Compose service: it has never run, or somebody stopped it while the rest of its project served. `docker kill` counts
  as a stop.
- An optional entry: it has not crashed. A command workload and a container made with `--rm` leave no sign of a crash.
- Any: its start would stop what serves, as with `Conflicts=`.
- Any: a cutover has retired it, or its model does not serve. This draws no warning.

A container that asks for a GPU is compared only with others that do. So a project's stopped model comes back if only
its proxy has run since.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._core.errors import Refused
from .._gate.reading import Reading
from .._options.settings import Settings
from .._state.record import Record
from .._workloads.plans import CutoverPlan, Footprint, Stopped, with_their_containers
from .._workloads.units import ServingUnit, Unit, UnitName, as_entry, definition_of
from .context import VacateContext
from .memory.choice import Choice, Chooser


def choose_revived(
    context: VacateContext, reading: Reading, recorded: Sequence[Stopped] = (), margin: int = 0
) -> Choice:
    """Choose which of the workloads that are down a restart starts. Retired ones and alternatives are passed over."""
    retired = {unit.entry for unit in context.store.state.retired}
    retired -= {entry.unit for entry in context.settings.units if entry.model}
    known = {each.unit for each in with_their_containers(recorded)}
    down = [
        each
        for unit in reading.units
        for each in (unit, *(unit.runs if unit.running else ()))
        if not (each.running or each.key in known or each.key.entry in retired or each.is_alternative)
        if each.exists
        or (context.workloads.with_engines([each.key]) and definition_of(each.key, context.settings.definitions).start)
    ]
    listed = [unit.key for unit in reading.units if unit.exists] if any(not unit.why_idle for unit in down) else []
    return Chooser(reading, context.settings, recorded, context.workloads.start_effects(listed), margin).choose(down)


def with_revived(context: VacateContext, record: Record, reading: Reading) -> Record:
    """Add what is down, is meant to run and certainly fits. Whatever else is down draws a warning."""
    if gone := why_model_is_gone(context.settings, reading):
        raise Refused(f"Nothing was stopped. {gone}")
    choice = choose_revived(context, reading, record.units, record.margin)
    texts = [*choice.left.values(), *filter(None, [why_no_model(context.settings, reading)])]
    context.warnings += [text for text in texts if text not in context.warnings]
    if not choice.sizes:
        return record
    listed = {unit.key: unit for unit in reading.units}
    units = [
        _completed(each, listed[each.unit], choice) if each.unit in listed else each
        for each in _in_start_order(context, record.units, listed, choice)
    ]
    starting = {each.unit for each in with_their_containers(units)}
    idle = [run.key for unit in reading.units if unit.key in choice.sizes for run in unit.runs]
    keep_down = tuple(unit for unit in dict.fromkeys((*record.keep_down, *idle)) if unit not in starting)
    return record._replace(units=tuple(units), margin=choice.margin, keep_down=keep_down)


def why_no_model(settings: Settings, reading: Reading) -> str | None:
    if reading.model or not settings.models:
        return None
    return f"Nothing shows which model served. Run gpufleet.admission.switch with one of {', '.join(settings.models)}."


def why_model_is_gone(settings: Settings, reading: Reading) -> str | None:
    """Name a workload of the serving model that no longer exists, and that no `start` would make."""
    absent = {unit.key for unit in reading.units if not unit.exists}
    for entry in settings.units:
        is_needed = entry.model and entry.model == reading.model and not entry.optional
        if is_needed and entry.unit in absent and not definition_of(entry.unit, settings.definitions).start:
            return (
                f"{entry.unit.title} of the model {entry.model} no longer exists. "
                "Make it again, or run gpufleet.admission.switch with another model."
            )
    return None


def check_spares_stay_down(context: VacateContext, record: Record, reading: Reading) -> None:
    """Refuse a unit whose own start would bring up a stopped second model. On unified memory that wedges the host."""
    returning = {each.unit: each for each in with_their_containers(record.units)}
    owners = [each for each in reading.units if each.key in returning and (each.running or returning[each.key].revived)]
    spares = [(owner, run) for owner in owners for run in owner.runs if run.key not in returning]
    if not (spares and reading.is_unified):
        return
    chooser = Chooser(reading, context.settings, record.units, {}, record.margin)
    for owner, spare in spares:
        if chooser.is_a_second_model(spare) and context.workloads.of(spare.key).comes_up_with(spare.key, owner.key):
            entry = as_entry(spare.key._replace(project=None), "memory: SIZE")
            raise Refused(
                f"Nothing was stopped, since the start of {owner.key} would also start {spare.key}, which is down and "
                "may not fit beside the model. Name the services to start in the unit's command, or give that one a "
                f"Compose profile. If it does fit, list {entry}."
            )


def _in_start_order(
    context: VacateContext, recorded: Sequence[Stopped], listed: Iterable[UnitName], choice: Choice
) -> list[Stopped]:
    """Merge the chosen units into the recorded ones, as a cutover to all of them would start them."""
    known = {each.unit: each for each in recorded}
    serving = [unit for unit in listed if unit in known or unit in choice.sizes]
    entries = tuple(map(ServingUnit, dict.fromkeys(unit.entry for unit in serving)))
    ordered = context.workloads.plan_cutover(CutoverPlan("", entries, tuple(recorded)), serving, ())[0].units
    left_out = [each for each in recorded if all(each.unit != other.unit for other in ordered)]
    return [*left_out, *(known.get(each.unit) or each._replace(revived=True) for each in ordered)]


def _completed(stopped: Stopped, unit: Unit, choice: Choice) -> Stopped:
    """Give it its size, and those of its containers that come back with it."""
    runs = [
        each.key for each in unit.runs if each.key in choice.sizes or (unit.key in choice.sizes and not each.why_idle)
    ]
    size = stopped.footprint.host + sum(choice.sizes.get(each, 0) for each in (unit.key, *runs))
    return stopped._replace(
        footprint=Footprint(size, stopped.footprint.gpus),
        runs=(*stopped.runs, *(Stopped(each, revived=True) for each in runs)),
    )
