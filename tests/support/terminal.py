"""Somebody at a real terminal, who is logged in to a lab host over SSH."""

import contextlib
import fcntl
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import termios
import time

from lab.image import KEY

PROMPT = "<ready> "


class Terminal:
    def __init__(self, host, user):
        self._master, own = os.openpty()
        self._seen = ""
        self._set_size(24, 80)
        options = shlex.split(host.connection()["ansible_ssh_common_args"])
        shell = f"TERM=dumb PS1={shlex.quote(PROMPT)} exec bash --norc --noediting"
        argv = ["ssh", "-tt", "-e", "none", "-i", KEY, *options, f"{user}@{host.name}", shell]
        self._ssh = subprocess.Popen(argv, stdin=own, stdout=own, stderr=own, start_new_session=True)
        os.close(own)
        self.expect(PROMPT)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text, seconds=120):
        """Wait for the text, and give all that came before it."""
        end = time.monotonic() + seconds
        while text not in self._seen:
            assert select.select([self._master], [], [], max(0, end - time.monotonic()))[0], (text, self._seen)
            self._seen += os.read(self._master, 1 << 16).decode(errors="replace").replace("\r", "")
        before, _text, self._seen = self._seen.partition(text)
        assert 'Traceback (most recent call last):\n  File "/proc' not in before, before
        return before

    def enter(self, line, until=PROMPT):
        """Type a line, and give what it prints."""
        self.type(f"{line}\r")
        self.expect(f"{line}\n")
        return self.expect(until).strip()

    def exit_code(self):
        return int(re.sub(r"\D", "", self.enter("echo $?")))

    def resize(self, rows, columns):
        self._set_size(rows, columns)
        self._ssh.send_signal(signal.SIGWINCH)

    def drop(self):
        """The connection breaks."""
        if self._ssh.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._ssh.pid, signal.SIGKILL)
            self._ssh.wait()
            os.close(self._master)

    def _set_size(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
