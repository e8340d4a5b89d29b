"""Reading a host until it is vacant. A clean exit code of the stop proves nothing."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Refused
from .._core.quantities import span
from .._gate import messages
from .._gate.host import read_host
from .._gate.reading import Reading
from .._gate.verdict import NOT_READ
from .._options.settings import Settings
from .._state.record import Record
from .._workloads.plans import Sizes
from .._workloads.units import UnitName
from .context import VacateContext
from .memory.room import Room
from .preflight import judge_vacancy

_REREAD, _TO_COMPARE = 0.5, 0.2
_MEMORY_RETURNS_WITHIN = 60.0


def await_vacancy(context: VacateContext, settings: Settings, handlers: Sequence[UnitName] = ()) -> Reading:
    """Read the host until it is vacant with the need met, and return that reading. Raises Refused at settle_timeout."""
    machine, timeout = context.machine, context.plan.settle_timeout
    end, to_drop = machine.uptime() + timeout, context.plan.drop_caches
    while True:
        # Before the reading, so that whatever a handler did before it ended is seen.
        busy = [unit for unit, status in context.workloads.status(handlers).items() if status.is_busy]
        reading = read_host(machine, settings._replace(max_load=0))
        verdict, late = judge_vacancy(reading, settings, context.request), machine.uptime() >= end
        if verdict.occupant is None and verdict.verdict != NOT_READ:
            if to_drop:
                context.reclaimer.drop_caches()
                to_drop = False
                continue
            if not (verdict.admitted or late) and context.reclaimer.empty_pool(reading):
                continue
        if verdict.admitted and not busy:
            context.warnings += verdict.warnings
            return reading
        if verdict.admitted and late:
            raise Refused(f"Unit {busy[0]}, which the stop set off, still runs after {span(timeout)}.")
        if not verdict.admitted and (late or not verdict.waiting_may_help):
            raise Refused(messages.not_vacant(verdict, span(timeout)))
        context.store.pause(_REREAD)


def measure_vacant(context: VacateContext, settings: Settings, record: Record, reading: Reading) -> Sizes:
    """What is available on the vacant host, once that has stopped rising and the driver's pool is empty."""
    machine = context.machine
    end = machine.uptime() + min(_MEMORY_RETURNS_WITHIN, context.plan.settle_timeout)

    def room_in(reading: Reading) -> Room:
        return Room(record, record.units, reading, settings, machine.boot_id(), context.reclaimer.keeps_pool)

    last = room_in(reading)
    while True:
        if not context.reclaimer.empty_pool(last.reading):
            context.store.pause(_TO_COMPARE if last.is_all_back() else _REREAD)
        room = room_in(read_host(machine, settings._replace(max_load=0)))
        is_steady = not room.reading.failures and all(
            size <= last.available.get(pool, 0) + room.noise(pool) for pool, size in room.available.items()
        )
        last = last if room.reading.failures else room
        if (is_steady and room.is_all_back()) or machine.uptime() >= end:
            return last.available
