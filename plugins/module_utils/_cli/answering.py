"""Root's side of a member's command. systemd starts it for each connection, with that as its input.

The kernel says who has connected. Root takes no descriptor from them, and opens no path of theirs.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import socket

from .._core.errors import OptionError
from .._jobs.terminal import Terminal
from .._os.peers import peer_of
from .._os.system import Account, System
from .asking import HANG_UP
from .caller import Caller
from .console import warn
from .members import read_members
from .verbs import USAGE, take_verb

_TO_ASK, _LARGEST = 10.0, 1 << 22


def answer() -> int:
    system = System()
    try:
        channel = socket.socket(fileno=os.dup(0))
        account, members = system.account(str(peer_of(channel))), read_members(system)
    except OSError:
        warn("systemd runs this for the members of cli_group.")
        return USAGE
    if not (account and members and members.include(account)):
        return 0
    with contextlib.suppress(OSError):
        channel.settimeout(_TO_ASK)
        line = channel.makefile("rb").readline(_LARGEST)
        _talk_through_pipes(channel)
        try:
            arguments, caller = _parse(line, account)
            _pass_signals_on(channel)
            code = take_verb(arguments, caller, members)
        except OptionError as error:
            warn(str(error))
            code = USAGE
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        channel.sendall(b"%d" % code)
    return 0


def _parse(line: bytes, account: Account) -> tuple[list[str], Caller]:
    with contextlib.suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
        asked = json.loads(line)
        arguments, environ, folder, terminal = (asked[key] for key in ("arguments", "environ", "folder", "terminal"))
        texts = [*arguments, *environ, *environ.values(), folder or "", *(terminal or ())]
        if isinstance(arguments, list) and not any(b"\0" in os.fsencode(text) for text in texts):
            where = Terminal(terminal[0], terminal[1], account.uid) if terminal and terminal[1:] else None
            return arguments, Caller(account.name, environ, folder or None, asked["umask"] & 0o777, account, where)
    raise OptionError("The request", "is not one that the gpufleet command makes")


def _talk_through_pipes(channel: socket.socket) -> None:
    sources, sinks = zip(os.pipe(), os.pipe())
    socket.send_fds(channel, [b"p"], sources)
    for number, fd in enumerate((os.open(os.devnull, os.O_RDONLY), *sinks)):
        os.dup2(fd, number)
        os.close(fd)
    for fd in sources:
        os.close(fd)


def _pass_signals_on(channel: socket.socket) -> None:
    """Have this process meet what the member's command meets: Ctrl-C, a hang-up, or an end without a word."""

    def hear(*_signal: object) -> None:
        try:
            news = channel.recv(64)
        except BlockingIOError:
            return
        except OSError:
            news = b""
        if HANG_UP in news:
            signal.signal(signal.SIGIO, signal.SIG_IGN)
        signal.raise_signal(signal.SIGHUP if HANG_UP in news else signal.SIGINT if news else signal.SIGKILL)

    signal.signal(signal.SIGIO, hear)
    fcntl.fcntl(channel, fcntl.F_SETOWN, os.getpid())
    channel.setblocking(False)
    fcntl.fcntl(channel, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    signal.raise_signal(signal.SIGIO)  # For what has come before.
