"""Ending what is left of a body that a restore cuts short: its marked processes, their descendants and containers.

The role's own restore kills nothing by the mark, so a body that ends by itself keeps its daemons. Any other restore
does this before the cleanup and the memory guard:

- A process that has the mark, or descends from one that has, gets SIGKILL.
- The container of an attached `docker run`, `start -a`, `compose run` or `build`, or of Podman's: it kills it, and has
  the engine stop it if it has a restart policy. The policy `always` becomes `no`.
- A package manager, such as apt, dpkg or dnf: it waits. It spares the package manager's descendants, ancestors and
  pipeline until then. With `force` it goes on, and leaves all those running.
- sshd, a login shell, a container engine, or the restore itself with its ancestors: it spares them, even with the mark.

The playbook waits for a package manager for `gpufleet_settle_timeout`. After that a host that is in no pair finishes by
itself; for a pair, run the playbook again.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from .._core.errors import ReadError
from .._os.lineage import all_pids, start_time
from .._os.marks import RPM_DATABASE, holders_of, is_package_manager, read_marks
from .._os.system import System, quoted
from .._workloads.containers import attached
from .._workloads.containers.cgroups import BUILD_STEP, container_cgroups
from .._workloads.plans import with_their_containers
from .context import VacateContext
from .errors import RETRY_SOON, Blocked, forcing
from .events import of_record

_PACKAGE_MANAGER = "package_manager"  # A kind of obstacle.
# A body may have started these, but they serve others: logins, and containers that run on their own.
_SHARED = (
    r"sshd(-session|-auth)?|dockerd|docker-proxy|containerd(-shim.*)?|rootlesskit|rootlessport.*|"
    r"conmon|catatonit|podman pause|aardvark-dns|fuse-overlayfs|slirp4netns|(pasta|passt)(\.avx2)?"
)
_TO_READ, _TO_REPORT, _TO_DIE, _POLL = 2.0, 3.0, 5.0, 0.1
_ROUNDS, _FORKS, _NAMED = 20, 16, 3


class _Process(NamedTuple):
    name: str
    parent: int
    has_terminal: bool
    start: str


class _Found(NamedTuple):
    table: Mapping[int, _Process]
    to_end: set[int]
    package_managers: list[int]


def end_body(context: VacateContext, had_jobs: bool) -> None:
    """End what is left of the body's tasks. Raises Blocked while a package manager is among them."""
    body = _Body(context)
    if had_jobs:
        body.let_tasks_report()
    found = body.end()
    if not found.package_managers:
        return
    first = found.package_managers[0]
    who = f"{found.table[first].name} (pid {first})"
    if not (context.asked.force or context.store.record.starting):
        problem = f"The workloads stay down until {who}, a package manager of the body, has ended"
        raise Blocked(f"{problem}; {forcing()} overrides.", (_PACKAGE_MANAGER, str(first)), RETRY_SOON)
    _tell(context, "skipped", f"The restore does not wait for {who}, a package manager of the body. Its task runs on.")


def has_waited_enough(system: System, obstacle: Sequence[str]) -> bool:
    """Tell whether the obstacle is a package manager that has ended since."""
    return list(obstacle[:1]) == [_PACKAGE_MANAGER] and start_time(system, int(obstacle[1])) is None


class _Body:
    def __init__(self, context: VacateContext) -> None:
        self._context, self._machine, self._record = context, context.machine, context.store.record
        self._unread: set[int] = set()
        opened = self._record.opened_uptime if self._record.opened_boot == self._machine.boot_id() else None
        self._since = ((opened or 0) - 1) * os.sysconf("SC_CLK_TCK")  # No older process can have the mark.

    def let_tasks_report(self) -> None:
        """Give the task of a guarded command, whose job has just been stopped, the time to tell its play why."""
        end = self._machine.uptime() + _TO_REPORT
        while self._machine.uptime() < end and self._find().to_end:
            self._context.store.pause(_POLL)

    def end(self) -> _Found:
        """Stop the processes until no more appear, and then kill them. A child that lost its parent could hide."""
        stopped: set[int] = set()
        try:
            for _round in range(_ROUNDS):
                found = self._find()
                if found.to_end <= stopped:
                    break
                stopped |= found.to_end
                self._machine.send_signal(found.to_end, signal.SIGSTOP)
            clients = attached.read_clients(self._machine, found.to_end) if found.to_end else []
            # Children first: the kernel hangs up a whole process group that is orphaned while one of it is stopped.
            self._machine.send_signal(sorted(found.to_end, key=lambda pid: -len(_ancestors(found.table, pid))))
            stopped -= found.to_end
        finally:
            self._machine.send_signal(stopped, signal.SIGCONT)  # One of them has just started a package manager.
        if found.to_end:
            containers = self._end_containers(clients)
            ended = "; ".join([_in_words(found), *containers])
            _tell(self._context, "body_ended", f"The restore ended what was left of the body: {ended}.")
            self._await_deaths(found)
        if unread := [f"{found.table[pid].name} (pid {pid})" for pid in sorted(self._unread) if pid in found.table]:
            self._context.warnings.append(
                f"What is stuck may be the body's, and runs on: {', '.join(unread[:_NAMED])}."
            )
        return found

    def _find(self) -> _Found:
        machine, table = self._machine, _read_table(self._machine)
        new = {pid for pid, each in table.items() if int(each.start) >= self._since}
        marks = self._marks(sorted(new - self._unread))
        roots = [pid for pid, token in marks.items() if token == self._record.token]
        if not roots:
            return _Found(table, set(), [])
        shells = [pid for pid in _family(table, roots) if table[pid].has_terminal and self._is_login_shell(pid, table)]
        shared = {pid for pid, each in table.items() if re.fullmatch(_SHARED, each.name)}
        body = _family(table, roots, up_to={*shells, *shared})
        by_name = (pid for pid in body if is_package_manager(table[pid].name))
        managers = sorted({*by_name, *holders_of(machine, RPM_DATABASE, body)})
        spared = {table[pid].parent for pid in shells}  # It has the shell's terminal, as tmux does.
        for pid in (os.getpid(), *managers):
            spared |= _needed_by(machine, table, pid, body)
        outermost = [pid for pid in managers if not set(_ancestors(table, pid)) & set(managers)]
        return _Found(table, body - spared, outermost)

    def _marks(self, pids: Sequence[int], forks: int = 1) -> dict[int, str]:
        """Read the marks. A stuck process blocks its reader, so what was not read is split up and read again."""
        parts = {f"marks {number}": pids[number::forks] for number in range(min(forks, len(pids)))}
        jobs = {name: partial(read_marks, self._machine, part) for name, part in parts.items()}
        marks: dict[int, str] = {}
        again: list[int] = []
        for name, answer in self._machine.side_by_side(jobs, _TO_READ).items() if jobs else ():
            if isinstance(answer, ReadError):
                again += parts[name]
            else:
                marks.update(answer)
        if again and forks < min(len(pids), _FORKS**2):
            return {**marks, **self._marks(again, forks * _FORKS)}
        self._unread.update(again)
        return marks

    def _is_login_shell(self, pid: int, table: Mapping[int, _Process]) -> bool:
        """Tell whether somebody may be typing at it. One with a command, as from `su - -c`, is only a task."""
        if not table[pid].name.endswith("sh") or pid in self._unread:
            return False
        program, *words = self._machine.read_optional(f"/proc/{pid}/cmdline").removesuffix("\0").split("\0")
        is_login = program.startswith("-") or bool({"-l", "--login"} & set(words))
        return is_login and all(word.startswith("-") for word in words)

    def _end_containers(self, clients: Sequence[attached.Client]) -> list[str]:
        """Kill the containers that the body's clients were attached to, and name them."""
        machine, ended = self._machine, {}
        listed = [entry.unit for entry in self._context.settings.units]
        listed += [each.unit for each in with_their_containers(self._record.units)]
        try:
            present = container_cgroups(machine) if any(client.is_own for client in clients) else {}
            for cgroup in attached.find_attached(machine, present, clients, asks=True):
                if present[cgroup] == BUILD_STEP:
                    ended[cgroup] = "a step of its build"
                else:
                    container = attached.describe(machine, cgroup, present[cgroup], asks=True)
                    if attached.is_listed(machine, cgroup, container, listed, asks=True):
                        continue
                    ended[cgroup] = f"container {container.name}"
                machine.kill_cgroup(cgroup)
        except ReadError as error:
            self._context.warnings.append(f"A container of the body may run on, since {error}.")
        try:
            for cgroup in (each for each in ended if present[each] != BUILD_STEP):
                attached.leave_down(machine, cgroup, present[cgroup], "the body", self._context.warnings.append)
        except ReadError:
            warning = "The body's containers were killed, but their engine did not answer, and may restart them."
            self._context.warnings.append(warning)
        return list(dict.fromkeys(ended.values()))

    def _await_deaths(self, found: _Found) -> None:
        """Wait a moment, so that the cleanup does not meet them. The memory guard names one that will not die."""
        end = self._machine.uptime() + _TO_DIE
        for pid in found.to_end:
            while start_time(self._machine, pid) == found.table[pid].start and self._machine.uptime() < end:
                self._context.store.pause(_POLL)


def _tell(context: VacateContext, event: str, msg: str) -> None:
    context.warnings.append(msg)
    context.machine.log(of_record(event, context.store.record, context.store.who, msg, trouble=True).entry())


def _in_words(found: _Found) -> str:
    """Name the processes that have no children first, since those did the work."""
    parents = {found.table[pid].parent for pid in found.to_end}
    pids = sorted(found.to_end, key=lambda pid: (pid in parents, pid))
    named = ", ".join(f"{found.table[pid].name} (pid {pid})" for pid in pids[:_NAMED])
    return f"{named} and {len(pids) - _NAMED} more" if pids[_NAMED:] else named


def _read_table(system: System) -> dict[int, _Process]:
    """Read every living process, from the one file that does not block on a process that is stuck."""
    table = {}
    for pid in all_pids(system):
        head, _bracket, tail = system.read_optional(f"/proc/{pid}/stat").rpartition(")")
        fields = tail.split()
        if fields[19:] and fields[0] != "Z":
            table[pid] = _Process(quoted(head.partition("(")[2]), int(fields[1]), fields[4] != "0", fields[19])
    return table


def _family(table: Mapping[int, _Process], roots: Iterable[int], up_to: Iterable[int] = ()) -> set[int]:
    """Give the roots and their descendants. The descent ends before any of `up_to`."""
    found, left_out = set(), set(up_to)
    generation = set(roots) - left_out
    while generation:
        found |= generation
        generation = {pid for pid, each in table.items() if each.parent in generation} - found - left_out
    return found


def _ancestors(table: Mapping[int, _Process], pid: int) -> list[int]:
    found: list[int] = []
    while pid in table and (pid := table[pid].parent) not in found:
        found.append(pid)
    return found


def _needed_by(system: System, table: Mapping[int, _Process], pid: int, body: set[int]) -> set[int]:
    """Give the process with all whose death would harm it: its descendants, its ancestors and its pipeline."""
    inputs = {each: _pipes(system, each, 0) for each in (pid, *body)}
    outputs = {each: _pipes(system, each, 1, 2) for each in (pid, *body)}
    needed = {*_family(table, [pid]), *_ancestors(table, pid)}
    for near, far in ((outputs, inputs), (inputs, outputs)):  # Its readers, and then its writers.
        reached, joined = set(), {pid}
        while joined:
            reached |= joined
            joined = {each for each in body - reached if any(far[each] & near[one] for one in joined)}
        needed |= reached
    return needed


def _pipes(system: System, pid: int, *descriptors: int) -> set[str]:
    try:
        targets = [system.read_link(f"/proc/{pid}/fd/{number}") for number in descriptors]
    except OSError:
        return set()
    return {target for target in targets if target.startswith("pipe:")}
