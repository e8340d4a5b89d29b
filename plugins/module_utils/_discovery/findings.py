"""The workload behind each GPU process of one host, as the entry that would list it. It reads, and changes nothing.

What is found, and what is written for it:

- A GPU process in a service or a Podman quadlet: a `unit` entry, with `user` if it is a user's unit.
- A GPU process in a container or a Compose project: a `container` or `compose` entry, after the unit or the unit's
  script that runs it, if there is one.
- A GPU process in a container that was made with `--rm`, or one that came from `exec` or a prompt: a `container` entry,
  with `start` to fill in. It has the `user` whose script is still there, or whose home is mounted. sparkrun's
  containers get a pattern.
- Any other GPU process, as under tmux, `nohup`, a swarm or Kubernetes: a command workload, with `start` to fill in. Its
  `running` and `stop` are suggestions.
- Ollama or llama-swap, with or without a model, or another known server that is idle: its entry. The first two get
  `on_demand`, and stand for the containers that they start.
- A timer whose command or script names a workload and starts something: a `unit` entry, so that a vacate stops the
  timer too.

A small process gets an entry of `gpufleet_tolerate` instead, so that it does not occupy the host. That applies if it
holds at most 1 GiB, is in no container, and is no known model server. Its cap is twice its size, rounded up to a power
of two and to at least 64 MiB, so 200 MiB gives `512MiB`.

Of a process's arguments it prints only the name of a Python script or module. In a comment `discover` offers the
stopped containers that ask for a GPU, and the stopped units that run a known server.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_yaml
from .._core.errors import ReadError
from .._core.figures import Process, total
from .._gate import messages
from .._gate.occupants import is_tolerated, slurm_job_of
from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.cgroups import memory_of, read_cgroup
from .._os.lineage import name_of
from .._os.sockets import read_sockets
from .._os.system import System
from .._slurm.reader import read_with_slurm
from .._state.job_names import JOB_PREFIX
from .._workloads.containers.cgroups import cgroup_of
from .._workloads.containers.container import Container
from .._workloads.containers.engine import Engine
from .._workloads.containers.launchers import Script, foreground_script, watching_script
from .._workloads.containers.owners import owner_of
from .._workloads.containers.visitors import find_server, from_exec
from .._workloads.entries import COMMANDS
from .._workloads.on_demand import ON_DEMAND_SERVERS
from .._workloads.units import (
    COMMAND,
    DOCKER,
    INACTIVE,
    PODMAN,
    WHOLE_PROJECT,
    UnitName,
    as_entry,
    definition_of,
    described,
    engine_of,
)
from .commands import commands_for
from .servers import find_servers, server_behind
from .services import Services

_FIRST_FREE_PORT = 32768  # From here on, the kernel hands ports out at random.
_NAMED_ANEW = "sparkrun_"


class _Behind(NamedTuple):
    """What a GPU process belongs to."""

    unit: UnitName
    cgroup: str | None = None  # Set where all of the cgroup's memory is the workload's.
    blanks: tuple[str, ...] = ()  # The keys whose values only its owner knows.
    why: str | None = None
    run_by: UnitName | None = None
    commands: Mapping[str, Argv] = {}
    is_launched_here: bool = False  # Its launcher still runs at a terminal of this host.


def discover(system: System, settings: Settings) -> dict[str, Any]:
    return _Discovery(system, settings).result()


class _Discovery:
    def __init__(self, system: System, settings: Settings) -> None:
        self._system, self._settings = system, settings
        self._reading = read_with_slurm(system, settings._replace(max_load=0))
        self._services = Services(system, settings.read_timeout)
        self._problems = list(_problems_of(self._reading))
        self._servers = find_servers(system)
        self._sessions: dict[UnitName, dict[Argv, int]] = {}

    def result(self) -> dict[str, Any]:
        reading, tolerate = self._reading, {}
        groups: dict[UnitName, list[tuple[Process, _Behind]]] = {}
        processes = [process for process in reading.gpu_processes or () if not _is_a_jobs(process, reading)]
        serving = [process for process in processes if not is_tolerated(process, self._settings)]
        for process in serving:
            source = server_behind(self._system, self._servers, process) or process
            if (
                not (process.container or self._is_listed(source))
                and source is process
                and (small := messages.tolerance_for(process))
            ):
                tolerate[small] = messages.tolerance_of(process)
            elif behind := self._unlisted(source):
                groups.setdefault(behind.unit, []).append((process, behind))
        entries = [entry for group in groups.values() for entry in self._entries(group)]
        entries += self._idle_servers(groups)
        entries += self._watchers([*(unit.key.entry for unit in reading.units), *(unit for unit, _entry in entries)])
        listed = {unit.key for unit in reading.units}
        self._problems += self._sleepers() if reading.gpu_processes else ()
        return {
            "entries": list({unit: entry for unit, entry in entries if unit not in listed}.values()),
            "tolerate": list(tolerate),
            "tolerances": list(tolerate.values()),
            "is_whole": not any(_problems_of(reading)),
            "problems": list(dict.fromkeys(self._problems)),
            "has_jobs": len(processes) < len(reading.gpu_processes or ()),
            "has_variables": bool(self._settings.units or self._settings.tolerate),
            "serving": [str(unit.key) for unit in reading.units if unit.running and unit.key.is_program],
            "stopped": self._stopped_models([*(unit.entry for unit in listed), *groups]),
            **self._signs_of_a_pair(serving),
        }

    def _signs_of_a_pair(self, processes: Sequence[Process]) -> dict[str, Any]:
        """Read the sockets of all that is around each GPU process, since under Ray a daemon has some of them."""
        pids = {pid for each in processes if each.cgroup for pid in read_cgroup(self._system, each.cgroup)}
        sockets, names = read_sockets(self._system, pids), " ".join(process.name or "" for process in processes)
        remote = (ends for ends in sockets.connections if ends[0][0] != ends[1][0])
        return {
            "ranks": sorted({int(rank) for rank in re.findall(r"[_:][TP]P([0-9]{1,4})(?![0-9])", names)}),
            "connections": sorted([f"{address} {port}" for address, port in ends] for ends in remote),
            "lowest_port": min((port for port in sockets.listening if port < _FIRST_FREE_PORT), default=None),
            "has_ray": "ray::" in names or any(name_of(self._system, pid) == "raylet" for pid in pids),
        }

    def _sleepers(self) -> Iterator[str]:
        listed = {each.container for unit in self._reading.units for each in (unit, *unit.runs)}
        with contextlib.suppress(ReadError):
            engine = Engine(self._system, DOCKER, None, self._settings.read_timeout)
            engine.check_up()
            for name in (each.name for each in engine.sleepers() if each.id[:12] not in listed):
                yield (
                    f"Container {name} is stopped, but every start of Docker starts it. "
                    f"If it is a model, run docker update --restart no {name}."
                )

    def _stopped_models(self, known: Sequence[UnitName]) -> list[str]:
        """List the entries of the stopped model servers, and containers that ask for a GPU, that no entry covers."""
        found = [as_entry(unit, _as_model(unit.name)) for unit in self._services.stopped_servers() if unit not in known]
        for name in (DOCKER, PODMAN):
            with contextlib.suppress(ReadError):
                engine = Engine(self._system, name, None, self._settings.read_timeout)
                engine.check_up()
                stopped = (
                    each for each in engine.inspect(engine.names()) if each.state == INACTIVE and each.asks_for_gpu
                )
                found += [
                    as_entry(UnitName(each.name, None, name), _as_model(each.name))
                    for each in stopped
                    if not any(
                        unit.is_container and (unit.names(each.name) or unit.names(each.project)) for unit in known
                    )
                ]
        return sorted(found)

    def _is_listed(self, process: Process) -> bool:
        return any(process.within(*unit.cgroups) for unit in self._reading.units)

    def _unlisted(self, process: Process) -> _Behind | None:
        behind = self._in_container(process) if process.container else self._outside_containers(process)
        if self._is_listed(process):
            own = next(unit for unit in self._reading.units if process.within(*unit.cgroups))
            has_start = definition_of(own.key, self._settings.definitions).start
            if own.container and behind and behind.blanks and not has_start:
                self._problems.append(f"{own.key.title} needs a start command: {behind.why}.")
            return None
        scripts = [unit.key for unit in self._reading.units if unit.runtime == COMMAND and unit.running]
        if behind and behind.unit.runtime == COMMAND and scripts:
            return None  # Nothing says whose it is, and a command workload is there to stand for it.
        return behind

    def _outside_containers(self, process: Process, swarm_service: str | None = None) -> _Behind:
        uid = engine_of(process.cgroup or "")[1]
        unit = UnitName(process.unit or "", self._user(uid))
        if unit in self._services.listable and not process.container:
            return _Behind(unit, (process.cgroup or "").partition(unit.name)[0] + unit.name)
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", messages.model_server(process) or process.name or "").strip("_.-")
        workload = UnitName(
            name or "model", None if process.user == "root" or process.container else process.user, COMMAND
        )
        commands = commands_for(self._system, process, swarm_service, self._settings.read_timeout)
        if commands.get("stop", ("",))[0] == "tmux":  # Each session is a workload, whatever its server is called.
            sessions = self._sessions.setdefault(workload, {})
            if number := sessions.setdefault(commands["stop"], len(sessions)):
                workload = workload._replace(name=f"{workload.name}-{number + 1}")
        blanks = tuple(key for key in COMMANDS if key not in commands)
        return _Behind(workload, None, blanks, "no unit or engine can start it again", commands=commands)

    def _in_container(self, process: Process) -> _Behind | None:
        name, uid = engine_of(process.cgroup or "")
        if name is None:
            return self._outside_containers(process)
        try:
            engine = Engine(self._system, name, uid, self._settings.read_timeout)
            engine.check_up()
            if found := engine.inspect([process.container or ""]):
                return self._of_container(process, engine, found[0], UnitName(found[0].name, self._user(uid), name))
        except ReadError as error:
            self._problems.append(f"The container of GPU process {process.pid} could not be looked up: {error}.")
        return None

    def _of_container(self, process: Process, engine: Engine, container: Container, unit: UnitName) -> _Behind:
        if container.swarm_service:
            return self._outside_containers(process, container.swarm_service)
        cgroup = cgroup_of(self._system, container.id, container.pid)
        owner = owner_of(unit, container, self._services.listable)
        if owner and f"/{owner.name}/" in (cgroup or ""):
            return _Behind(owner, cgroup)  # A quadlet.
        visitors = from_exec(self._system, container, read_cgroup(self._system, cgroup)) if cgroup else []
        server = find_server(engine, container, visitors, [process.pid])
        if (server or container.auto_remove or container.name.startswith(_NAMED_ANEW)) and not owner:
            from_a_launcher = f"its server came from {unit.runtime} exec or from a prompt"
            why = "it was made with --rm" if container.auto_remove and not server else from_a_launcher
            name = f"{_NAMED_ANEW}*" if container.name.startswith(_NAMED_ANEW) else container.name
            script = foreground_script(self._system, container) or watching_script(self._system, container)
            unit = unit._replace(name=name, user=unit.user or self._launchers_user(engine, container, script))
            if script and script.has_terminal:
                return _Behind(unit, cgroup, ("start",), f"{why}, by {script.name}", is_launched_here=True)
            return _Behind(unit, cgroup, ("start",), why)
        if container.project and not container.one_off:
            unit = unit._replace(name=container.project, project=WHOLE_PROJECT)
        return _Behind(unit, cgroup, run_by=owner)

    def _launchers_user(self, engine: Engine, container: Container, script: Script | None) -> str | None:
        """Find who has launched it: the owner of a script that is still there, or of a home that it has mounted."""
        mounts = (engine.describe("container", container.id) or {}).get("Mounts") or ()
        homes = (re.match("/home/([^/]+)", each.get("Source") or "") for each in mounts)
        user = (
            script.user if script else next((home[1] for home in homes if home and self._system.account(home[1])), None)
        )
        # An entry's user also selects that user's rootless engine.
        is_usable = user not in (None, "root") and not Engine(self._system, engine.name, user, 0).account
        return user if is_usable else None

    def _entries(self, group: Sequence[tuple[Process, _Behind]]) -> Iterator[tuple[UnitName, dict[str, Any]]]:
        behind = max((each for _process, each in group), key=lambda each: each.blanks)
        cgroups = {each.cgroup for _process, each in group if each.cgroup}
        resident = sum(process.host_memory or 0 for process, each in group if not each.cgroup)
        with contextlib.suppress(ReadError):
            resident += sum(memory_of(self._system, each, read_cgroup(self._system, each)) for each in cgroups)
        on_gpus = total(process.gpu_memory for process, _behind in group)
        on_demand = any(server_behind(self._system, self._servers, process) for process, _behind in group)
        if behind.run_by:
            yield behind.run_by, _entry(_Behind(behind.run_by), f"It runs {behind.unit}.")
        names = ", ".join(dict.fromkeys(process.name or "a process" for process, _behind in group))
        size = None if on_gpus is None else on_gpus + resident
        yield behind.unit, _entry(behind, f"It has {names} on the GPU.", size, on_demand)

    def _idle_servers(self, known: Collection[UnitName]) -> Iterator[tuple[UnitName, dict[str, Any]]]:
        for server in (each for each in self._servers if not _is_a_jobs(each, self._reading)):
            behind = self._unlisted(server)
            if behind and behind.unit not in known:
                if behind.run_by:
                    yield behind.run_by, _entry(_Behind(behind.run_by), f"It runs {behind.unit}.")
                about = f"It runs {server.name}, with no model loaded. Add the most memory that it takes."
                yield behind.unit, _entry(behind, about, on_demand=server.name in ON_DEMAND_SERVERS)

    def _watchers(self, units: Sequence[UnitName]) -> Iterator[tuple[UnitName, dict[str, Any]]]:
        for unit in (unit for unit in units if unit.is_program):
            for timer in self._services.watchers_of(unit.name):
                yield timer, _entry(_Behind(timer), f"It would start {unit} again.")

    def _user(self, uid: str | None) -> str | None:
        account = self._system.account(uid) if uid else None
        return account.name if account else uid


def _as_model(name: str) -> str:
    return f"model: {as_yaml(re.sub(r'[^A-Za-z0-9_.]+', '-', name.removesuffix('.service')).strip('-.'))}"


def _is_a_jobs(process: Process, reading: Reading) -> bool:
    """Tell whether it belongs to a guarded command or a Slurm job. Those end by themselves, and must not restart."""
    return (process.unit or "").startswith(JOB_PREFIX) or bool(slurm_job_of(process, reading))


def _entry(behind: _Behind, about: str, size: int | None = None, on_demand: bool = False) -> dict[str, Any]:
    unit, engine = behind.unit, described(behind.unit)["engine"]
    keys = {"name" if unit.runtime == COMMAND else unit.noun: unit.name, "user": unit.user}
    keys["engine"] = None if engine == DOCKER else engine
    return {
        "keys": [[key, value] for key, value in keys.items() if value],
        "label": unit.label,
        "about": about,
        "size": size,
        "on_demand": on_demand,
        "commands": {key: list(argv) for key, argv in behind.commands.items()},
        "blanks": list(behind.blanks),
        "why": behind.why,
        "is_launched_here": behind.is_launched_here,
    }


def _problems_of(reading: Reading) -> Iterator[str]:
    for failure in reading.failures:
        yield f"Could not read this host whole: {failure.cause.rstrip('.')}."
    if reading.blind_spot:
        yield f"The driver hides GPU processes from a reader {reading.blind_spot}, so some may be missing here."
    if reading.vacate:
        yield "A vacate is open, so what it has stopped is missing here."
