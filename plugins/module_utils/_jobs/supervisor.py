"""The main process of a job's unit, and what runs when that unit has stopped.

systemd kills the whole unit when its main process dies or stops answering the watchdog, so a job never
outlives its supervisor. `finish` runs however the unit ended. The job's memory is left to the host's watcher.
"""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable

from .._core.errors import ReadError, Refused
from .._core.quantities import GIB, gib, span
from .._core.spelling import option, speak_to_the_shell
from .._gate.host import read_host
from .._leases.ending import STOPPED, end_job
from .._leases.store import LedgerStore
from .._options.settings import parse_settings
from .._os.machine import Machine
from .._os.memory_users import read_memory_users
from .._os.proc import read_available
from .._slurm.cordon import Cordon
from .._state.ledger_file import read_ledger
from .._state.watcher_files import WATCHER_UNIT, read_heartbeat, read_kills
from .._vacate.memory.leftovers import name_memory_users
from .._workloads.containers.attached import has_engine
from .._workloads.systemd.systemctl import manager_of
from .containers import JobContainers
from .events import of_ending
from .files import JobFiles
from .job import KILLED, MEMORY, SIGNAL, TIMEOUT, UNWATCHED, Ending, Peak
from .log import CUT, LOST
from .login import Login
from .processes import JobProcesses
from .sampler import Sampler

_TICK, _WHILE_IT_RUNS = 0.025, 0.1
_UNWATCHED_FOR = 60.0  # systemd restarts a watcher within seconds, unless the host is very busy.
_BETWEEN_STARTS = 20.0
_GRACE = 10.0  # Between SIGTERM and SIGKILL, where memory is not the trouble.
_TO_DIE, _TO_DRAIN = 30.0, 5.0
_ON_ABORT_WITHIN, _NAMED_WITHIN = 60.0, 5.0

Cause = tuple[str, str]


class Supervisor:
    def __init__(self, machine: Machine, job_id: str) -> None:
        self._machine, self._id = machine, job_id
        self._files = JobFiles(machine, job_id)
        self._spec = self._files.spec()
        speak_to_the_shell(self._spec.at_the_shell)
        patterns = self._spec.command.containers
        is_tracked = patterns or has_engine(machine)
        listed, member = self._spec.listed, self._spec.info.member
        self._containers = JobContainers(machine, job_id, patterns, listed, member) if is_tracked else None
        self._processes = JobProcesses(machine, job_id, self._containers.cgroups if self._containers else tuple)
        self._login = Login(machine, job_id, self._spec.command.user)
        self._told_to_stop = False
        self._lowest: int | None = None
        self._next_ping = self._next_check = self._next_start = 0.0
        self._watched_at = machine.uptime()

    def supervise(self) -> None:
        signal.signal(signal.SIGTERM, self._note_stop)
        self._files.keep_from_ageing()
        try:
            with LedgerStore(self._machine).locked():
                found = read_ledger(self._machine).job(self._id)
            if found is None or found[1].ending or self._told_to_stop:
                ending = Ending(KILLED, *self._why_stopped())
            else:
                warnings = self._login.keep()
                ending = _warned(self._run(), *warnings)
        except (OSError, ReadError) as error:
            ending = Ending(KILLED, UNWATCHED, f"The job was ended because it could not be watched: {error}.")
            self._processes.kill()
        self._files.record(ending)

    def finish(self) -> None:
        ending = self._files.ending() or Ending(KILLED, UNWATCHED, "The job was killed because its supervisor died.")
        if self._containers:
            self._containers.with_builds = ending.cause is not None
            if ending.cause == UNWATCHED:
                self._kill(UNWATCHED)
                ending = self._left_down(ending)
        self._within(_TO_DRAIN, self._killed)
        if ending.on_abort_rc is None:
            ending = self._after_abort(ending)
        # A process that even SIGKILL has not ended still holds its memory, and so its lease.
        if not self._processes.pids():
            try:
                LedgerStore(self._machine).amend(lambda ledger, now: end_job(ledger, now, self._id))
            except (ReadError, Refused) as error:
                ending = _warned(ending, f"The lease ends with the job, but that could not be written down: {error}")
        if self._containers:
            self._containers.end()
        self._login.end()
        if options := self._spec.slurm_options:
            ending = _warned(ending, *Cordon(self._machine, parse_settings(options)).review_quietly())
        self._machine.log(of_ending(self._id, self._spec.info, ending).entry())
        self._files.close(ending)

    def _run(self) -> Ending:
        before, start = self._available(), self._machine.uptime()
        self._machine.take_precedence()
        if self._containers:
            self._containers.begin(os.getpid())
        pid, logger = self._processes.start(self._spec.command)
        sampler = Sampler(self._machine, parse_settings(self._spec.gpu_options), self._processes, self._files)
        sampling = self._processes.fork(sampler.run)
        tracking = self._processes.fork(self._containers.track) if self._containers else None
        self._machine.notify("READY=1")
        code, cause = self._guard(pid, start)
        runtime = round(self._machine.uptime() - start, 2)
        if tracking:
            self._processes.end_fork(tracking)
        self._kill(cause and cause[0])  # Whatever it leaves behind would be neither watched nor leased.
        self._processes.end_fork(pid)  # It may have yet to enter its cgroup.
        sampled = self._processes.end_fork(sampling)
        if cause is None and code is not None and code < 0:
            code, cause = 128 - code, (SIGNAL, f"The job died of signal {-code}.")
        rc = KILLED if code is None or (cause and cause[0] != SIGNAL) else code
        kind, why = cause or (None, None)
        ending = Ending(rc, kind, why, runtime, sampler.peak() if sampled else Peak(), self._lowest)
        if not sampled:
            ending = _warned(ending, "The job's own peak is unknown, since the process that asked the GPU driver died.")
        self._files.record(ending)
        # Before the job's own processes are waited for: a container that only `on_abort` ends may still be growing.
        return self._accounted(self._drained(self._after_abort(self._left_down(ending)), logger), before)

    def _kill(self, cause: str | None) -> None:
        """Kill the job and its containers."""
        if self._containers:
            self._containers.with_builds = cause is not None
            self._containers.look_before_signal()
        self._processes.kill()
        if self._containers:
            self._containers.look(asks=False)
            self._processes.kill_cgroups(self._containers.cgroups())

    def _left_down(self, ending: Ending) -> Ending:
        """Have the engines stop the job's containers. Until they have been told, kill each one that is restarted."""
        containers = self._containers
        if containers is None:
            return ending
        telling = self._processes.fork(containers.stop)

        def is_told() -> bool:
            self._processes.kill_cgroups(containers.cgroups())
            return self._processes.exit_code(telling) is not None

        self._within(_TO_DIE, is_told)
        ending = _warned(ending, *containers.warnings())
        if self._processes.end_fork(telling) or self._processes.exit_code(telling):
            warning = "The job's containers were killed, but their engine did not answer, and may restart them."
            return _warned(ending, warning)
        return ending

    def _accounted(self, ending: Ending, before: int) -> Ending:
        """Account for the memory that the host lost.

        A job that had the whole host is charged with all of it, unless others still hold it.
        """
        drop, still_gone = before - (ending.lowest_available or 0), before - self._available()
        others = None
        if drop >= GIB and 2 * still_gone > drop and (self._spec.whole_host or ending.cause == MEMORY):
            self._machine.notify(f"WATCHDOG_USEC={int(3 * _NAMED_WITHIN * 1e6)}")
            others = self._other_holders(still_gone // 2)
        if others and ending.cause == MEMORY:
            return ending._replace(why=f"{ending.why} That memory is not the job's own: it is held by {others}.")
        if others or not self._spec.whole_host:
            return ending
        return ending._replace(peak=ending.peak._replace(memory=max(ending.peak.memory or 0, drop)))

    def _other_holders(self, at_least: int) -> str | None:
        reading = read_host(self._machine, parse_settings({**self._spec.gpu_options, "read_timeout": _NAMED_WITHIN}))
        users = read_memory_users(self._machine, _NAMED_WITHIN)
        return users and name_memory_users(reading, users, at_least)

    def _guard(self, pid: int, start: float) -> tuple[int | None, Cause | None]:
        """Wait until the command has ended, or must be killed at once."""
        limit, cause, kill_at = self._spec.command.max_runtime, None, float("inf")
        while True:
            code, now = self._processes.exit_code(pid), self._machine.uptime()
            self._available()
            # The grace is the whole job's: a wrapper script dies at once, while its trainer saves a checkpoint.
            if now >= kill_at or (code is not None and not (cause and self._processes.pids())):
                break
            if not self._is_watched():
                return code, (UNWATCHED, "The job was killed because the host's watcher had stopped.")
            if cause is None and (self._told_to_stop or (limit and now - start >= limit)):
                cause = TIMEOUT, f"The job was stopped at its {option('max_runtime')} of {span(limit or 0)}."
                kill_at = now + _GRACE
                if self._containers:
                    self._containers.look_before_signal()
                self._processes.send(signal.SIGTERM)
            self._pause(_TICK if now - start < 1 else _WHILE_IT_RUNS)
        if kill := next((each for each in read_kills(self._machine) if each.job == self._id), None):
            self._lowest = min(self._lowest or 0, kill.available)
            why = (
                f"available memory fell to {gib(kill.available)}, under {option(kill.level_name)} of {gib(kill.level)}"
            )
            return code, (MEMORY, f"The job was killed after {span(now - start)} because {why}.")
        return code, self._why_stopped() if cause and self._told_to_stop else cause

    def _is_watched(self) -> bool:
        """Tell whether the watcher has shown life lately. One that somebody has stopped is started again."""
        now = self._machine.uptime()
        if now >= self._next_check:
            self._next_check = now + 1
            if read_heartbeat(self._machine):
                self._watched_at = now
            elif now >= self._next_start:
                self._next_start = now + _BETWEEN_STARTS
                self._processes.fork(self._start_the_watcher)
        return now - self._watched_at < _UNWATCHED_FOR

    def _start_the_watcher(self) -> int:
        return manager_of(self._machine, None, _BETWEEN_STARTS).run(["start", "--no-block"], [WATCHER_UNIT]).code

    def _available(self) -> int:
        available = read_available(self._machine)
        self._lowest = available if self._lowest is None else min(self._lowest, available)
        return available

    def _pause(self, seconds: float = _TICK) -> None:
        if self._machine.uptime() >= self._next_ping:
            self._next_ping = self._machine.uptime() + 1
            self._machine.notify("WATCHDOG=1")
        self._machine.sleep(seconds)

    def _within(self, seconds: float, is_over: Callable[[], bool]) -> bool:
        end = self._machine.uptime() + seconds
        while not is_over():
            if self._machine.uptime() >= end:
                return False
            self._pause()
        return True

    def _killed(self) -> bool:
        self._processes.kill()
        return not self._processes.pids()

    def _note_stop(self, *_signal: object) -> None:
        self._told_to_stop = True

    def _why_stopped(self) -> Cause:
        with contextlib.suppress(ReadError):
            found = read_ledger(self._machine).job(self._id)
            if found and found[1].ending and found[1].why:
                return found[1].ending, found[1].why
        return STOPPED, "The job was told to stop."

    def _after_abort(self, ending: Ending) -> Ending:
        command = self._spec.command
        if not (ending.cause and command.on_abort):
            return ending
        self._machine.notify(f"WATCHDOG_USEC={int(2 * _ON_ABORT_WITHIN * 1e6)}")
        try:
            code = self._processes.run_beside(command, command.on_abort, _ON_ABORT_WITHIN)
            problem = f"The {option('on_abort')} command {command.on_abort[0]} exited {code}."
        except ReadError as error:
            code, problem = -1, f"The {option('on_abort')} command {error}."
        ending = ending._replace(on_abort_rc=code)
        return _warned(ending, problem) if code else ending

    def _drained(self, ending: Ending, logger: int) -> Ending:
        if not self._within(_TO_DIE, self._killed):
            ending = _warned(ending, "A process of the job has not died. It keeps the lease until it does.")
        self._within(_TO_DRAIN, lambda: self._processes.exit_code(logger) is not None)
        trouble = self._processes.exit_code(logger) or 0
        if trouble & LOST:
            ending = _warned(ending, f"Some output is lost, since {self._files.logs} could not be written.")
        if trouble > 0 and trouble & CUT:
            why = f"the output grew past {option('max_log_size')}"
            ending = _warned(ending, f"The start of the log was cut, since {why}.")
        return ending


def _warned(ending: Ending, *warnings: str) -> Ending:
    return ending._replace(warnings=(*ending.warnings, *warnings))
