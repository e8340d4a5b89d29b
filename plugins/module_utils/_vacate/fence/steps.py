"""Raising and lifting a record's fence. The caller owns the record."""

from __future__ import annotations

import contextlib

from ..._core.errors import ReadError, Refused, cause_of
from ..._os.interpreter import trusted_python
from ..._state.record import Record
from ..._state.state_file import FOLDER
from ..._workloads.units import is_up
from ..context import VacateContext
from ..restore_unit import RestoreUnit
from .files import FenceFiles


def raise_fence(context: VacateContext, record: Record) -> None:
    """Put up the fence that the saved record has as standing, or raise Refused."""
    machine, barrier = context.machine, context.workloads.barrier(record.token)
    if not (record.fence and record.is_fenced(machine.boot_id())):
        return

    def command(is_first: bool) -> list[str]:
        verb = "fence" if is_first or record.planned is None else "stand"
        return [
            trusted_python(machine, context.warnings),
            "-I",
            RestoreUnit(machine, record.token).code,
            verb,
            record.token,
        ]

    try:
        barrier.write(command, FOLDER, record.fence.parts)
        barrier.put_up(record.fence.parts)
    except (OSError, ReadError) as error:
        raise Refused(f"The fence could not be raised: {cause_of(error)}.") from None


def lift_fence(context: VacateContext, record: Record) -> Record:
    """Lift it, and return the saved record. If the barrier is not taken down, its process sees that and ends."""
    boot = context.machine.boot_id()
    if not (record.fence and record.is_fenced(boot)):
        return record
    barrier, files = context.workloads.barrier(record.token), FenceFiles(context.machine, record.token)
    parts = record.fence.parts
    waiting = barrier.turn_back(parts, keep_up=False)  # Or they would go ahead now.
    record = context.store.note(record.with_fence(lifted_in=boot))
    with contextlib.suppress(ReadError):
        barrier.take_down(parts)
    for unit in (unit for each in waiting.values() for unit in each if record.opened_boot == boot):
        files.note_hit(unit.label)
    for what, (count, at) in files.take_hits().items():
        when = f"at {at}" if count == 1 else f"{count} times, the last at {at}"
        context.warnings.append(f"Something tried to start {what} {when}, and the fence kept it down.")
    return record


def fence_again(context: VacateContext, record: Record, sweeps: bool) -> Record:
    """Raise it on the way back, where a failure to do so is no reason to keep the units down."""
    if not (record.fence and record.fence.units):
        return record
    fenced = context.store.note(record.with_fence(lifted_in=None, sweeps=sweeps))
    try:
        if not record.is_fenced(context.machine.boot_id()):
            raise_fence(context, fenced)
    except Refused as error:
        context.warnings.append(str(error))
    return fenced


def stop_intruders(context: VacateContext, record: Record) -> None:
    """Stop what the fence has yet to, or that would pass for a unit that is back and needs no room."""
    if record.fence and record.is_swept(context.machine.boot_id()) and context.workloads.barrier(record.token).is_up:
        states = context.workloads.states(record.fence.units)
        for unit in (unit for unit, state in reversed(states.items()) if is_up(state)):
            FenceFiles(context.machine, record.token).note_hit(unit.label)
            context.stop_quietly([unit], "something has started")
            context.workloads.of(unit).doubt(unit)
