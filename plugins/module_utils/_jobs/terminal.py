"""An interactive job's side of its caller's terminal. All of it runs as the job's user.

The job fetches its input and output from the caller's socket, so root never holds a descriptor of the caller's.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import socket
import termios
from typing import NamedTuple, NoReturn

from .._os.peers import peer_of

HAS_STOPPED, GO_ON = b"z", b"c"


class Terminal(NamedTuple):
    """Where the caller listens. Everybody can see the address, but only the job knows the secret."""

    address: str
    secret: str
    uid: int


def attach(terminal: Terminal) -> None:
    """Take the caller's input and output. At a terminal this returns in a child, which is its foreground."""
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.connect(f"\0{terminal.address}")
    if peer_of(channel) != terminal.uid:
        raise ConnectionRefusedError("somebody else listens in the caller's place")
    channel.send(terminal.secret.encode())
    fds = socket.recv_fds(channel, 1, 3)[1]
    if len(fds) < 3:
        raise ConnectionResetError("the caller has gone")
    for number, fd in enumerate(fds):
        os.dup2(fd, number)
        os.close(fd)
    if not os.isatty(0):
        return
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if child := os.fork():
        _stand_in_for_a_shell(channel, child)
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(0, os.getpid())
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)


def _stand_in_for_a_shell(channel: socket.socket, child: int) -> NoReturn:
    """Lead the session, since the kernel lets Ctrl-Z stop a command only if something could continue it."""

    def send(*numbers: int) -> None:
        with contextlib.suppress(OSError):
            for number in numbers:
                os.killpg(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, lambda *_signal: send(signal.SIGHUP, signal.SIGCONT))
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        with contextlib.suppress(OSError):
            channel.send(HAS_STOPPED)
            channel.recv(1)
        send(signal.SIGCONT)
    if os.WIFSIGNALED(status):
        with contextlib.suppress(OSError):  # SIGKILL has no handler to take away.
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
