"""The undo steps of a cutover: those that take back its trial, and those that retire the old units after its commit.

A step that fails raises Refused, with the sentence that says so.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import ReadError, Refused
from .._gate.host import read_host
from .._state.record import Record
from .._workloads.plans import CutoverPlan
from .._workloads.units import DOWN_STATES, UnitName
from .context import VacateContext
from .fence.steps import fence_again
from .restore_unit import RestoreUnit
from .saved_files import put_back
from .upgrade import apply


def cutover_of(record: Record) -> CutoverPlan:
    if record.succession is None:
        raise Refused("This host was claimed for a vacate, and not for a cutover.")
    return record.succession


def stop_successors(context: VacateContext, record: Record) -> None:
    plan = cutover_of(record)
    record = fence_again(context, record, sweeps=False)  # So that the new workloads get their own time to stop.
    if not plan.is_in_place:
        _keep_from_booting(context, record, plan)
    _make_way(context, [unit for each in reversed(plan.units) for unit in each.in_stop_order], "new")
    context.stop_quietly(plan.pulled_in, "came up with the new workloads")


def undo_upgrade(context: VacateContext, record: Record) -> None:
    try:
        if upgrade := cutover_of(record).upgrade:
            if upgrade.files:
                put_back(context.machine, RestoreUnit(context.machine, record.token).saved_files)
            if cutover_of(record).is_in_place:
                context.workloads.put_back_images(take_tags=True)  # Or a launcher would run the new one again.
            apply(context, upgrade, back=True)
    except ReadError as error:
        raise Refused(f"The upgrade could not be undone: {str(error).rstrip('.')}.") from None


def reset_boot(context: VacateContext, record: Record) -> None:
    """Have a boot start what it started before the cutover. This ends the rollback, so the fence sweeps again."""
    plan, workloads = cutover_of(record), context.workloads
    context.store.note(record._replace(ready_by=None).with_fence(sweeps=True))
    try:
        strays = [unit for unit in plan.were_disabled if workloads.starts_at_boot(unit)]
        lapsed = [unit for unit in plan.were_enabled if workloads.starts_at_boot(unit) is False]
        if strays or lapsed:
            workloads.switch_boot(strays, lapsed)
    except ReadError as error:
        raise Refused(f"What starts at boot could not be put back as it was: {error}") from None


def stop_retired(context: VacateContext, record: Record) -> None:
    _make_way(context, cutover_of(record).retiring, "old")


def switch_boot(context: VacateContext, record: Record) -> None:
    plan = cutover_of(record)
    with_policy = [saved.unit for saved in record.saved_policies]  # These get their own policies back.
    try:
        context.workloads.switch_boot(plan.retiring, [unit for unit in plan.new if unit not in with_policy])
    except ReadError as error:
        raise Refused(
            f"The new workloads serve, but a reboot would not yet start them: {str(error).rstrip('.')}."
        ) from None


def _keep_from_booting(context: VacateContext, record: Record, plan: CutoverPlan) -> None:
    """Forget the restart policy of a new container that, with it, could start beside the old ones at a later boot."""
    old = [stopped.unit for stopped in record.units]
    new = [saved for saved in record.saved_policies if plan.is_new(saved.unit) and saved.unit not in old]
    kept = [saved for saved in new if not context.workloads.of(saved.unit).stays_down_with(saved)]
    context.warnings += [
        f"{saved.unit.title} keeps the restart policy no, where it had {saved.policy}, so that no boot starts it."
        for saved in kept
    ]
    context.store.note(
        record._replace(saved_policies=tuple(each for each in record.saved_policies if each not in kept))
    )


def _make_way(context: VacateContext, units: Sequence[UnitName], which: str) -> None:
    """Stop one side of the cutover. Old and new never run together, whatever the memory."""
    context.stop_quietly(units, f"is {which}")
    reading = read_host(context.machine, context.settings.also_reading(units)._replace(gpu_check="none"))
    left = {*(unit.key for unit in reading.units if unit.running), *(each.unit for each in reading.unread_units)}
    for unit, state in context.workloads.states(units).items():
        if unit in left or state not in DOWN_STATES:
            raise Refused(f"The {which} {unit.label} has not stopped.")
