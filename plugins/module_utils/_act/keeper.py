"""The host's own restore. It runs for as long as one record is open, and acts when that falls due."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from .._model.errors import OptionError, ReadError, Refused
from .._model.record import BOOT, DEADLINE, Record, State
from .arming import Arming
from .machine import Machine
from .restore import Restore
from .startup import RETRY_SOON, NotYetReady, Unfinished
from .step import Step
from .store import Store

_POLL = 0.5
_LONGEST_SOON, _LONGEST_LATE = 60.0, 3600.0


class _Remembering(Store):
    """Goes on from what it last saw when the file is damaged or gone, without writing over a damaged one."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._damaged = False
        self.gone = False

    def load(self) -> State:
        last = self.state
        try:
            state = super().load()
        except ReadError:
            if not last.revision:
                raise
            self._damaged = True
            return last
        self._damaged = False
        self.gone = state.revision == 0 < last.revision
        if self.gone:
            self.state = last
        return self.state

    def note(self, state: State) -> None:
        if self._damaged:
            self.state = state
        else:
            super().note(state)


class Keeper:
    def __init__(self, machine: Machine, token: str, log: Callable[[str], None]) -> None:
        self._machine, self._token, self._log = machine, token, log
        self._store = _Remembering(machine)
        self._arming = Arming(machine, token)
        self._not_before = 0.0
        self._failures: dict[float, int] = {}

    def run(self) -> None:
        self._machine.notify("READY=1")
        while not self.tick():
            self._machine.sleep(_POLL)

    def tick(self) -> bool:
        """Do whatever is due. Tells whether there is nothing more to keep."""
        with contextlib.suppress(ReadError):
            record = self._mine(self._store.load())
            if record is None or self._is_due(record) or self._store.gone:
                # Again under the lock: a claim arms the keeper before it writes the record.
                with self._store.step() as state:
                    if self._store.gone:
                        self._store.note(state)
                    return self._act(self._mine(state))
        return False

    def _act(self, record: Record | None) -> bool:
        if record is None:
            try:
                self._store.flush()
            except Refused:
                return False  # The disk still has the record as open, so the next boot needs this unit.
            self._arming.disarm(stop=False)
            return True
        if self._is_due(record):
            self._restore(record)
        return False

    def _restore(self, record: Record) -> None:
        try:
            step = Step(self._store, {**self._arming.kept_options(), "patience": 0, "force": False})
        except OptionError:
            step = Step(self._store, {})
        try:
            Restore(step, record, DEADLINE if record.boot == self._machine.boot_id() else BOOT).finish()
            self._log(f"Restored {', '.join(record.names) or 'nothing'}.")
        except NotYetReady:
            pass
        except Unfinished as error:
            count = self._failures[error.retry_in] = self._failures.get(error.retry_in, 0) + 1
            longest = _LONGEST_SOON if error.retry_in == RETRY_SOON else _LONGEST_LATE
            self._not_before = self._machine.uptime() + min(longest, error.retry_in * 2 ** min(count - 1, 10))
            self._log(str(error))
        for warning in step.warnings:
            self._log(warning)

    def _mine(self, state: State) -> Record | None:
        return state.record if state.record and state.record.token == self._token else None

    def _is_due(self, record: Record) -> bool:
        now = self._machine.uptime()
        return now >= self._not_before and not record.seconds_left(self._machine.boot_id(), now)
