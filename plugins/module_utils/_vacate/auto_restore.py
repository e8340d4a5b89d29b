"""The host's own restore. It runs for as long as one record is open, and acts when that falls due."""

from __future__ import annotations

from collections.abc import Callable

from .._core.errors import OptionError, ReadError, Refused
from .._os.machine import Machine
from .context import VacateContext
from .record import BOOT, DEADLINE, Record, State
from .restore import Restore
from .restore_unit import RestoreUnit
from .startup import RETRY_SOON, NotYetReady, Unfinished
from .store import RecordStore

_POLL = 0.5
_LONGEST_SOON, _LONGEST_LATE = 60.0, 3600.0
_AN_EARLIER_BOOT = "before a soft reboot"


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
            self.state = state
        else:
            super().save_best_effort(state)


class AutoRestorer:
    def __init__(self, machine: Machine, token: str, log: Callable[[str], None]) -> None:
        self._machine, self._token, self._log = machine, token, log
        self._store = LastKnownStore(machine, log)
        self._restore_unit = RestoreUnit(machine, token)
        self._not_before = self._unreadable_until = 0.0
        self._is_new = True
        self._failures: dict[float, int] = {}

    def run(self) -> None:
        self._machine.notify("READY=1")
        while not self.tick():
            self._machine.sleep(_POLL)

    def tick(self) -> bool:
        """Do whatever is due. Tells whether there is nothing more to keep."""
        if self._machine.uptime() < self._unreadable_until:
            return False
        try:
            record = self._mine(self._store.load())
            if record is None or self._is_new or self._is_due(record) or self._store.gone:
                # Again under the lock: a claim arms this unit before it writes the record.
                with self._store.step() as state:
                    if self._store.gone:
                        self._store.save_best_effort(state)
                    return self._act(self._mine(state))
        except (OSError, ReadError, Refused) as error:
            self._unreadable_until = self._after_failure(f"The restore is held up: {error}", RETRY_SOON)
        return False

    def _act(self, record: Record | None) -> bool:
        if record is None:
            self._store.flush()  # While the disk still has the record as open, the next boot needs this unit.
            self._restore_unit.disarm(stop=False)
            return True
        if self._is_new:
            record, self._is_new = self._after_soft_reboot(record), False
        if self._is_due(record):
            self._restore(record)
        return False

    def _after_soft_reboot(self, record: Record) -> Record:
        """The record then belongs to another boot, for everybody who reads it."""
        if record.opened_uptime is None or record.opened_boot != self._machine.boot_id():
            return record
        if self._restore_unit.has_booted_since(record.opened_uptime):
            record = record._replace(boot=_AN_EARLIER_BOOT, opened_boot=_AN_EARLIER_BOOT)
            self._store.save_best_effort(self._store.state._replace(record=record))
        return record

    def _restore(self, record: Record) -> None:
        options = {**self._restore_unit.kept_options(), "patience": 0, "force": False}
        if options.get("gpu_source") == "nvml":
            options["gpu_source"] = "auto"  # This Python may not be the one that has pynvml.
        try:
            context = VacateContext(self._store, options)
        except OptionError as error:
            self._log(f"Going on without the options of the vacate: {error}.")
            context = VacateContext(self._store, {})
        try:
            Restore(context, record, DEADLINE if record.boot == self._machine.boot_id() else BOOT).finish()
            self._log(f"Restored {', '.join(record.names) or 'nothing'}.")
        except NotYetReady:
            pass
        except Unfinished as error:
            self._not_before = self._after_failure(str(error), error.retry_in)
        finally:
            for warning in filter(None, (*context.warnings, self._store.disk_trouble)):
                self._log(warning)

    def _after_failure(self, problem: str, retry_in: float) -> float:
        """Log it, and return when to try again: twice as late each time."""
        self._log(problem)
        count = self._failures[retry_in] = self._failures.get(retry_in, 0) + 1
        longest = _LONGEST_SOON if retry_in == RETRY_SOON else _LONGEST_LATE
        return self._machine.uptime() + min(longest, retry_in * 2.0 ** min(count - 1, 10))

    def _mine(self, state: State) -> Record | None:
        return state.record if state.record and state.record.token == self._token else None

    def _is_due(self, record: Record) -> bool:
        now = self._machine.uptime()
        return now >= self._not_before and not record.seconds_left(self._machine.boot_id(), now)
