"""What a cutover adds to the way back, before any start: undoing its trial, or retiring the old units.

Each function saves what it changes of the record. The caller holds the step's lock.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._core.coerce import Argv
from .._core.errors import ReadError
from .._gate.host import read_host
from .._state.record import Record
from .._workloads.plans import CutoverPlan, Upgrade
from .._workloads.units import DOWN_STATES, UnitName
from .context import VacateContext
from .fence.steps import fence_again
from .restore_unit import RestoreUnit
from .saved_files import put_back
from .startup import Blocked
from .upgrade import apply


def roll_back(context: VacateContext, record: Record, plan: CutoverPlan, commands: Sequence[Argv]) -> None:
    workloads = context.workloads
    record = fence_again(context, record, sweeps=False)  # So that the new units get their own time to stop.
    if not plan.is_in_place:
        record = _keep_from_booting(context, record, plan)
    _make_way(context, [unit for each in reversed(plan.units) for unit in each.in_stop_order], "new")
    context.stop_quietly(plan.pulled_in, "came up with the new units")
    if plan.upgrade:
        _undo_upgrade(context, record, plan.upgrade)
    context.run_quietly(commands, "rollback")
    try:
        strays = [unit for unit in plan.were_disabled if workloads.starts_at_boot(unit)]
        lapsed = [unit for unit in plan.were_enabled if workloads.starts_at_boot(unit) is False]
        if strays or lapsed:
            workloads.switch_boot(strays, lapsed)
    except ReadError as error:
        context.warnings.append(f"What starts at boot could not be put back as it was: {error}")
    context.store.note(record._replace(to_undo=False, ready_by=None).with_fence(sweeps=True))


def switch(context: VacateContext, record: Record, plan: CutoverPlan) -> str | None:
    """Returns what went wrong with the links, which is no reason to leave the new units down."""
    _make_way(context, plan.retiring, "old")  # A reboot starts them for as long as they are enabled.
    try:
        with_policy = [saved.unit for saved in record.saved_policies]  # These get their own policies back.
        context.workloads.switch_boot(plan.retiring, [unit for unit in plan.new if unit not in with_policy])
    except ReadError as error:
        return f"The new units serve, but a reboot would not yet start them: {str(error).rstrip('.')}."
    context.store.note(record._replace(to_switch=False))
    return None


def _undo_upgrade(context: VacateContext, record: Record, upgrade: Upgrade) -> None:
    """Until then a start would be one of the version that has failed, whose size nobody knows."""
    try:
        if upgrade.files:
            put_back(context.machine, RestoreUnit(context.machine, record.token).saved_files)
        apply(context, upgrade, back=True)
    except ReadError as error:
        problem = f"The upgrade could not be undone: {str(error).rstrip('.')}."
        if not context.asked.force:
            raise Blocked(f"{problem} The units stay down; force starts them as they are.") from None
        context.warnings.append(problem)


def _keep_from_booting(context: VacateContext, record: Record, plan: CutoverPlan) -> Record:
    """A new container that gets its restart policy back could start beside the old ones, at any later boot."""
    old = [stopped.unit for stopped in record.units]
    new = [saved for saved in record.saved_policies if plan.is_new(saved.unit) and saved.unit not in old]
    kept = [saved for saved in new if not context.workloads.of(saved.unit).stays_down_with(saved)]
    context.warnings += [
        f"{saved.unit.title} keeps the restart policy no, where it had {saved.policy}, so that no boot starts it."
        for saved in kept
    ]
    return context.store.note(
        record._replace(saved_policies=tuple(saved for saved in record.saved_policies if saved not in kept))
    )


def _make_way(context: VacateContext, units: Sequence[UnitName], which: str) -> None:
    """Old and new never run together, whatever the memory."""
    context.stop_quietly(units, f"is {which}")
    reading = read_host(context.machine, context.settings.also_reading(units)._replace(gpu_check="none"))
    left = {*(unit.key for unit in reading.units if unit.running), *(each.unit for each in reading.unread_units)}
    for unit, state in context.workloads.states(units).items():
        if (unit in left or state not in DOWN_STATES) and not context.asked.force:
            raise Blocked(f"Nothing is started while the {which} {unit.label} has not stopped.")
