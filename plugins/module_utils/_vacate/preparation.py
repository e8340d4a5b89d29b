"""What a set of units needs before its start: its containers in place, with their restart policies."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

from .._core.errors import ReadError
from .._state.record import TRYING
from .._workloads.plans import Stopped
from .._workloads.runtime import Failures
from .._workloads.units import UnitName
from .context import VacateContext


def prepare_starts(context: VacateContext, down: Sequence[Stopped], is_trial: bool = False) -> Failures:
    """Prepare each, and return what became of those for which that failed. It comes before any member's start.

    A trial makes nothing from a copy, since that is the old version.
    """
    workloads, record, failures = context.workloads, context.store.record, {}
    if record.planned is None or not down:
        return {}
    launchers, may_remake = workloads.launchers(down), not (is_trial or record.committed)
    workloads.put_back_images(take_tags=False, but_for=launchers if may_remake else ())
    for unit, launcher in launchers.items():
        try:
            workloads.of(unit).prepare_start(unit, launcher, may_remake)
        except ReadError as error:
            failures[unit] = f"could not be made ready to start ({error})"
    for unit in (unit for unit, launcher in launchers.items() if launcher is not None):
        let_restart(context, unit)  # A peer may start it at any time from now on.
    return failures


def let_restart(context: VacateContext, unit: UnitName) -> None:
    """Give it its restart policy just before its start, since a change to a running container can take its GPU."""
    record, runtime = context.store.record, context.workloads.of(unit)
    saved = next((each for each in record.saved_policies if each.unit == unit), None)
    with contextlib.suppress(ReadError):  # The step that puts the policies back meets it again.
        if saved:
            runtime.enable_restarts(saved)
        elif record.phase == TRYING and record.succession and unit in record.succession.new:
            runtime.prepare_boot(unit)


def try_another_way(context: VacateContext, stopped: Stopped) -> bool:
    """After a failed start, change how its containers were left for it, and tell whether anything has changed."""
    workloads, record, changed = context.workloads, context.store.record, False
    for unit, launcher in workloads.launchers([stopped] if record.planned is not None else []).items():
        with contextlib.suppress(ReadError):
            changed |= workloads.of(unit).try_another_way(unit, launcher, not record.committed)
    return changed


def keep_from_restarting(context: VacateContext, units: Collection[UnitName] | None = None) -> None:
    """Take the restart policies away again, from all or from these, since they are to stay down after all."""
    for saved in (each for each in context.store.record.saved_policies if units is None or each.unit in units):
        with contextlib.suppress(ReadError):
            context.workloads.of(saved.unit).disable_restarts(saved)


def remake_what_is_gone(context: VacateContext, units: Sequence[Stopped]) -> None:
    """Make the containers again that only their copies are left of. Nothing starts."""
    for unit, launcher in context.workloads.launchers(units).items():
        try:
            if launcher is None:
                context.workloads.of(unit).prepare_start(unit, None, may_remake=True)
        except ReadError as error:
            context.warnings.append(f"{unit.title} could not be made again: {error}.")
