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
from .busy import Server
from .context import VacateContext
from .probe import TO_ANSWER
from .probe_options import Probe
from .revival import choose_revived, why_model_is_gone, why_no_model
from .standing import THE_WATCHDOG

READY, UNREADY, STARTING, VACATED, EMPTY = "ready", "unready", "starting", "vacated", "empty"
STUCK = "stuck"  # It does not serve, and a restart would not change that.


class Health(NamedTuple):
    word: str
    msg: str
    is_proven: bool = False  # A probe has had the model compute, which a pair that has lost a member cannot.
    has_loaded: bool = False  # It answers while its probe's timeout would still excuse it, and that is news.


def examine(context: VacateContext) -> Health:
    """Say whether the member serves, and if not, whether a restart is the remedy."""
    if record := context.store.state.record:
        context.warnings += [f"The open vacate is stuck: {record.problem}"] if record.problem else []
        return Health(VACATED, messages.held_by(record))
    reading = read_workloads(context)
    up = [unit.key for unit in reading.units if unit.running and unit.key.is_program]
    found = context.workloads.status(up, strict=True)
    for unit, status in found.items():
        if status.health == "starting" or (status.state == "activating" and not status.trouble):
            return Health(STARTING, f"Still starting: {unit} is {status.health or status.state}.")
    gone = why_model_is_gone(context.settings, reading)
    at_once, at_last = (None, None) if gone else _of_what_is_down(context, reading)
    if at_once:
        return at_once
    if lacking := gone or why_no_model(context.settings, reading):
        context.warnings.append(lacking)
        return Health(STUCK, lacking)
    troubles = [
        *(f"{unit} {status.trouble}" for unit, status in found.items() if status.trouble),
        *(f"the health check of {unit} says {status.health}" for unit, status in found.items() if status.health),
    ]
    if troubles:
        return Health(UNREADY, f"Not ready: {troubles[0]}.")
    probes = _probes(context, up)
    if not probes:
        return at_last or (Health(READY, "Ready.") if up else Health(EMPTY, "Has no workload of its own."))
    health = _by_its_probes(context, probes, [status.active_since for status in found.values()])
    return at_last if at_last and health.word == READY else health


def _by_its_probes(context: VacateContext, probes: list[Probe], starts: list[float | None]) -> Health:
    """Only a watchdog waits for as long as it takes to be sure. With a peer that has booted, there is little doubt."""
    is_watchdog = context.store.who == THE_WATCHDOG and not context.options.get("peer_has_booted")
    is_busy, began = False, context.machine.uptime()

    def may_be_loading(timeout: float) -> bool:
        notes, started = context.store.state.watchdog, last_start(context, starts)
        was_seen_loaded = notes.loaded_in == context.machine.boot_id() and started <= notes.loaded_by
        return bool(started) and began < started + timeout and not was_seen_loaded

    for probe in probes:
        condition = _server(context).condition(probe, None if is_watchdog else TO_ANSWER)
        if why := condition.why_unready:
            if may_be_loading(probe.timeout) and not condition.is_hung:
                return Health(STARTING, f"Still within its probe's timeout: {why}.")
            return Health(UNREADY, f"Not ready: {why}.")
        is_busy |= condition.is_busy
    msg = "Busy: its probe has no answer yet, but its tokens move." if is_busy else "Ready."
    is_proven = is_busy or any(probe.argv or probe.body is not None for probe in probes)
    return Health(READY, msg, is_proven, is_watchdog and may_be_loading(max(probe.timeout for probe in probes)))


def why_unready(context: VacateContext, probe: Probe | None, patience: float = TO_ANSWER) -> str | None:
    """Try the probe once, and say why it fails. A busy server, or a member with no probe, is taken to be ready."""
    return probe and _server(context).condition(probe, patience).why_unready


def _server(context: VacateContext) -> Server:
    return Server(context.machine, context.settings, context.asked.drain and context.asked.drain.page)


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


def read_workloads(context: VacateContext) -> Reading:
    return _read(context, context.settings._replace(gpu_check="none"))


def _read(context: VacateContext, settings: Settings) -> Reading:
    reading = read_host(context.machine, settings._replace(max_load=0))
    if reading.failures:
        raise Refused(messages.not_read(reading.failures[0].cause))
    return reading


def last_start(context: VacateContext, starts: list[float | None]) -> float:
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
