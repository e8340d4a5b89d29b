"""The containers that count as a job's: those that its clients are attached to, and those that match its `containers`.

They are found and killed through their cgroups, so that neither needs an engine that answers. An engine is only asked
for a name, and in the end told to leave them down.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from .._core.errors import ReadError
from .._os.accounts import is_in_group
from .._os.cgroups import cgroup_root, read_cgroup
from .._os.lineage import start_time, with_descendants
from .._os.machine import PUBLIC, Machine
from .._state.job_names import job_cgroup, job_containers_file
from .._workloads.containers import attached
from .._workloads.containers.attached import Client
from .._workloads.containers.cgroups import BUILD_STEP, container_cgroups
from .._workloads.units import DOCKER, PODMAN, UnitName, engine_of

_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_SETTLING = 1.0  # A new cgroup is empty at first, so it is looked at for this long.
# Seconds of CPU: some to begin with, and then a share of the time.
_ALLOWANCE, _SHARE = 0.3, 0.004


class JobContainers:
    """The containers that count as a job's.

    Each has started after the job did, and none is a `listed` workload's. What it learns is in a file, for its forks.
    """

    def __init__(
        self,
        machine: Machine,
        job_id: str,
        patterns: Sequence[str],
        listed: Sequence[UnitName],
        member: int | None = None,
    ) -> None:
        self._machine, self._patterns, self._listed, self._member = machine, patterns, listed, member
        self._file, self._cgroup = job_containers_file(job_id), job_cgroup(job_id)
        self._since = 0  # The start time of the job, in the kernel's ticks.
        self._roots: list[int] = []  # The job's processes descend from these, even those that leave its cgroup.
        self._own: dict[str, str] = {}  # The id of each, by its cgroup.
        self._for_one_run: set[str] = set()  # Whoever starts one of these again has not done so for the job.
        self._others: set[str] = set()
        self._warnings: list[str] = []
        self._older: dict[str, tuple[int, int]] = {}  # The start time and the PID of its first process.
        self._last_clients: list[Client] | None = None  # The job's own, from before it was signalled.
        self.with_builds = True  # A build's step has no name, so it may be another job's.

    def begin(self, pid: int) -> None:
        self._since, self._roots = int(start_time(self._machine, pid) or 0), [pid]
        self._save()

    def track(self) -> None:
        """Look whenever the host's count of cgroups has changed, which is cheap to read, and otherwise seldom."""
        machine, counter = self._machine, f"{cgroup_root(self._machine)}/cgroup.stat"
        start = changed_at = looked_at = machine.uptime()
        last_count = ""
        while True:
            count, now = machine.read_optional(counter), machine.uptime()
            if count != last_count or not count:
                last_count, changed_at = count, now
            is_due = looked_at <= changed_at + _SETTLING and sum(os.times()[:4]) <= _ALLOWANCE + _SHARE * (now - start)
            if is_due or now >= looked_at + _LONGEST_PAUSE:
                looked_at = now
                with contextlib.suppress(OSError, ReadError):
                    self.look(asks=True)
            machine.sleep(_PAUSE)

    def cgroups(self) -> list[str]:
        self._load()
        return [cgroup for cgroup, container_id in self._own.items() if self.with_builds or container_id != BUILD_STEP]

    def look_before_signal(self) -> None:
        """Look while the job's clients live, and remember them for what only a later look can sort out."""
        with contextlib.suppress(OSError, ReadError):
            clients = [client for client in self._clients() if client.is_own]
            self.look(asks=False)
            self._last_clients = clients

    def look(self, asks: bool) -> None:
        """Sort out those that are new. One whose name is not to be had yet is left for the next look."""
        self._load()
        present, before = container_cgroups(self._machine), (dict(self._own), set(self._others))
        self._forget_ended(present)
        new = [each for each in present if each not in self._own and each not in self._others and self._is_new(each)]
        tied = None
        with contextlib.suppress(ReadError):
            tied = attached.find_attached(self._machine, present, self._clients(), asks) if new else {}
        for cgroup in new:
            with contextlib.suppress(ReadError):
                self._sort_out(cgroup, present[cgroup], tied, asks)
        if (self._own, self._others) != before:
            self._save()

    def stop(self) -> int:
        """Stop the containers that a restart policy would bring back. Returns 1 if an engine could not be told."""
        self.look(asks=True)
        try:
            for cgroup in (cgroup for cgroup in self.cgroups() if self._own[cgroup] != BUILD_STEP):
                self._machine.kill_cgroup(cgroup)  # This look may have been the first to find it.
                attached.leave_down(self._machine, cgroup, self._own[cgroup], "the job", self._warn)
        except ReadError:
            return 1
        return 0

    def warnings(self) -> list[str]:
        self._load()
        return self._warnings

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._machine.remove(self._file)

    def _warn(self, warning: str) -> None:
        self._warnings.append(warning)
        self._save()

    def _forget_ended(self, present: Mapping[str, str]) -> None:
        """Forget what has ended, but not a container that the job's own end has killed, since it may be restarted."""
        self._others &= set(present)
        for cgroup in [each for each in self._own if each not in present]:
            if self._own[cgroup] == BUILD_STEP or (cgroup in self._for_one_run and self._last_clients is None):
                del self._own[cgroup]
                self._for_one_run.discard(cgroup)

    def _clients(self) -> list[Client]:
        own = {*read_cgroup(self._machine, self._cgroup), *with_descendants(self._machine, self._roots)}
        return list({*attached.read_clients(self._machine, own), *(self._last_clients or ())})

    def _is_new(self, cgroup: str) -> bool:
        started, pid = self._older.get(cgroup, (0, 0))
        if pid and start_time(self._machine, pid) == str(started):
            return False
        first = attached.first_process(self._machine, cgroup)
        if first and first[0] < self._since:
            self._older[cgroup] = first
        return first is not None and first[0] >= self._since

    def _sort_out(self, cgroup: str, container_id: str, tied: Mapping[str, Client] | None, asks: bool) -> None:
        """Note whose it is, if that can be told. `tied` is None where the clients' containers could not be read."""
        client, name = (tied or {}).get(cgroup), BUILD_STEP if container_id == BUILD_STEP else None
        container = None
        if not self._may_end(cgroup):
            self._others.add(cgroup)
            return
        if name is None and (client or self._patterns) and engine_of(cgroup)[0]:
            container = attached.describe(self._machine, cgroup, container_id, asks)
            name = container.name
        is_named = name is not None and any(fnmatchcase(name, pattern) for pattern in self._patterns)
        if not (is_named or client):
            if tied is not None:
                self._others.add(cgroup)
        elif container and attached.is_listed(self._machine, cgroup, container, self._listed, asks):
            self._others.add(cgroup)
        else:
            self._own[cgroup] = container_id
            if container and client and not (is_named or client.order.restarts):
                self._for_one_run.add(cgroup)

    def _may_end(self, cgroup: str) -> bool:
        """Tell whether the job's caller could end it too. Anybody can give a process the words of a client."""
        if self._member is None:
            return True
        engine, uid = engine_of(cgroup)
        account = self._machine.account(str(self._member))
        return uid == str(self._member) if uid else engine != PODMAN and bool(account and is_in_group(account, DOCKER))

    def _load(self) -> None:
        if text := self._machine.read_optional(self._file):
            data = json.loads(text)
            self._since, self._warnings, self._others = data["since"], data["warnings"], set(data["others"])
            self._own.update(data["own"])
            self._for_one_run.update(data["for_one_run"])

    def _save(self) -> None:
        data = {"since": self._since, "own": self._own, "warnings": self._warnings}
        data.update(others=sorted(self._others), for_one_run=sorted(self._for_one_run))
        with contextlib.suppress(OSError):
            self._machine.write(self._file, json.dumps(data).encode(), PUBLIC)
