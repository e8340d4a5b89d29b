"""Copying a job's logs to this process's own stdout and stderr, as they grow."""

from __future__ import annotations

from .._core.quantities import MIB
from .._jobs.files import STREAMS, JobFiles
from .console import warn, write


class Follower:
    def __init__(self, files: JobFiles) -> None:
        self._files = files
        self._shown = dict.fromkeys(STREAMS, 0)

    def catch_up(self) -> bool:
        """Show the job's new output, and tell whether anybody still reads it."""
        is_read = True
        for fd, stream in enumerate(STREAMS, 1):
            log = self._files.log(stream)
            size = log.size()
            while self._shown[stream] < size:
                start, chunk = log.read(self._shown[stream], MIB)
                if start > self._shown[stream]:
                    warn(f"{start - self._shown[stream]} bytes of {stream} are left out, since the log was cut.")
                is_read &= write(fd, chunk)
                self._shown[stream] = start + len(chunk) if chunk else size
        return is_read
