"""Changes to the state file, one step at a time.

A step owns the record, and takes the lock only for a moment at a time: to become the owner, and to save.

The files of a vacate, with their modes:

- `/var/lib/gpufleet/vacate.json` (0644): `version`, `crc32` and `state`: the open record, the last 10 outcomes, the
  last 1,000 closed tokens, the last committed cutover and those tried since, the units that cutovers brought and
  retired, the model that serves, the last times to ready, and the watchdog's count and notes.
- `/run/gpufleet/vacate.json` (0644): the same, only while the disk cannot be written. The higher `revision` counts.
- `/run/gpufleet/vacate.spare` (0600): reserved space. It is removed to make room for that copy if `/run` is full too.
- `/run/gpufleet/vacate.owner` (0600): the process that is taking a step, its rank, and whether it is waiting.
- `/var/lib/gpufleet/restore-TOKEN.output` (0600): what the programs printed that failed in the host's own last attempt.
- `/run/gpufleet/commands/` (0644): for each workload, when its `start` began and how it ended, whether a stop is under
  way, and whether its `running` is in doubt.
- `/var/lib/gpufleet/copy-ID.json`, `.tar` (0600): `version` (1) and a container's `copy`; and the files that it has
  written. Its `links` name the layers and volumes that are linked in the engine's folder.
- `/var/lib/gpufleet/model-ID.json`, `.tar` (0600): the same for the container of a named model. These outlast the
  record.
- `/run/gpufleet/copies.aside` (0600): when the helpers last made way for a launcher.
- `/var/lib/gpufleet/launcher-ID.json` (0600): `version` (1) and the `guess` of whether a launcher makes its container
  anew.
- `/var/lib/gpufleet/restore-TOKEN.pyz` (0644): the code that claimed the host. A user's fence runs it too.
- `/var/lib/gpufleet/restore-TOKEN.json` (0600): `version` (1) and the restore plan, as `options`. It can hold secrets.
- `/var/lib/gpufleet/restore-TOKEN.files` (0600): `version` (1) and a cutover's saved `files`.
- `/var/lib/gpufleet/restore-TOKEN.hits` (0644): the starts that the fence has refused, until the play is told.
- `/run/gpufleet/restore-TOKEN.alive` (0644): when the restore unit last showed life, for the fence.
- `/etc/systemd/system/gpufleet-restore-TOKEN.service` (0644): runs that code; linked from `multi-user.target.wants`.
- `/etc/systemd/system/gpufleet-fence-TOKEN.service` (0644): the fence, linked likewise. Each user with fenced units has
  one in `/etc/systemd/user`, and the units that a later claim adds get one more.

The spare, `copy-ID`, the guesses and all that is named after the token exist only while the record is open.

Version 1 of `vacate.json` is written while a record that 0.1.0 opened is open, since the copy of 0.1.0 that restores it
rejects any other key. Version 2 adds the memory levels around the stop, the uptime at the claim, how each unit comes
back, the saved restart policies, the reason, the fence, the drain, a deadline for after a reboot, and what undoes an
upgrade. Both versions have the flags `has_work`, `to_undo` and `to_switch`. They follow from `undo`, and where that key
is missing, because 0.2.0 wrote the file last, `undo` follows from them. In both versions a name such as `docker/vllm`
or `command/cluster` is a workload that is no systemd unit.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from .._core.errors import ReadError, Refused
from .._os.machine import PUBLIC, Machine
from .._state.record import Record, State
from .._state.record_file import VACATES, encode_state
from .._state.state_file import RUN_FOLDER
from .errors import Overtaken, Pending
from .events import THE_HOST, events_between
from .owner import CALLERS_RESTORE, GOING_DOWN, Owner, read_owner, this_process, write_owner

_LOCK = f"{RUN_FOLDER}/vacate.lock"
SPARE = f"{RUN_FOLDER}/vacate.spare"
_TO_ANSWER, _POLL = 5.0, 0.1


class RecordStore:
    """Reads and saves the record's file.

    `state` is the file as last read or saved. A file that cannot be read raises, and so is never overwritten.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.state = State()
        self.who = THE_HOST  # Whom the journal names for the changes.
        self.rank = GOING_DOWN  # Of its next step, as an owner.
        self._stepping = False
        self._owner: Owner | None = None  # This process, unless its step keeps the lock throughout.
        self._unsaved_since: int | None = None  # The revision of the file that `state` is ahead of.
        self.disk_trouble: str | None = None  # Why the last save did not reach the disk.

    @property
    def record(self) -> Record:
        """The open record, for a step that has found one."""
        if self.state.record is None:
            raise Refused("The vacate has closed.")
        return self.state.record

    def load(self) -> State:
        """Read the file. What could be saved nowhere still counts, for as long as nobody else has written it."""
        stored = VACATES.read(self.machine)
        if stored.revision != self._unsaved_since:
            self.state, self._unsaved_since = stored, None
        return self.state

    @contextlib.contextmanager
    def step(self, check: Callable[[State], object] = lambda state: None) -> Iterator[State]:
        """Be the only one to change the record, or raise Pending within seconds. `check` can give up, by raising."""
        if self._stepping:
            check(self.state)
            yield self.state
            return
        with contextlib.ExitStack() as lock:
            self._lock_once_free(lock, check)
            owner, record = this_process(self.machine, self.rank), self.state.record
            # The pinned code of an older release knows only the lock. With a full /run, nobody would know the owner.
            if not (record and record.planned is None) and write_owner(self.machine, owner):
                self._owner = owner
                lock.close()
            else:
                write_owner(self.machine, None)
            self._stepping = True
            try:
                yield self.state
            finally:
                self._stepping = False
                with contextlib.suppress(Overtaken):
                    self._announce(None)
                self._owner = None

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Let a process of a higher rank take over meanwhile. The block must change nothing."""
        owner = self._owner
        if owner is None or owner.is_waiting:
            yield
            return
        self._announce(owner._replace(is_waiting=True))
        try:
            yield
        finally:
            self._announce(owner)

    def pause(self, seconds: float) -> None:
        """Sleep, and raise Overtaken if another process has taken over."""
        with self.waiting():
            self.machine.sleep(seconds)
            self._check_owner()

    def save_durably(self, record: Record | None, **changes: Any) -> None:
        """Save what must survive a power cut before the next thing is done."""
        state = self.state._replace(revision=self.state.revision + 1, record=record, **changes)
        with self._as_the_owner():
            try:
                self._to_disk(state)
            except OSError as error:
                raise Refused(f"The record could not be written to {VACATES.on_disk}: {error.strerror}.") from None
        self._move_to(state)

    def save_best_effort(self, state: State) -> None:
        """Save progress, as far as that can be done. Bringing units back must not depend on it."""
        stored = self._stored_revision
        with self._as_the_owner():
            self._move_to(state._replace(revision=self.state.revision + 1))
            try:
                self._to_disk(self.state)
            except OSError as error:
                self.disk_trouble = f"{VACATES.on_disk} could not be written: {error.strerror}"
                self._unsaved_since = None if self._to_memory() else stored

    def note(self, record: Record) -> Record:
        """Save a change to the open record in that way, and return the record."""
        if record != self.state.record:
            self.save_best_effort(self.state._replace(record=record))
        return record

    def amend(self, change: Callable[[State], State]) -> None:
        """Change what is no part of the record. A restore that only waits is interrupted, and begins its step anew."""
        rank, self.rank = self.rank, CALLERS_RESTORE
        try:
            with self.step() as state:
                self.save_best_effort(change(state))
        finally:
            self.rank = rank

    def disown(self) -> None:
        """Give up a step that an interrupt has cut short. Its process lives on, so all others would wait for it."""
        with self.machine.lock(_LOCK, lambda: None):
            if (owner := read_owner(self.machine)) and owner.pid == os.getpid():
                write_owner(self.machine, None)

    def flush(self) -> None:
        """Put what could only be noted in memory on the disk, or raise."""
        if self._unsaved_since is not None or self.machine.exists(VACATES.in_memory):
            self.save_durably(self.state.record)

    @property
    def _stored_revision(self) -> int:
        return self.state.revision if self._unsaved_since is None else self._unsaved_since

    def _lock_once_free(self, lock: contextlib.ExitStack, check: Callable[[State], object]) -> None:
        """Return with the lock, once the record has no owner or one that gives way."""
        end = self.machine.uptime() + _TO_ANSWER

        def go_on_waiting(who: object = "Another process") -> None:
            check(self.load())
            if self.machine.uptime() >= end:
                raise Pending(f"{who} is at work on the record.")

        while True:
            lock.enter_context(self.machine.lock(_LOCK, go_on_waiting))
            check(self.load())
            other = read_owner(self.machine)
            if other is None or other.gives_way_to(self.rank) or not other.is_at_work(self.machine):
                return
            lock.close()
            go_on_waiting(other)
            self.machine.sleep(_POLL)

    @contextlib.contextmanager
    def _as_the_owner(self) -> Iterator[None]:
        with self.machine.lock(_LOCK, lambda: None) if self._owner else contextlib.nullcontext():
            self._check_owner()
            yield

    def _check_owner(self) -> None:
        if self._owner is None:
            return
        found, revision = read_owner(self.machine), 0
        with contextlib.suppress(ReadError):  # A file that is damaged or gone must not keep the units down.
            revision = VACATES.read(self.machine).revision
        # An older release's command writes the record without naming an owner.
        if found is None or found.id != self._owner.id or revision not in (0, self._stored_revision):
            raise Overtaken

    def _announce(self, owner: Owner | None) -> None:
        if self._owner:
            with self._as_the_owner():
                write_owner(self.machine, owner)
            self._owner = owner

    def _move_to(self, state: State) -> None:
        for event in events_between(self.state, state, self.machine.moment(), self.who):
            self.machine.log(event.entry())
        self.state = state

    def _to_disk(self, state: State) -> None:
        self.machine.write(VACATES.on_disk, encode_state(state), PUBLIC)
        self.machine.remove(VACATES.in_memory)
        self.disk_trouble, self._unsaved_since = None, None

    def _to_memory(self) -> bool:
        """Save the state in /run, and tell whether that worked. If /run is full too, the spare file makes room."""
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
