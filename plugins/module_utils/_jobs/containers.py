"""The containers that count as a job's: those that match its `containers`, and started after it did.

They are found and killed through their cgroups, so that neither needs an engine that answers. An engine is only asked
for a name, and in the end told to leave them down.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from fnmatch import fnmatchcase

from .._core.errors import ReadError
from .._os.cgroups import read_cgroup
from .._os.lineage import start_time
from .._os.machine import PUBLIC, Machine
from .._state.job_names import job_containers_file
from .._workloads.containers.cgroups import BUILD_STEP, container_cgroups
from .._workloads.containers.container import ALWAYS, NO_RESTART, Container
from .._workloads.containers.engine import Engine, read_config
from .._workloads.containers.owners import owner_of, read_commands
from .._workloads.units import DOCKER, UnitName, engine_of

_PAUSE, _TO_ANSWER = 0.2, 3.0


class JobContainers:
    """The containers that count as a job's.

    No container of a `listed` workload is among them. What it learns is in a file, for its forks.
    """

    def __init__(self, machine: Machine, job_id: str, patterns: Sequence[str], listed: Sequence[UnitName]) -> None:
        self._machine, self._patterns, self._listed = machine, patterns, listed
        self._file = job_containers_file(job_id)
        self._since = 0  # The start time of the job, in the kernel's ticks.
        self._own: dict[str, str] = {}  # The id of each, by its cgroup.
        self._others: set[str] = set()
        self._warnings: list[str] = []
        self._older: dict[str, tuple[int, int]] = {}  # The PID and the start time of its first process.
        self.with_builds = True  # A build's step has no name, so it may be another job's.

    def begin(self, pid: int) -> None:
        self._since = int(start_time(self._machine, pid) or 0)
        self._save()

    def track(self) -> None:
        while True:
            with contextlib.suppress(OSError, ReadError):
                self.look(asks=True)
            self._machine.sleep(_PAUSE)

    def cgroups(self) -> list[str]:
        self._load()
        return [cgroup for cgroup, container_id in self._own.items() if self.with_builds or container_id != BUILD_STEP]

    def look(self, asks: bool) -> list[str]:
        """Sort out those that are new. Returns the cgroups of those whose names are not to be had."""
        self._load()
        present, before, unnamed = container_cgroups(self._machine), (dict(self._own), set(self._others)), []
        self._own = {cgroup: each for cgroup, each in self._own.items() if each != BUILD_STEP or cgroup in present}
        for cgroup, container_id in present.items():
            if cgroup in self._own or cgroup in self._others or not self._is_new(cgroup):
                continue
            try:
                if self._matches(cgroup, container_id, asks):
                    self._own[cgroup] = container_id
                else:
                    self._others.add(cgroup)
            except ReadError:
                unnamed.append(cgroup)
        if (self._own, self._others) != before:
            self._save()
        return unnamed

    def stop(self) -> int:
        """Stop the containers that a restart policy would bring back. Returns 1 if an engine could not be told."""
        self.look(asks=True)
        try:
            for cgroup in (cgroup for cgroup in self.cgroups() if self._own[cgroup] != BUILD_STEP):
                engine = self._engine(cgroup)
                for container in (each for each in engine.inspect([self._own[cgroup]]) if each.policy != NO_RESTART):
                    changed = ""
                    if container.policy == ALWAYS:  # Under the others a stop holds.
                        engine.run("update", f"--restart={NO_RESTART}", "--", container.id)
                        changed = ", and its restart policy went from always to no"
                    self._warnings.append(f"Container {container.name} was stopped with the job{changed}.")
                    self._save()
                    engine.call("stop", "-t", "0", "--", container.id)
        except ReadError:
            return 1
        return 0

    def warnings(self) -> list[str]:
        self._load()
        return self._warnings

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._machine.remove(self._file)

    def _is_new(self, cgroup: str) -> bool:
        pid, started = self._older.get(cgroup, (0, 0))
        if pid and start_time(self._machine, pid) == str(started):
            return False
        times = [(int(at), pid) for pid in read_cgroup(self._machine, cgroup) if (at := start_time(self._machine, pid))]
        started, pid = min(times, default=(0, 0))
        if started < self._since:
            self._older[cgroup] = pid, started
        return bool(times) and started >= self._since

    def _matches(self, cgroup: str, container_id: str, asks: bool) -> bool:
        if container_id == BUILD_STEP:
            return any(fnmatchcase(BUILD_STEP, pattern) for pattern in self._patterns)
        if engine_of(cgroup)[0] is None:
            return False
        container = self._describe(cgroup, container_id, asks)
        if not any(fnmatchcase(container.name, pattern) for pattern in self._patterns):
            return False
        if any(unit.is_container and unit.name in (container.name, container.project) for unit in self._listed):
            return False
        units = [unit for unit in self._listed if unit.kind == "service"]
        if units and not asks:
            raise ReadError(f"a listed unit may run container {container.name}")
        name = UnitName(container.name, runtime=engine_of(cgroup)[0] or DOCKER)
        return owner_of(name, container, read_commands(self._machine, units, _TO_ANSWER)) is None

    def _describe(self, cgroup: str, container_id: str, asks: bool) -> Container:
        name, uid = engine_of(cgroup)
        account = self._machine.account(uid) if uid else None
        if name == DOCKER and (container := read_config(self._machine, container_id, account)):
            return container
        if asks and (found := self._engine(cgroup).inspect([container_id])):
            return found[0]
        raise ReadError(f"container {container_id} has no name yet")

    def _engine(self, cgroup: str) -> Engine:
        name, uid = engine_of(cgroup)
        engine = Engine(self._machine, name or DOCKER, uid, _TO_ANSWER)
        engine.check_up()
        return engine

    def _load(self) -> None:
        if text := self._machine.read_optional(self._file):
            data = json.loads(text)
            self._since, self._warnings = data["since"], data["warnings"]
            self._own.update(data["own"])
            self._others.update(data["others"])

    def _save(self) -> None:
        data = {"since": self._since, "own": self._own, "others": sorted(self._others), "warnings": self._warnings}
        with contextlib.suppress(OSError):
            self._machine.write(self._file, json.dumps(data).encode(), PUBLIC)
