"""The workload behind each GPU process of one host, as the entry that would list it. It reads, and changes nothing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._core.errors import ReadError
from .._core.figures import Process, total
from .._gate import messages
from .._gate.occupants import is_tolerated, slurm_job_of
from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.cgroups import memory_of, read_cgroup
from .._os.system import System
from .._slurm.reader import read_with_slurm
from .._state.job_names import JOB_PREFIX
from .._workloads.containers.cgroups import cgroup_of
from .._workloads.containers.container import Container
from .._workloads.containers.engine import Engine
from .._workloads.containers.owners import owner_of
from .._workloads.containers.visitors import from_exec
from .._workloads.units import COMMAND, DOCKER, WHOLE_PROJECT, UnitName, definition_of, described, engine_of
from .services import Services


class _Behind(NamedTuple):
    """What a GPU process belongs to."""

    unit: UnitName
    cgroup: str | None = None  # Set where all of the cgroup's memory is the workload's.
    blanks: tuple[str, ...] = ()  # The keys whose values only its owner knows.
    why: str | None = None
    run_by: UnitName | None = None


def discover(system: System, settings: Settings) -> dict[str, Any]:
    return _Discovery(system, settings).result()


class _Discovery:
    def __init__(self, system: System, settings: Settings) -> None:
        self._system, self._settings = system, settings
        self._reading = read_with_slurm(system, settings._replace(max_load=0))
        self._services = Services(system, settings.read_timeout)
        self._problems = list(_problems_of(self._reading))

    def result(self) -> dict[str, Any]:
        reading, tolerate = self._reading, []
        groups: dict[UnitName, list[tuple[Process, _Behind]]] = {}
        processes = [process for process in reading.gpu_processes or () if not _is_a_jobs(process, reading)]
        for process in processes:
            if is_tolerated(process, self._settings):
                continue
            if not (process.container or self._is_listed(process)) and (small := messages.tolerance_for(process)):
                tolerate.append(small)
            elif behind := self._unlisted(process):
                groups.setdefault(behind.unit, []).append((process, behind))
        entries = [entry for group in groups.values() for entry in self._entries(group)]
        entries += self._watchers([*(unit.key.entry for unit in reading.units), *(unit for unit, _entry in entries)])
        listed = {unit.key for unit in reading.units}
        self._problems += self._sleepers() if reading.gpu_processes else ()
        names = " ".join(process.name or "" for process in processes)
        return {
            "entries": list({unit: entry for unit, entry in entries if unit not in listed}.values()),
            "tolerate": list(dict.fromkeys(tolerate)),
            "problems": list(dict.fromkeys(self._problems)),
            "has_jobs": len(processes) < len(reading.gpu_processes or ()),
            "has_variables": bool(self._settings.units or self._settings.tolerate),
            "serving": [str(unit.key) for unit in reading.units if unit.running and unit.key.is_program],
            "ranks": sorted({int(rank) for rank in re.findall(r"[_:][TP]P([0-9]{1,4})(?![0-9])", names)}),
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

    def _is_listed(self, process: Process) -> bool:
        return any(process.within(*unit.cgroups) for unit in self._reading.units)

    def _unlisted(self, process: Process) -> _Behind | None:
        behind = self._in_container(process) if process.container else self._outside_containers(process)
        if self._is_listed(process):
            own = next(unit for unit in self._reading.units if process.within(*unit.cgroups))
            if (
                own.container
                and behind
                and behind.blanks
                and not definition_of(own.key, self._settings.definitions).start
            ):
                self._problems.append(f"{own.key.title} needs a start command: {behind.why}.")
            return None
        scripts = [unit.key for unit in self._reading.units if unit.runtime == COMMAND and unit.running]
        if behind and behind.unit.runtime == COMMAND and scripts:
            return None  # Nothing says whose it is, and a command workload is there to stand for it.
        return behind

    def _outside_containers(self, process: Process) -> _Behind:
        uid = engine_of(process.cgroup or "")[1]
        unit = UnitName(process.unit or "", self._user(uid))
        if unit in self._services.listable:
            return _Behind(unit, (process.cgroup or "").partition(unit.name)[0] + unit.name)
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", messages.model_server(process) or process.name or "").strip("_.-")
        workload = UnitName(name or "model", None if process.user == "root" else process.user, COMMAND)
        return _Behind(workload, None, ("running", "stop", "start"), "no unit or engine can start it again")

    def _in_container(self, process: Process) -> _Behind | None:
        name, uid = engine_of(process.cgroup or "")
        if name is None:
            return self._outside_containers(process._replace(unit=None, user="root"))
        try:
            engine = Engine(self._system, name, uid, self._settings.read_timeout)
            engine.check_up()
            if found := engine.inspect([process.container or ""]):
                return self._of_container(process, found[0], UnitName(found[0].name, self._user(uid), name))
        except ReadError as error:
            self._problems.append(f"The container of GPU process {process.pid} could not be looked up: {error}.")
        return None

    def _of_container(self, process: Process, container: Container, unit: UnitName) -> _Behind:
        cgroup = cgroup_of(self._system, container.id, container.pid)
        owner = owner_of(unit, container, self._services.listable)
        if owner and f"/{owner.name}/" in (cgroup or ""):
            return _Behind(owner, cgroup)  # A quadlet.
        if from_exec(self._system, container, [process.pid]) and not owner:
            return _Behind(unit, cgroup, ("start",), f"its server came from {unit.runtime} exec or from a prompt")
        if container.auto_remove and not owner:
            return _Behind(unit, cgroup, ("start",), "it was made with --rm")
        if container.project and not container.one_off:
            unit = unit._replace(name=container.project, project=WHOLE_PROJECT)
        return _Behind(unit, cgroup, run_by=owner)

    def _entries(self, group: Sequence[tuple[Process, _Behind]]) -> Iterator[tuple[UnitName, dict[str, Any]]]:
        behind = max((each for _process, each in group), key=lambda each: each.blanks)
        cgroups = {each.cgroup for _process, each in group if each.cgroup}
        resident = sum(process.host_memory or 0 for process, each in group if not each.cgroup)
        with contextlib.suppress(ReadError):
            resident += sum(memory_of(self._system, each, read_cgroup(self._system, each)) for each in cgroups)
        on_gpus = total(process.gpu_memory for process, _behind in group)
        if behind.run_by:
            yield behind.run_by, _entry(behind.run_by, about=f"It runs {behind.unit}.")
        names = ", ".join(dict.fromkeys(process.name or "a process" for process, _behind in group))
        size = None if on_gpus is None else on_gpus + resident
        yield behind.unit, _entry(behind.unit, f"It has {names} on the GPU.", size, behind.blanks, behind.why)

    def _watchers(self, units: Sequence[UnitName]) -> Iterator[tuple[UnitName, dict[str, Any]]]:
        for unit in (unit for unit in units if unit.is_program):
            for timer in self._services.watchers_of(unit.name):
                yield timer, _entry(timer, about=f"It would start {unit} again.")

    def _user(self, uid: str | None) -> str | None:
        account = self._system.account(uid) if uid else None
        return account.name if account else uid


def _is_a_jobs(process: Process, reading: Reading) -> bool:
    """Tell whether it belongs to a guarded command or a Slurm job. Those end by themselves, and must not restart."""
    return (process.unit or "").startswith(JOB_PREFIX) or bool(slurm_job_of(process, reading))


def _entry(
    unit: UnitName, about: str, size: int | None = None, blanks: Sequence[str] = (), why: str | None = None
) -> dict[str, Any]:
    shown = described(unit)
    keys = {"name" if unit.runtime == COMMAND else unit.noun: unit.name, "user": unit.user}
    keys["engine"] = None if shown["engine"] == DOCKER else shown["engine"]
    pairs = [[key, value] for key, value in keys.items() if value]
    return {"keys": pairs, "label": unit.label, "about": about, "size": size, "blanks": list(blanks), "why": why}


def _problems_of(reading: Reading) -> Iterator[str]:
    for failure in reading.failures:
        yield f"Could not read this host whole: {failure.cause.rstrip('.')}."
    if reading.blind_spot:
        yield f"The driver hides GPU processes from a reader {reading.blind_spot}, so some may be missing here."
    if reading.vacate:
        yield "A vacate is open, so what it has stopped is missing here."
