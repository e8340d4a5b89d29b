"""A job's stdout or stderr on the disk. At its size limit the older half is cut, since the errors are at the end.

A log that has been cut begins with a line that says how much is gone, so a reader keeps its place in the whole output.
"""

from __future__ import annotations

import os
import re
import shutil
from typing import BinaryIO

from .._os.machine import PRIVATE

LOST, CUT = 1, 2  # The bits of the logger's exit code.


class Log:
    def __init__(self, path: str, job_id: str) -> None:
        self.path = path
        self._heading = f"gpufleet: the log of job {job_id} lacks its first %d bytes\n".encode()

    def read(self, start: int, most: int) -> tuple[int, bytes]:
        """Read from `start`, or later if that has been cut. Returns the place in the whole output, and the bytes."""
        try:
            with open(self.path, "rb") as stream:
                gone = self._skip_heading(stream)
                stream.seek(max(0, start - gone), os.SEEK_CUR)
                return max(start, gone), stream.read(most)
        except OSError:
            return start, b""

    def size(self) -> int:
        """Give the size of the whole output so far."""
        try:
            with open(self.path, "rb") as stream:
                return self._skip_heading(stream) - stream.tell() + stream.seek(0, os.SEEK_END)
        except OSError:
            return 0

    def cut(self, keep: int) -> None:
        gone = self.size() - keep
        with open(self.path, "rb") as old, open(f"{self.path}.cut", "wb", opener=open_private) as new:
            new.write(self._heading % gone)
            old.seek(-keep, os.SEEK_END)
            shutil.copyfileobj(old, new)
        os.replace(new.name, self.path)

    def _skip_heading(self, stream: BinaryIO) -> int:
        pattern = re.escape(self._heading).replace(b"%d", b"([0-9]+)")
        found = re.match(pattern, stream.read(2 * len(self._heading)))
        stream.seek(found.end() if found else 0)
        return int(found[1]) if found else 0


class LogWriter:
    """Writes a job's log.

    It never raises, so that a full disk neither blocks a job nor fails it. `trouble` has what happened.
    """

    def __init__(self, log: Log, limit: int) -> None:
        self._log, self._limit = log, limit
        self.trouble = 0
        self._fd = self._open()

    def write(self, chunk: bytes) -> None:
        try:
            if self._limit and os.fstat(self._fd).st_size + len(chunk) > self._limit:
                os.close(self._fd)
                self._fd = -1  # If the cut fails, it is not tried again for each chunk.
                self._log.cut(self._limit // 2)
                self._fd = self._open()
                self.trouble |= CUT
            if os.write(self._fd, chunk) < len(chunk):
                self.trouble |= LOST
        except OSError:
            self.trouble |= LOST

    def _open(self) -> int:
        try:
            return open_private(self._log.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        except OSError:
            return -1


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE)
