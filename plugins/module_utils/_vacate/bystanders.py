"""Somebody else's small GPU processes. A restart has no body, so it leaves them be if the workloads fit again."""

from __future__ import annotations

from .._gate.host import read_host
from .._gate.occupants import is_small
from .._options.settings import Settings
from .._state.record import Record
from .._workloads.plans import ELSEWHERE
from .context import VacateContext
from .memory.footprint import added, shown_on_gpus

_TO_EXIT, _REREAD = 5.0, 0.5


def with_bystanders(context: VacateContext, settings: Settings, record: Record) -> Record:
    """After the stop, take those that have outlived it off what the record has to account for.

    Before it there is no telling whether one is a worker of the workloads.
    """
    outside = {each.pid for each in record.outside_processes}
    end = context.machine.uptime() + min(_TO_EXIT, context.plan.settle_timeout)
    while outside:
        reading = read_host(context.machine, settings._replace(max_load=0))
        left = [each for each in reading.gpu_processes or () if each.pid in outside and is_small(each, reading)]
        if not left:
            break
        if context.machine.uptime() >= end:
            pids = tuple(each.pid for each in left)
            context.warnings += [f"The GPU process {each.name} (pid {each.pid}) was left running." for each in left]
            theirs = {pool: -size for pool, size in shown_on_gpus(left, reading).items()}
            levels = record.levels and record.levels._replace(attributed=added(record.levels.attributed, theirs))
            return _without(record._replace(levels=levels), pids)
        context.store.pause(_REREAD)
    return record


def _without(record: Record, pids: tuple[int, ...]) -> Record:
    rest = tuple(each for each in record.outside_processes if each.pid not in pids)
    units = tuple(
        each._replace(gpu_use=None) if each.gpu_use == ELSEWHERE and not (rest or each.ends) else each
        for each in record.units
    )
    return record._replace(units=units, outside_processes=rest, bystanders=(*record.bystanders, *pids))
