"""Raising and lifting a record's fence. The caller holds the step's lock."""

from __future__ import annotations

import contextlib

from ..._core.errors import ReadError, Refused
from ..._os.interpreter import trusted_python
from ..._state.record import Record
from ..._state.state_file import FOLDER
from ..._workloads.units import is_up
from ..context import VacateContext
from ..restore_unit import RestoreUnit
from .files import FenceFiles


def raise_fence(context: VacateContext, record: Record) -> None:
    """One that the saved record has as standing. Raises Refused unless it then does."""
    machine, barrier = context.machine, context.workloads.barrier(record.token)
    if not (record.fence and record.is_fenced(machine.boot_id())):
        return
    try:
        if not barrier.is_written:
            code = RestoreUnit(machine, record.token).code
            command = [trusted_python(machine, context.warnings), "-I", code, "fence", record.token]
            barrier.write(command, FOLDER, record.fence.units)
        barrier.put_up(record.fence.units)
    except (OSError, ReadError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Refused(f"The fence could not be raised: {cause}.") from None


def lift_fence(context: VacateContext, record: Record) -> Record:
    """Returns the record as it has saved it. If the barrier is not taken down, its process sees that and ends."""
    boot = context.machine.boot_id()
    if not (record.fence and record.is_fenced(boot)):
        return record
    barrier, files = context.workloads.barrier(record.token), FenceFiles(context.machine, record.token)
    units = record.fence.units
    waiting = barrier.turn_back(units, keep_up=False)  # Or they would go ahead now.
    record = context.store.note(record.with_fence(lifted_in=boot))
    with contextlib.suppress(ReadError):
        barrier.take_down(units)
    for unit in (unit for each in waiting.values() for unit in each if record.opened_boot == boot):
        files.note_hit(unit.label)
    for what, (count, at) in files.take_hits().items():
        when = f"at {at}" if count == 1 else f"{count} times, the last at {at}"
        context.warnings.append(f"Something tried to start {what} {when}, and the fence kept it down.")
    return record


def fence_again(context: VacateContext, record: Record, sweeps: bool) -> Record:
    """On the way back, where a fence that cannot be raised is no reason to keep the units down."""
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
    """What the fence has yet to stop must not pass for a unit that is back, and so needs no room."""
    if record.fence and record.is_swept(context.machine.boot_id()) and context.workloads.barrier(record.token).is_up:
        states = context.workloads.states(record.fence.units)
        for unit in (unit for unit, state in reversed(states.items()) if is_up(state)):
            FenceFiles(context.machine, record.token).note_hit(unit.label)
            context.stop_quietly([unit], "something has started")
