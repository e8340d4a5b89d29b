"""The child process that holds GPU memory for the check, and cannot outlive it.

Its parent kills it at the end. The kernel kills it if the parent dies first, or when its time is up, so neither
depends on the child coming back from a call into the driver.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import socket
from collections.abc import Iterator
from typing import NoReturn

from .._core.quantities import span
from .._core.spelling import option
from .._os.children import kill_group, let_go_of_all_but, reap_later
from .._os.machine import Machine
from .cuda import Context, CudaError

_LONGEST_MESSAGE = 1 << 16


class Holder:
    def __init__(self, pid: int, channel: socket.socket, timeout: float) -> None:
        self.pid, self._channel, self._timeout = pid, channel, timeout
        channel.settimeout(timeout)

    def take(self, size: int) -> None:
        """Wait until it holds this much more. With 0, it only shows that it has its context, and is alive."""
        with contextlib.suppress(OSError):  # One that has failed has left its answer.
            self._channel.send(b"%d" % size)
        try:
            answer = self._receive()
        except socket.timeout:
            remedy = f"raise {option('read_timeout')} if it is only slow"
            msg = f"libcuda did not answer within {span(self._timeout)}; {remedy}"
            raise CudaError("cuda_hung", msg) from None
        if not answer:
            raise CudaError("holder_died", "the process that called libcuda died")
        if error := pickle.loads(answer):
            raise error

    def _receive(self) -> bytes:
        try:
            return self._channel.recv(_LONGEST_MESSAGE)
        except ConnectionResetError:  # It ended with a request unread. That is told once, and then what it had sent.
            return self._channel.recv(_LONGEST_MESSAGE)


@contextlib.contextmanager
def holding(machine: Machine, uuid: str, timeout: float, lifetime: float) -> Iterator[Holder]:
    """A holder on this GPU. `timeout` is for each of its answers."""
    parent = os.getpid()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            try:
                pid = os.fork()
            except OSError as error:
                raise CudaError("holder_died", f"no process could be started: {error.strerror}") from None
            if pid == 0:
                _hold(machine, uuid, theirs, parent, lifetime)
        try:
            with contextlib.suppress(OSError):  # Both sides set the group, so that it exists whichever runs first.
                os.setpgid(pid, pid)
            yield Holder(pid, ours, min(timeout, lifetime))
        finally:
            kill_group(pid)
            reap_later(pid)  # It is not waited for: a process in the driver can outlast SIGKILL.


def _hold(machine: Machine, uuid: str, channel: socket.socket, parent: int, lifetime: float) -> NoReturn:
    try:
        os.setpgid(0, 0)  # Ctrl-Z stops the parent's group, and a stopped process would sleep through its alarm.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.setitimer(signal.ITIMER_REAL, lifetime)
        machine.die_with_parent()
        let_go_of_all_but(channel.fileno())
        if os.getppid() == parent:
            context = Context(machine, uuid)
            while request := channel.recv(_LONGEST_MESSAGE):
                if size := int(request):
                    context.allocate(size)
                channel.send(pickle.dumps(None))
    except CudaError as error:
        channel.send(pickle.dumps(error))
    finally:
        os._exit(0)
