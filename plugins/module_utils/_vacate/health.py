"""Whether a member serves, from one look at its workloads and one attempt at each probe."""

from __future__ import annotations

from typing import NamedTuple

from .._core.errors import Refused
from .._gate import messages
from .._gate.host import read_host
from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.lineage import started_at
from .._workloads.units import UnitName
from .context import VacateContext
from .probe import TO_ANSWER, why_not_ready
from .probe_options import Probe
from .revival import choose_revived

READY, UNREADY, STARTING, VACATED, EMPTY = "ready", "unready", "starting", "vacated", "empty"
STUCK = "stuck"  # It does not serve, and a restart would not change that.


class Health(NamedTuple):
    word: str
    msg: str


def examine(context: VacateContext) -> Health:
    """Say whether the member serves, and if not, whether a restart is the remedy."""
    if record := context.store.state.record:
        context.warnings += [f"The open vacate is stuck: {record.problem}"] if record.problem else []
        return Health(VACATED, messages.held_by(record))
    reading = _read(context, context.settings._replace(gpu_check="none"))
    up = [unit.key for unit in reading.units if unit.running and unit.key.is_program]
    found = context.workloads.status(up, strict=True)
    for unit, status in found.items():
        if status.health == "starting" or (status.state == "activating" and not status.trouble):
            return Health(STARTING, f"Still starting: {unit} is {status.health or status.state}.")
    at_once, at_last = _of_what_is_down(context, reading)
    if at_once:
        return at_once
    troubles = [
        *(f"{unit} {status.trouble}" for unit, status in found.items() if status.trouble),
        *(f"the health check of {unit} says {status.health}" for unit, status in found.items() if status.health),
    ]
    if troubles:
        return Health(UNREADY, f"Not ready: {troubles[0]}.")
    probes = _probes(context, up)
    for probe in probes:
        if why := why_unready(context, probe):
            last_start = _last_start(context, [status.active_since for status in found.values()])
            if last_start and context.machine.uptime() < last_start + probe.timeout:
                return Health(STARTING, f"Still within its probe's timeout: {why}.")
            return Health(UNREADY, f"Not ready: {why}.")
    return at_last or (Health(READY, "Ready.") if up or probes else Health(EMPTY, "Has no workload of its own."))


def why_unready(context: VacateContext, probe: Probe | None) -> str | None:
    """Try the probe once, and say why it fails. A member with no probe is taken to be ready."""
    return probe and why_not_ready(context.machine, probe, min(TO_ANSWER, probe.timeout))


def _of_what_is_down(context: VacateContext, reading: Reading) -> tuple[Health | None, Health | None]:
    """Judge by the workloads that should be up and are not. One that a restart would leave down is no cause for one.

    Returns the health if that settles it, and the health in case the rest passes its checks.
    """
    down = [each for unit in reading.units for each in (unit, *unit.runs) if each.expected and not each.running]
    jobs = [each.key for each in down if each.may_be_a_job]
    context.warnings += [f"{unit.title} has failed. It may be a one-shot, so it causes no restart." for unit in jobs]
    servers = [each.key for each in down if not each.may_be_a_job]
    if not servers:
        return None, None
    choice = choose_revived(context, _read(context, context.settings))
    if revived := [unit for unit in servers if unit in choice.sizes]:
        return Health(UNREADY, f"Not ready: {revived[0]} is down."), None
    left = [unit for unit in servers if unit in choice.left]
    context.warnings += [choice.left[unit] for unit in left]
    lacking = next((unit for unit in left if unit in choice.missed or not choice.has_a_model), None)
    stuck = lacking and Health(STUCK, f"Not ready, and a restart would not help. {choice.left[lacking]}")
    return (None, stuck) if choice.has_a_model else (stuck, None)


def _read(context: VacateContext, settings: Settings) -> Reading:
    reading = read_host(context.machine, settings._replace(max_load=0))
    if reading.failures:
        raise Refused(messages.not_read(reading.failures[0].cause))
    return reading


def _last_start(context: VacateContext, starts: list[float | None]) -> float:
    """Find the latest start. The GPU processes stand in for a command workload, and for a worker that a peer starts."""
    if not (starts and all(starts)):
        reading = read_host(context.machine, context.settings._replace(max_load=0))
        starts = [*starts, *(started_at(context.machine, each.pid) for each in reading.gpu_processes or ())]
    return max(filter(None, starts), default=0)


def _probes(context: VacateContext, up: list[UnitName]) -> list[Probe]:
    own = context.plan.unit_probes
    found = context.workloads.status(own)
    running = [
        unit for unit in own if unit in (each.entry for each in up) or (unit in found and not found[unit].is_down)
    ]
    return list(filter(None, (*(own[unit] for unit in running), context.plan.ready)))
