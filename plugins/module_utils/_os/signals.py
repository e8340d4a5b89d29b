"""Putting a signal off while something is done that must not be left half done."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def put_off(number: int) -> Iterator[None]:
    """Have the signal take effect only once the block has ended."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
