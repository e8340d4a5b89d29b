"""What would make a vacate fail, found while the units still serve.

Sometimes the role cannot tell whose a process is. A unit that calls `docker run` has no GPU process of its own, for
example, yet stopping it may end the one in the container. The role then goes ahead, and restores the pair if the host
does not come vacant. It does so when a workload on this member, or on one that stops earlier:

- has an `ExecStop=`, `ExecStopPost=`, `OnFailure=` or `OnSuccess=`;
- is listed and has processes, but none on a GPU, as with `docker run` or `ssh`;
- is a command workload, or a container with `stop`;
- is a unit, or a container with `start`, that has any process at all. This last case covers only a GPU process that is
  in a container, or is on a later member whose own units have no GPU process.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._core.figures import Process
from .._core.quantities import gib
from .._gate import messages
from .._gate.admission import judge_occupancy
from .._gate.occupants import as_occupant, is_small, is_tolerated, processes_of
from .._gate.reading import Reading
from .._gate.verdict import Verdict
from .._options.request import Request
from .._options.settings import Settings
from .._state.ledger import Ledger
from .._workloads.units import Unit, UnitName
from .errors import Busy

# How far a stop may reach beyond the cgroups of its units. A live process may take a container along, or a worker
# that it has started on a peer. A stop command, or a serving unit that is only a client, may end anything.
NOWHERE, ITS_OWN, ANYWHERE = 0, 1, 2


class Stop(NamedTuple):
    """The services that a vacate would stop on one host."""

    services: Sequence[Unit]
    listed: Collection[UnitName]
    with_commands: Collection[UnitName]  # Those that run something when they stop.
    descendants: Collection[int]  # Of their processes, wherever a login has moved them, and in their containers.
    still_starting: Collection[UnitName]
    advice: Mapping[UnitName, str | None]  # For one whose stop ends nothing. None if it keeps to its own processes.
    is_restart: bool = False


def judge_vacancy(reading: Reading, settings: Settings, request: Request) -> Verdict:
    """Judge the host without the vacate's own record and leases, the load, which lags, or a GPU that it may mend.

    What an engine would start does not count either. The fence keeps that down, and the way back starts the engine.
    """
    reading = reading._replace(units=tuple(unit._replace(starts_with_engine=False) for unit in reading.units))
    gpu_check = "none" if settings.gpu_check == "none" else "auto"
    settings = settings._replace(max_load=0, gpu_check=gpu_check, slurm_node=None)  # Its jobs end before the claim.
    return judge_occupancy(reading._replace(vacate=None, ledger=Ledger()), settings, request)


def scope_of(stop: Stop, reading: Reading) -> int:
    live = [unit for unit in stop.services if unit.processes and stop.advice[unit.key]]
    if stop.with_commands or any(unit.key in stop.listed and not processes_of(reading, *unit.cgroups) for unit in live):
        return ANYWHERE
    return ITS_OWN if live else NOWHERE


def find_obstacle(stop: Stop, reading: Reading, settings: Settings, peers_stop_scope: int) -> Busy | None:
    """Find what the stop would leave. `peers_stop_scope` is that of the members that stop before this one."""
    for unit in stop.services:
        if unit.key in stop.still_starting and not processes_of(reading, *unit.cgroups):
            msg = f"{unit.key.title} is still starting, so its stop would not end what it starts."
            return Busy(msg, unit.key.label, waits_unasked=True)
    stop_scope = max(peers_stop_scope, scope_of(stop, reading))
    serves_itself = any(processes_of(reading, *unit.cgroups) for unit in stop.services)
    if stop_scope == ANYWHERE or (peers_stop_scope and not serves_itself):
        return None
    ends_nothing = {
        unit.key: advice
        for unit in stop.services
        if unit.key in stop.listed and not unit.processes and (advice := stop.advice[unit.key])
    }
    for process in reading.gpu_processes or ():
        inside = process.pid in stop.descendants or any(process.within(*unit.cgroups) for unit in reading.units)
        may_end = inside or process.cgroup is None or (stop_scope and process.container and not ends_nothing)
        if not (may_end or is_tolerated(process, settings) or (stop.is_restart and is_small(process, reading))):
            return Busy(_beyond_reach(process, ends_nothing, reading), f"process {process.pid}", waits_unasked=True)
    return None


def _beyond_reach(process: Process, ends_nothing: Mapping[UnitName, str], reading: Reading) -> str:
    who = messages.describe(as_occupant(process, reading.gpus or ()))
    size = "" if process.gpu_memory is None else f", which holds {gib(process.gpu_memory)}"
    sentences = [f"No stop would end {who}{size}."]
    for unit, advice in ends_nothing.items():
        sentences.append(f"Stopping {unit} ends nothing; if it started that process, {advice}.")
    return " ".join([*sentences, messages.what_to_list(process) or "End it, or wait for it to end."])
