"""A job's processes: started in a cgroup of their own, logged, and killed together."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import select
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

from .._core.spelling import either
from .._os.accounts import account_of, environment_of, identity_of
from .._os.cgroups import cgroup_root, memory_of, read_cgroup
from .._os.detached import NOT_RUNNABLE
from .._os.lineage import start_time, with_descendants
from .._os.machine import Machine
from .._os.processes import host_memory
from .._os.system import Account
from .._state.job_names import job_cgroup, job_unit_cgroup
from .files import STREAMS, JobFiles
from .job import Command
from .log import LogWriter
from .terminal import Terminal, attach

_NOT_FOUND = 127


class JobProcesses:
    def __init__(self, machine: Machine, job_id: str, containers: Callable[[], Sequence[str]]) -> None:
        """Set up the tracking of a job's processes. `containers` gives the cgroups of the job's containers."""
        self._machine, self._files, self._containers = machine, JobFiles(machine, job_id), containers
        self._cgroup, self._unit_cgroup = job_cgroup(job_id), job_unit_cgroup(job_id)
        self._supervisor = os.getpid()
        self._started: set[int] = set()
        self._codes: dict[int, int] = {}
        self._folder = f"{cgroup_root(machine)}{self._cgroup}"

    def start(self, command: Command) -> tuple[int, int]:
        """Start the command and its logger, and return their PIDs. The logger's code says if output was lost or cut."""
        account = account_of(self._machine, command.user)
        os.makedirs(self._folder, exist_ok=True)
        self._machine.adopt_orphans()
        sources, sinks = zip(os.pipe(), os.pipe())
        pid = self.fork(lambda: self._become(command, account, sinks))
        for fd in sinks:
            os.close(fd)
        logs = dict(zip(sources, map(self._files.log, STREAMS)))
        logger = self.fork(lambda: _log({fd: LogWriter(log, command.max_log_size) for fd, log in logs.items()}))
        for fd in sources:
            os.close(fd)
        return pid, logger

    def fork(self, work: Callable[[], int | None]) -> int:
        """Run `work` in a fork and return its PID, so that what may block stays out of the supervisor's loop."""
        pid = os.fork()
        if pid == 0:
            code = 1
            try:
                os.setpriority(os.PRIO_PROCESS, 0, max(0, os.getpriority(os.PRIO_PROCESS, 0)))
                code = work() or 0
            finally:
                os._exit(code)
        self._started.add(pid)
        return pid

    def end_fork(self, pid: int) -> bool:
        """Kill the fork if it is still there, and tell whether it was. Once reaped, its PID may be another's."""
        is_there = self.exit_code(pid) is None
        if is_there:
            os.kill(pid, signal.SIGKILL)
        return is_there

    def run_beside(self, command: Command, argv: Sequence[str], timeout: float) -> int:
        """Run a command as the job's user, but outside the job's cgroup.

        It has the job's variables, which may say where its container is.
        """
        account = account_of(self._machine, command.user)
        folder = command.chdir if os.path.isdir(command.chdir or "") else "/"  # The job may have removed it.
        env = environment_of(account, command.env)
        return self._machine.run_with(argv, timeout, env=env, cwd=folder, **identity_of(account)).code

    def exit_code(self, child: int) -> int | None:
        """Give a child's exit code: None while it runs, negative for a signal. It also reaps adopted orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._started:
                    self._codes.setdefault(ended[0], os.waitstatus_to_exitcode(ended[1]))
        return self._codes.get(child)

    def pids(self) -> list[int]:
        cgroups = (self._cgroup, *self._containers())
        return [*(pid for cgroup in cgroups for pid in read_cgroup(self._machine, cgroup)), *self.escaped()]

    def escaped(self) -> dict[int, str]:
        """Find the processes that have left the job's cgroup, by their descent. A login, as by `su -`, moves them."""
        noted = [pid for pid, start in self._files.escaped().items() if start_time(self._machine, pid) == start]
        family = with_descendants(self._machine, [self._supervisor, *noted])
        outside = family - set(read_cgroup(self._machine, self._unit_cgroup))
        return {pid: start for pid in sorted(outside) if (start := start_time(self._machine, pid))}

    def memory(self) -> int:
        inside = memory_of(self._machine, self._unit_cgroup, read_cgroup(self._machine, self._cgroup))
        inside += sum(memory_of(self._machine, each, read_cgroup(self._machine, each)) for each in self._containers())
        return inside + max((host_memory(self._machine, pid) or 0 for pid in self.escaped()), default=0)

    def kill(self) -> None:
        self.kill_cgroups([self._cgroup, *self._containers()])
        self._machine.send_signal(self.escaped())

    def kill_cgroups(self, cgroups: Iterable[str]) -> None:
        for cgroup in cgroups:
            self._machine.kill_cgroup(cgroup)

    def send(self, number: int) -> None:
        self._machine.send_signal(self.pids(), number)

    def _become(self, command: Command, account: Account, sinks: Sequence[int]) -> NoReturn:
        for number, fd in enumerate(sinks, 1):
            os.dup2(fd, number)
        try:
            with open(f"{self._folder}/cgroup.procs", "wb", buffering=0) as members:
                members.write(b"0")
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"0")
            os.setsid()
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            if account.uid:
                for fd in sinks:
                    os.fchown(fd, account.uid, account.gid)  # Or it could not open /dev/stdout.
                os.initgroups(account.name, account.gid)
                os.setgid(account.gid)
                os.setuid(account.uid)
            if command.umask is not None:
                os.umask(command.umask)
            if command.terminal:
                attach(Terminal(*command.terminal))
        except OSError as error:
            _give_up(f"the job could not be set up: {error}", NOT_RUNNABLE)
        try:
            os.chdir(command.chdir or "/")
        except OSError as error:
            remedy = either("set chdir", "pass --chdir")
            _give_up(f"{account.name} cannot enter {command.chdir} ({error.strerror}); {remedy}", NOT_RUNNABLE)
        try:
            os.execvpe(command.argv[0], list(command.argv), environment_of(account, command.env))
        except OSError as error:
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            _give_up(f"{command.argv[0]} could not be run: {error.strerror}", code)


def _give_up(text: str, code: int) -> NoReturn:
    os.write(2, f"gpufleet: {text}\n".encode(errors="replace"))
    os._exit(code)


def _log(writers: Mapping[int, LogWriter]) -> int:
    sources = list(writers)
    while sources:
        for source in select.select(sources, [], [])[0]:
            if chunk := os.read(source, 1 << 16):
                writers[source].write(chunk)
            else:
                sources.remove(source)
    return functools.reduce(operator.or_, (writer.trouble for writer in writers.values()))
