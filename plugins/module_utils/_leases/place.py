"""One request's place in the queue, as others see it: its note, and its entries in the journal."""

from __future__ import annotations

import contextlib
import json

from .._core.errors import Refused
from .._gate import events
from .._gate.verdict import Verdict
from .._options.request import Booking, Request
from .._os.machine import PUBLIC, Machine
from .._state.ledger import Ledger, WaitNote
from .wait_notes import NOTES, note_path, read_note


class Cancelled(Refused):
    """Somebody has taken a request out of the queue."""


class PlaceInQueue:
    """Notes are read and written under the ledger's lock, so a request that is cancelled is never granted."""

    def __init__(self, machine: Machine, request: Request, booking: Booking) -> None:
        self._machine, self._request, self._booking = machine, request, booking
        self._path = note_path(booking.name, request.holder, booking.entry)
        self.last_wait = booking.last_wait

    def check_not_cancelled(self) -> None:
        """A request that has not waited is a new one, whatever became of the last of its name."""
        note = read_note(self._machine, self._path) if self.last_wait else None
        if note and note.cancelled_by:
            self.remove_note()
            raise Cancelled(f"It was cancelled by {note.cancelled_by} while it waited.")

    def update_note(self, ledger: Ledger, verdict: Verdict) -> None:
        waiting = {note_path(each.name, each.holder, each.entry) for each in ledger.waiters}
        if self._path not in waiting:
            self.remove_note()
        elif events.wait_key(verdict.msg) != self.last_wait or not self._machine.exists(self._path):
            with contextlib.suppress(OSError):
                write_note(
                    self._machine, self._path, WaitNote(verdict.msg, bool(self._booking.job), self._booking.label)
                )
                self._remove_stale_notes(waiting)

    def remove_note(self) -> None:
        with contextlib.suppress(OSError):
            self._machine.remove(self._path)

    def log_answer(self, verdict: Verdict, waits: bool) -> None:
        if event := events.of_answer(verdict, self._request, waits, self.last_wait):
            self._machine.log(event.entry())
        self.last_wait = events.wait_key(verdict.msg)

    def _remove_stale_notes(self, waiting: set[str]) -> None:
        """Those of waiters that have died. One that is cancelled may only be stopped, and has yet to learn of it."""
        for path in {f"{NOTES}/{name}" for name in self._machine.list_dir(NOTES)} - waiting:
            if not ((note := read_note(self._machine, path)) and note.cancelled_by):
                self._machine.remove(path)


def write_note(machine: Machine, path: str, note: WaitNote) -> None:
    machine.write(path, json.dumps(note).encode(), PUBLIC)
