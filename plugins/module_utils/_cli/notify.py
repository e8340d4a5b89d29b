"""What the unit runs that sends a host's notifications."""

from __future__ import annotations

from collections.abc import Sequence

from .._notify.sender import Sender
from .._os.machine import Machine


def main(_arguments: Sequence[str]) -> int:
    Sender(Machine()).run()
    return 0
