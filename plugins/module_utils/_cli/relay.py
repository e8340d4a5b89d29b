"""The caller's side of an interactive job.

The job gets a terminal of its own, as over SSH, and this copies between the two. What is no terminal is handed over.
"""

from __future__ import annotations

import contextlib
import fcntl
import hmac
import os
import select
import signal
import socket
import termios
import time
import tty
from collections.abc import Sequence
from typing import Any

from .._jobs.terminal import GO_ON, HAS_STOPPED, Terminal
from .._os.peers import peer_of
from .console import write

_CHUNK, _TO_INTRODUCE = 1 << 14, 2.0


class Relay:
    def __init__(self, listens: bool) -> None:
        """One that does not listen has no job, and only passes the time."""
        self.terminal = Terminal(f"gpufleet-{os.urandom(8).hex()}", os.urandom(16).hex(), os.geteuid())
        self._listener: socket.socket | None = None
        if listens:
            self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._listener.bind(f"\0{self.terminal.address}")
            self._listener.listen()
        self._job: socket.socket | None = None
        self._screen = next((fd for fd in (1, 2, 0) if os.isatty(fd)), None)
        self._master: int | None = None
        self._modes: list[Any] | None = None  # Of the caller's terminal, for as long as that is raw.
        self._typed = b""

    def pump(self, seconds: float, others: Sequence[int] = ()) -> list[int]:
        """Copy for this long, or until some of `others` can be read. Returns those."""
        end = time.monotonic() + seconds
        while True:
            channel = self._listener or self._job
            handlers = {channel.fileno(): self._accept if self._listener else self._hear} if channel else {}
            if self._master is not None:
                handlers[self._master] = self._show
                handlers.update({0: self._read_keys} if self._modes and not self._typed else {})
            to_write = [self._master] if self._typed and self._master is not None else []
            left = max(0.0, end - time.monotonic())
            ready, is_writable = select.select([*handlers, *others], to_write, [], left)[:2]
            if is_writable:
                self._type()
            for fd in (each for each in ready if each in handlers):
                handlers[fd]()
            if (found := [fd for fd in ready if fd in others]) or time.monotonic() >= end:
                return found

    def catch_up(self) -> None:
        """Show what the job has written. If it has ended, that gives the terminal back."""
        while self._master is not None and select.select([self._master], [], [], 0)[0]:
            self._show()

    def close(self) -> None:
        """Show what is left, and give the terminal back as it was."""
        self.catch_up()
        self._hang_up()

    def _accept(self) -> None:
        if self._listener is None:
            return
        job = self._listener.accept()[0]
        with contextlib.suppress(OSError):
            job.settimeout(_TO_INTRODUCE)
            if hmac.compare_digest(job.recv(64), self.terminal.secret.encode()):
                self._listener.close()
                self._listener, self._job = None, job
                self._hand_over(job)

    def _hand_over(self, job: socket.socket) -> None:
        if self._screen is None:
            socket.send_fds(job, [GO_ON], [0, 1, 2])
            return
        self._master, own = os.openpty()
        os.set_blocking(self._master, False)
        with contextlib.suppress(OSError):
            os.fchown(own, peer_of(job), -1)  # Root may run the job as somebody else.
        if os.isatty(0):
            termios.tcsetattr(own, termios.TCSANOW, termios.tcgetattr(0))
        else:
            tty.setraw(own)  # The caller's terminal stays as it is, and turns the line ends itself.
        signal.signal(signal.SIGWINCH, self._resize)
        self._take_the_terminal()
        socket.send_fds(job, [GO_ON], [own if os.isatty(fd) else fd for fd in (0, 1, 2)])
        os.close(own)

    def _hear(self) -> None:
        """Follow the job into a stop, so that the caller's shell comes back, and take it along afterwards."""
        job, self._job = self._job, None
        with contextlib.suppress(OSError):
            if job and job.recv(1) == HAS_STOPPED:
                self.catch_up()
                self._give_the_terminal_back()
                os.killpg(0, signal.SIGTSTP)
                self._take_the_terminal()
                job.send(GO_ON)
                self._job = job

    def _show(self) -> None:
        try:
            data = b"" if self._master is None else os.read(self._master, _CHUNK)
        except BlockingIOError:
            return
        except OSError:  # The job has closed its terminal.
            data = b""
        if not (data and write(self._screen or 0, data)):
            self._hang_up()

    def _read_keys(self) -> None:
        with contextlib.suppress(OSError):
            self._typed = os.read(0, _CHUNK) if self._modes else b""
        if not self._typed:
            self._hang_up()

    def _type(self) -> None:
        try:
            self._typed = self._typed[os.write(self._master, self._typed) :] if self._master else b""
        except BlockingIOError:
            pass
        except OSError:
            self._typed = b""

    def _resize(self, *_signal: object) -> None:
        with contextlib.suppress(OSError):
            if self._master is not None and self._screen is not None:
                fcntl.ioctl(self._master, termios.TIOCSWINSZ, fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8)))

    def _take_the_terminal(self) -> None:
        with contextlib.suppress(termios.error):
            if os.isatty(0) and self._master is not None:
                modes = termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)
                self._modes = modes
        self._resize()

    def _give_the_terminal_back(self) -> None:
        modes, self._modes = self._modes, None
        with contextlib.suppress(termios.error):
            if modes:
                termios.tcsetattr(0, termios.TCSADRAIN, modes)

    def _hang_up(self) -> None:
        self._give_the_terminal_back()
        if self._master is not None:
            os.close(self._master)
        self._master = None
