"""The command of a member of `cli_group`: it sends its words to root's socket, and shows what comes back."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
from collections.abc import Sequence

from .._core.errors import Refused
from .caller import Caller
from .console import write
from .members import SOCKET
from .relay import Relay

INTERRUPT, HANG_UP = b"i", b"h"
_CHUNK, _LONG = 1 << 16, 3600.0


def ask(arguments: Sequence[str], caller: Caller, is_interactive: bool) -> int:
    """Have root take the verb, and return its exit code."""
    with socket.socket(socket.AF_UNIX) as channel, contextlib.closing(Relay(listens=is_interactive)) as relay:
        request = {"arguments": arguments, "environ": caller.environ, "folder": caller.folder, "umask": caller.umask}
        request["terminal"] = relay.terminal[:2] if is_interactive else None
        try:
            channel.connect(SOCKET)
            channel.sendall(json.dumps(request).encode() + b"\n")
            pipes = socket.recv_fds(channel, 1, 2)[1]
        except OSError as error:
            raise Refused(
                f"The host does not answer on {SOCKET} ({error.strerror}). Ask root to install the command again."
            ) from None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_signal: _send(channel, INTERRUPT))
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, lambda *_signal: _hang_up(channel))
        streams = dict(zip(pipes, (1, 2)))
        while (ready := relay.pump(_LONG, [channel.fileno(), *streams])) != [channel.fileno()]:
            for pipe in (each for each in ready if each in streams):
                _copy(pipe, streams, relay)
        while streams and (ready := select.select(list(streams), [], [], 0)[0]):
            _copy(ready[0], streams, relay)
        with contextlib.suppress(OSError, ValueError):
            return int(channel.recv(16))
        raise Refused("The host has stopped answering. If a job was started, gpufleet jobs shows it.")


def _copy(pipe: int, streams: dict[int, int], relay: Relay) -> None:
    """Copy what has come. If nobody reads it, as with `| head`, root's side learns that from the closed pipe."""
    relay.catch_up()
    data = os.read(pipe, _CHUNK)
    if not (data and write(streams[pipe], data)):
        os.close(pipe)
        del streams[pipe]


def _hang_up(channel: socket.socket) -> None:
    _send(channel, HANG_UP)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGHUP)


def _send(channel: socket.socket, news: bytes) -> None:
    with contextlib.suppress(OSError):
        channel.send(news)
