"""Child processes that can be given up on.

The NVIDIA driver can block a caller beyond SIGKILL, and so can /proc for a process stuck in it. So
nothing here waits for a child to die, and no child inherits a lock or the module's stdout.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple, NoReturn

from .._core.errors import ReadError
from .._core.quantities import MIB, span
from .._core.spelling import option

MAX_OUTPUT = 8 * MIB
_TICK, _MEANWHILE = 0.05, 0.01

Task = Callable[[], Any]

_unreaped: list[int] = []


class Completed(NamedTuple):
    code: int
    stdout: str
    stderr: str


class _Pipes:
    """Collects what comes through several pipes, up to MAX_OUTPUT each."""

    def __init__(self, fds: Iterable[int]) -> None:
        self.data = {fd: bytearray() for fd in fds}
        self.open = set(self.data)
        self._poll = select.poll()
        for fd in self.open:
            self._poll.register(fd, select.POLLIN)

    def pump(self, seconds: float) -> bool:
        """Take what is there, or wait this long for it. Tells whether anything came."""
        events = self._poll.poll(max(0.0, min(seconds, 60)) * 1000)
        for fd, _event in events:
            chunk = os.read(fd, 1 << 16)
            self.data[fd] += chunk
            if not chunk or self.overflowed(fd):
                self.open.remove(fd)
                self._poll.unregister(fd)
        return bool(events)

    def overflowed(self, fd: int) -> bool:
        return len(self.data[fd]) > MAX_OUTPUT


class Command:
    """A program, started at once and without a shell.

    With a timeout it gets a process group of its own, which is killed when the time is up. Without
    one it stays in its parent's group, for `side_by_side` to kill.
    """

    def __init__(self, argv: Sequence[str], timeout: float | None, **popen: Any) -> None:
        self._name = os.path.basename(argv[0])
        self._timeout = timeout
        self._end = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            # AnsibleModule.run_command has no timeout, and this code also runs without Ansible.
            self._process = subprocess.Popen(  # pylint: disable=ansible-bad-function
                argv,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=timeout is not None,
                **{"cwd": "/", "stdin": subprocess.DEVNULL, **popen},
            )
        except OSError as error:
            raise ReadError(f"{self._name} could not be run: {error.strerror}", permanent=True) from None

    @property
    def output(self) -> IO[bytes] | None:
        """Its stdout, for another program to read in the place of `finish`."""
        return self._process.stdout

    def finish(self, meanwhile: Task | None = None) -> Completed:
        """Wait for it to end. `meanwhile` is called for as long as it runs, and can end it by raising ReadError."""
        streams = [stream for stream in (self._process.stdout, self._process.stderr) if stream]
        try:
            return self._collect(_Pipes(stream.fileno() for stream in streams), meanwhile)
        except ReadError:
            if self._timeout is None:
                self._process.kill()
            else:
                kill_group(self._process.pid)
            raise
        finally:
            for stream in streams:
                stream.close()

    def _collect(self, pipes: _Pipes, meanwhile: Task | None) -> Completed:
        while True:
            code = self._process.poll()
            came = pipes.pump(_TICK if code is None else 0) if pipes.open else False
            if any(map(pipes.overflowed, pipes.data)):
                raise ReadError(f"{self._name} printed more than {MAX_OUTPUT // MIB} MiB")
            # Its exit ends the output, even if something that it started keeps the pipes open.
            if code is not None and not came:
                return Completed(code, *(data.decode(errors="replace") for data in pipes.data.values()))
            if time.monotonic() >= self._end:
                raise ReadError(f"{self._name} did not end within {span(self._timeout or 0)}")
            if meanwhile and code is None:
                meanwhile()
            if not pipes.open:
                time.sleep(0.001)


def side_by_side(jobs: Mapping[str, Task], timeout: float, meanwhile: Task | None = None) -> dict[str, Any]:
    """Run each job in a fork of its own. Its answer is what it returned, or a ReadError that names it.

    `meanwhile` is called a hundred times a second for as long as any of them runs, and can end them by raising.
    """
    answers: dict[str, Any] = {}
    forks: dict[str, tuple[int, int]] = {}
    for name, job in jobs.items():
        try:
            forks[name] = _fork(name, job)
        except OSError as error:
            answers[name] = ReadError(f"reading {name} could not start: {error.strerror}")
    end = time.monotonic() + timeout
    pipes = _Pipes(fd for _pid, fd in forks.values())
    try:
        while pipes.open and time.monotonic() < end:
            if meanwhile:
                meanwhile()
            pipes.pump(min(_MEANWHILE if meanwhile else timeout, end - time.monotonic()))
    finally:
        for pid, fd in forks.values():
            os.close(fd)
            kill_group(pid)
        reap_later(*(pid for pid, _fd in forks.values()))
    for name, (_pid, fd) in forks.items():
        if fd in pipes.open:
            answers[name] = ReadError(f"reading {name} took longer than {option('read_timeout')}")
        elif pipes.overflowed(fd):
            answers[name] = ReadError(f"reading {name} gave more than {MAX_OUTPUT // MIB} MiB")
        else:
            answers[name] = _unpickled(name, pipes.data[fd])
    return answers


def in_the_background(job: Task) -> None:
    """Run the job in a fork that nobody waits for."""
    with contextlib.suppress(OSError):
        pid, answer = _fork("", job)
        os.close(answer)
        reap_later(pid)


def reap_later(*pids: int) -> None:
    _unreaped[:] = [pid for pid in (*_unreaped, *pids) if not _reaped(pid)]


def _fork(name: str, job: Task) -> tuple[int, int]:
    ours, theirs = os.pipe()
    try:
        pid = os.fork()
        if pid == 0:
            _answer(name, job, theirs)
    except OSError:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    # Both sides set the group, so that it exists whichever runs first.
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    return pid, ours


def _answer(name: str, job: Task, pipe: int) -> NoReturn:
    try:
        try:
            gc.disable()  # A collection would copy every page that the fork shares with its parent.
            os.setpgid(0, 0)
            let_go_of_all_but(pipe)
            answer = job()
        except ReadError as error:
            answer = error
        except Exception as error:  # Whatever went wrong, the host is unread.
            answer = ReadError(f"reading {name} failed: {type(error).__name__}: {error}")
        with open(pipe, "wb") as stream:
            pickle.dump(answer, stream)
    finally:
        os._exit(0)


def let_go_of_all_but(keep: int) -> None:
    # Pointed at /dev/null rather than closed: Python objects from before the fork still own the numbers.
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in (keep, null):
            os.dup2(null, fd, inheritable=fd <= 2)


def _unpickled(name: str, data: bytearray) -> Any:
    try:
        return pickle.loads(data)
    except (pickle.UnpicklingError, EOFError):
        return ReadError(f"the process reading {name} died")


def kill_group(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
