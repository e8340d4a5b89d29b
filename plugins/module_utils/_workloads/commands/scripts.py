"""The `start` and `stop` commands of entries, and what became of them.

A start runs in a scope of its own, so that what it leaves running outlives the connection and the restore unit. Its
progress is in files under /run, because the call that begins it is seldom the one that sees it end.

A `docker stop` or a `stop` command can go on after its caller has died, and no start would cancel it. So a file under
`/run` marks a stop that is under way, and a restore that finds it finishes the stop before it starts anything.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.errors import ReadError, Refused
from ..._core.quantities import span
from ..._os.children import kill_group
from ..._os.detached import detach
from ..._os.lineage import start_time
from ..._os.machine import PUBLIC, Machine
from ..._os.system import quoted
from ..containers.launchers import needs_a_terminal
from ..containers.owners import scripts_in
from ..runtime import ANSWER_TIME, SETTLE_TIMEOUT, START_TIMEOUT, Status
from ..systemd.control import journal_of
from ..units import START_SCOPE, Definition, UnitName
from .reader import is_installed, surroundings

_FOLDER = "/run/gpufleet/commands"
_SYSTEMD = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_IN_THE_FOREGROUND = 120.0  # A command that has run for so long beside its workload is taken to be the server itself.
_POLL = 0.02


class _Start(NamedTuple):
    began: float
    timeout: float
    pid: int = 0  # Of the fork that waits for the command.
    pid_start: str | None = None
    up_since: float | None = None


def forget_doubts(machine: Machine) -> None:
    for name in machine.list_dir(_FOLDER) if machine.exists(_FOLDER) else ():
        if name.endswith(".doubt"):
            machine.remove(f"{_FOLDER}/{name}")


class Scripts:
    """The commands of one workload."""

    def __init__(self, machine: Machine, unit: UnitName, definition: Definition) -> None:
        self._machine, self._unit, self._definition = machine, unit, definition
        self._id = digest_of(unit)
        self._begun, self._ended, self._stopping = (f"{_FOLDER}/{self._id}.{end}" for end in ("start", "end", "stop"))
        self._doubted = f"{_FOLDER}/{self._id}.doubt"
        self._identifier = f"gpufleet-{unit.name}"

    def check(self) -> None:
        """Check that its commands could be run, or raise Refused while the workload still serves."""
        definition, title = self._definition, self._unit.title
        if (definition.start or definition.stop) and self._machine.account(definition.user or "0") is None:
            raise Refused(f"{title} has commands of the user {definition.user}, who does not exist.")
        if definition.chdir and not os.path.isdir(definition.chdir):
            raise Refused(f"{title} has the chdir {definition.chdir}, which is not a folder on this host.")
        for key, argv in (("stop", definition.stop), ("start", definition.start)):
            if argv and not is_installed(self._machine, definition, argv[0]):
                raise Refused(f"{title} has the {key} command {quoted(argv[0])}, which is no program on this host.")
        if needs_a_terminal(self.start_text()):
            raise Refused(f"{title} is started with docker run -it, which fails without a terminal. Take out the -it.")

    def with_progress(self, status: Status) -> Status:
        """The workload's status, given that a start may be under way or have failed."""
        start, now = self._start(), self._machine.uptime()
        if start is None:
            return status
        is_running, (code, ended) = self._is_running(start), self._end()
        starting = status._replace(state="activating", is_down=False, active_since=None, trouble=None)
        status = status._replace(start_failed_at=ended if code else None)
        if code and (status.active_since or 0) <= ended:
            return status._replace(trouble=f"has a start command that exited {code}")
        if status.active_since is not None:
            if is_running and now < start.began + min(_IN_THE_FOREGROUND, start.timeout / 2):
                return starting
            if start.up_since is None:
                self._note(self._begun, start := start._replace(up_since=now))
            return status._replace(active_since=status.active_since or start.up_since)
        if start.up_since is not None or not (is_running or code == 0):
            return status
        if now < start.began + start.timeout:
            return starting
        late = f"was not running {span(start.timeout)} after its start command began"
        return status._replace(is_down=not is_running, trouble=late)

    def start_text(self) -> str:
        folder = self._definition.chdir or ""
        return "\n".join([" ".join(self._definition.start), *scripts_in(self._machine, self._definition.start, folder)])

    @property
    def is_doubted(self) -> bool:
        return self._machine.exists(self._doubted)

    def set_doubt(self, is_doubted: bool) -> None:
        if is_doubted:
            self._note(self._doubted, True)
        else:
            with contextlib.suppress(OSError):
                self._machine.remove(self._doubted)

    @property
    def was_started(self) -> bool:
        return self._start() is not None

    def has_failed_since(self, uptime: float) -> bool:
        code, ended = self._end()
        return bool(code) and uptime <= ended

    def start(self, status: Status, timeout: float | None) -> None:
        """Start it, unless it is up or on its way there. `status` includes its progress."""
        if status.active_since is None and status.trouble:
            self._launch(self._definition.start, timeout or START_TIMEOUT)
        elif status.active_since is not None and (status.trouble or self._start() is None):
            self._forget()
            self._note(self._begun, _Start(0, 0, up_since=self._machine.uptime()))

    def run_detached(self, argv: Sequence[str], timeout: float) -> None:
        """Run a command in a scope of its own, and wait for it.

        This is for an engine with no daemon, whose containers would otherwise be the caller's children.
        """
        start = self._launch(argv, timeout)
        while self._is_running(start) and self._machine.uptime() < start.began + timeout:
            self._machine.sleep(_POLL)
        code = self._end()[0]
        self._forget()
        if code:
            raise ReadError(f"{argv[0]} exited {code}")

    def run_stop(self, timeout: float | None) -> None:
        argv, around = self._definition.stop, surroundings(self._machine, self._definition)
        try:
            code = self._machine.run_with(self._logged(argv), timeout or SETTLE_TIMEOUT, **around).code
        except ReadError as error:
            late = f"did not end within {span(timeout or SETTLE_TIMEOUT)}"
            raise ReadError(f"the stop command of {self._unit} {error if error.permanent else late}") from None
        if code:
            where = f"journalctl -t {self._identifier} has its output"
            raise ReadError(f"the stop command of {self._unit} exited {code}; {where}")

    @contextlib.contextmanager
    def stopping(self) -> Iterator[None]:
        """Mark the workload as stopping until the block succeeds.

        A stop can go on after its caller has died. Whoever comes next must not take the workload for restored.
        """
        self._note(self._stopping, True)
        yield
        self._forget()

    @property
    def is_being_stopped(self) -> bool:
        return self._machine.exists(self._stopping)

    def stop_is_over(self) -> None:
        with contextlib.suppress(OSError):
            self._machine.remove(self._stopping)

    def log(self) -> list[str]:
        """Give the last lines of its latest start, or of all its commands if there is none."""
        start, now = self._start(), self._machine.moment()
        since = [f"--since=@{int(now.clock - now.uptime + start.began)}"] if start and start.began else []
        return journal_of(self._machine, [f"--identifier={self._identifier}", *since])

    def _launch(self, argv: Sequence[str], timeout: float) -> _Start:
        self._forget()
        start = _Start(self._machine.uptime(), timeout)

        def adopt(pid: int) -> None:
            nonlocal start
            self._into_a_scope(pid)
            start = start._replace(pid=pid, pid_start=start_time(self._machine, pid))
            self._note(self._begun, start)

        def ended(code: int) -> None:
            self._note(self._ended, (code, self._machine.uptime()))

        detach(self._logged(argv), surroundings(self._machine, self._definition), adopt, ended)
        return start

    def _into_a_scope(self, pid: int) -> None:
        """Move the process into a new scope. With Delegate=, an OOM kill of one process does not end the scope."""
        scope = f"{START_SCOPE}{self._id}-{os.urandom(4).hex()}.scope"
        properties = [
            ("PIDs", "au", "1", str(pid)),
            ("Description", "s", f"What gpufleet.admission started for {self._unit}"),
            ("Delegate", "b", "true"),
            ("CollectMode", "s", "inactive-or-failed"),
        ]
        words = [scope, "fail", str(len(properties)), *(word for each in properties for word in each), "0"]
        done = self._machine.run(
            ["busctl", "call", *_SYSTEMD, "StartTransientUnit", "ssa(sv)a(sa(sv))", *words], ANSWER_TIME
        )
        end = self._machine.uptime() + ANSWER_TIME
        while scope not in self._machine.read_optional(f"/proc/{pid}/cgroup"):
            if done.code or self._machine.uptime() >= end:
                raise ReadError(f"systemd made no scope for the command: {self._machine.failure('busctl', done)}")
            self._machine.sleep(_POLL / 4)

    def _logged(self, argv: Sequence[str]) -> list[str]:
        return ["systemd-cat", f"--identifier={self._identifier}", "--level-prefix=false", "--", *argv]

    def _forget(self) -> None:
        """Forget the start and the stop. A start command that still runs is ended, or it might yet bring it up."""
        if (start := self._start()) and self._is_running(start):
            kill_group(start.pid)
        with contextlib.suppress(OSError):
            for path in (self._begun, self._ended, self._stopping, self._doubted):
                self._machine.remove(path)

    def _is_running(self, start: _Start) -> bool:
        return start.pid_start is not None and start_time(self._machine, start.pid) == start.pid_start

    def _start(self) -> _Start | None:
        text = self._machine.read_optional(self._begun)
        return _Start(*json.loads(text)) if text else None

    def _end(self) -> tuple[int | None, float]:
        code, uptime = json.loads(self._machine.read_optional(self._ended) or "[null, 0]")
        return code, uptime

    def _note(self, path: str, value: Any) -> None:
        with contextlib.suppress(OSError):  # A full /run must not keep the workload down.
            self._machine.write(path, json.dumps(value).encode(), PUBLIC)


def digest_of(unit: UnitName) -> str:
    """Give a word that stands for it in the names of files and units."""
    return hashlib.sha256(repr(tuple(unit)).encode()).hexdigest()[:12]
