"""What the commands print."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from .._core.text import printable
from .._gate.verdict import Verdict

_REMINDER = 30.0


def write(fd: int, data: bytes) -> bool:
    """Write the data, and tell whether it was taken. A reader that has gone, as with `| head`, changes no exit code."""
    try:
        while data:
            data = data[os.write(fd, data) :]
    except OSError:
        return False
    return True


def say(text: str) -> None:
    write(1, f"{text}\n".encode(errors="replace"))


def warn(message: str) -> None:
    write(2, f"gpufleet: {printable(message)}\n".encode(errors="replace"))


def report(result: Mapping[str, Any], as_json: bool, text: str | None = None) -> None:
    if as_json:
        say(json.dumps(result, indent=2 if sys.stdout and sys.stdout.isatty() else None))
        return
    for warning in result.get("warnings", ()):
        warn(f"warning: {warning}")
    if text is not None:
        say(text)


class Progress:
    """Says what is being waited for when that changes, and now and then."""

    def __init__(self) -> None:
        self._gist: object = None
        self._at = 0.0

    def show(self, verdict: Verdict, now: float) -> None:
        self._say(verdict.reasons, verdict.msg, now)

    def tell(self, msg: str, now: float) -> None:
        """Show a message that has no verdict. A change of its figures alone is no news."""
        self._say(re.sub(r"[0-9][0-9.hms ]*", "", msg), msg, now)

    def _say(self, gist: object, msg: str, now: float) -> None:
        if gist != self._gist or now - self._at >= _REMINDER:
            self._gist, self._at = gist, now
            warn(f"waiting: {msg}")
