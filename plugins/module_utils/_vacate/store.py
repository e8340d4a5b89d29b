"""Changes to the state file, one step at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .._core.errors import ReadError, Refused
from .._os.machine import PUBLIC, Machine
from .._state.record import Record, State
from .._state.record_file import VACATES, encode_state
from .._state.state_file import RUN_FOLDER
from .events import THE_HOST, events_between

_STEP_LOCK = f"{RUN_FOLDER}/vacate.lock"
SPARE = f"{RUN_FOLDER}/vacate.spare"


class RecordStore:
    """`state` is the file as last read or saved. A file that cannot be read raises, and so is never overwritten."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.state = State()
        self.who = THE_HOST  # Whom the journal names for the changes.
        self._stepping = False
        self._unsaved_since: int | None = None  # The revision of the file that `state` is ahead of.
        self.disk_trouble: str | None = None  # Why the last save did not reach the disk.

    def load(self) -> State:
        """What could be saved nowhere still counts, for as long as nobody else has written the file."""
        stored = VACATES.read(self.machine)
        if stored.revision != self._unsaved_since:
            self.state, self._unsaved_since = stored, None
        return self.state

    @contextlib.contextmanager
    def step(self, check: Callable[[State], object] = lambda state: None) -> Iterator[State]:
        """Be the only one to change the record. `check` can give up, by raising, while another's step goes on."""
        if self._stepping:
            check(self.state)
            yield self.state
            return
        with self.machine.lock(_STEP_LOCK, lambda: check(self.load())):
            check(self.load())
            self._stepping = True
            try:
                yield self.state
            finally:
                self._stepping = False

    def save_durably(self, record: Record | None, **changes: Any) -> None:
        """Save what must survive a power cut before the next thing is done."""
        state = self.state._replace(revision=self.state.revision + 1, record=record, **changes)
        try:
            self._to_disk(state)
        except OSError as error:
            raise Refused(f"The record could not be written to {VACATES.on_disk}: {error.strerror}.") from None
        self._move_to(state)

    def save_best_effort(self, state: State) -> None:
        """Save progress, as far as that can be done. Bringing units back must not depend on it."""
        stored = self.state.revision if self._unsaved_since is None else self._unsaved_since
        self._move_to(state._replace(revision=self.state.revision + 1))
        try:
            self._to_disk(self.state)
        except OSError as error:
            self.disk_trouble = f"{VACATES.on_disk} could not be written: {error.strerror}"
            self._unsaved_since = None if self._to_memory() else stored

    def note(self, record: Record) -> Record:
        """The same, for a change to the open record. Returns it."""
        if record != self.state.record:
            self.save_best_effort(self.state._replace(record=record))
        return record

    def flush(self) -> None:
        """Put what could only be noted in memory on the disk, or raise."""
        if self._unsaved_since is not None or self.machine.exists(VACATES.in_memory):
            self.save_durably(self.state.record)

    def _move_to(self, state: State) -> None:
        for event in events_between(self.state, state, self.machine.moment(), self.who):
            self.machine.log(event.entry())
        self.state = state

    def _to_disk(self, state: State) -> None:
        self.machine.write(VACATES.on_disk, encode_state(state), PUBLIC)
        self.machine.remove(VACATES.in_memory)
        self.disk_trouble, self._unsaved_since = None, None

    def _to_memory(self) -> bool:
        """If /run is full too, the spare file makes room."""
        for _attempt in range(2):
            with contextlib.suppress(OSError):
                self.machine.write(VACATES.in_memory, encode_state(self.state), PUBLIC)
                return True
            with contextlib.suppress(OSError):
                self.machine.remove(SPARE)
        return False


class LastKnownStore(RecordStore):
    """Goes on from what it last saw when the file is damaged or gone, without writing over a damaged one."""

    def __init__(self, machine: Machine, log: Callable[[str], None]) -> None:
        super().__init__(machine)
        self._log = log
        self._damaged = False
        self.gone = False

    def load(self) -> State:
        last = self.state
        try:
            state = super().load()
        except ReadError as error:
            if not last.revision:
                raise
            if not self._damaged:
                self._log(f"Going on from the record as it was last read: {error}.")
            self._damaged = True
            return last
        self._damaged = False
        self.gone = state.revision == 0 < last.revision
        if self.gone:
            self.state = last
        return self.state

    def save_best_effort(self, state: State) -> None:
        if self._damaged:
            self._move_to(state)
        else:
            super().save_best_effort(state)
