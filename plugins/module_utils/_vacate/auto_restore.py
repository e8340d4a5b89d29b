"""The host's own restore. It runs for as long as one record is open, and acts when that falls due."""

from __future__ import annotations

from collections.abc import Callable

from .._core.errors import OptionError, ReadError, Refused
from .._os.machine import Machine
from .._state.record import BOOT, DEADLINE, VACATED, DrainProgress, Record, State
from .context import VacateContext
from .drain.steps import end_drain
from .fence.files import FenceFiles
from .fence.steps import raise_fence
from .restore import Restore
from .restore_unit import RestoreUnit
from .startup import RETRY_SOON, NotYetReady, Unfinished
from .store import LastKnownStore

_POLL = 0.5
_LONGEST_SOON, _LONGEST_LATE = 60.0, 3600.0
_AFTER_THE_DRAIN = 45.0  # With no stop by then, the member goes back in service.
_AN_EARLIER_BOOT = "before a soft reboot"


class AutoRestorer:
    def __init__(self, machine: Machine, token: str, log: Callable[[str], None]) -> None:
        self._machine, self._token, self._log = machine, token, log
        self._store = LastKnownStore(machine, log)
        self._restore_unit = RestoreUnit(machine, token)
        self._not_before = self._unreadable_until = self._no_chore_before = 0.0
        self._is_new, self._has_prepared = True, False
        self._barrier = VacateContext(self._store, {}).workloads.barrier(token)
        self._failures: dict[float, int] = {}

    def run(self) -> None:
        self._machine.notify("READY=1")
        while not self.tick():
            self._machine.sleep(_POLL)

    def show_life(self, busy_for: float) -> None:
        """The fence stands only for as long as this process could lift it."""
        record = self._mine(self._store.state)
        if record and record.fence:
            FenceFiles(self._machine, self._token).beat(busy_for)

    def tick(self) -> bool:
        """Do whatever is due. Tells whether there is nothing more to keep."""
        if self._machine.uptime() < self._unreadable_until:
            return False
        try:
            record = self._mine(self._store.load())
            if record is None or self._is_new or self._is_due(record) or self._chore(record) or self._store.gone:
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
        elif chore := self._chore(record):
            context = self._context()
            try:
                chore(context, record)
            except Refused as error:
                self._no_chore_before = self._after_failure(str(error), RETRY_SOON)
            finally:
                self._log_warnings(context)
        return False

    def _chore(self, record: Record) -> Callable[[VacateContext, Record], None] | None:
        """What has to be done while the record is not yet due."""
        now = self._machine.moment()
        if now.uptime < self._no_chore_before:
            return None
        if record.drain and not record.had_outage and now.uptime >= record.drain.until + _AFTER_THE_DRAIN:
            return self._end_drain
        if not (record.fence and record.is_fenced(now.boot)):
            return None
        if 0 < record.seconds_left(now) <= record.fence.lead and not self._has_prepared:
            return self._prepare
        return None if self._barrier.is_up else raise_fence

    def _end_drain(self, context: VacateContext, record: Record) -> None:
        """The claim stays. A caller that is only slow drains the member again before it stops it."""
        self._store.note(record._replace(drain=DrainProgress(until=0)))
        if problem := end_drain(context, record):
            raise Refused(problem)
        self._store.note(record._replace(drain=None))
        self._log("Back in service, since no stop has followed the drain.")

    def _prepare(self, context: VacateContext, record: Record) -> None:
        """A peer that starts first may start this member's worker."""
        Restore(context, record, DEADLINE).prepare()
        self._has_prepared = True

    def _after_soft_reboot(self, record: Record) -> Record:
        """The record then belongs to another boot, for everybody who reads it."""
        if record.opened_uptime is None or record.opened_boot != self._machine.boot_id():
            return record
        if self._restore_unit.has_booted_since(record.opened_uptime):
            boot = record.boot if record.reboot and record.phase == VACATED else _AN_EARLIER_BOOT
            record = record._replace(boot=boot, opened_boot=_AN_EARLIER_BOOT).with_fence(lifted_in=None)
            self._store.note(record)
        return record

    def _context(self) -> VacateContext:
        options = {**self._restore_unit.kept_options(), "patience": 0, "force": False}
        if options.get("gpu_source") == "nvml":
            options["gpu_source"] = "auto"  # This Python may not be the one that has pynvml.
        try:
            return VacateContext(self._store, options)
        except OptionError as error:
            self._log(f"Going on without the options of the vacate: {error}.")
            return VacateContext(self._store, {})

    def _restore(self, record: Record) -> None:
        context = self._context()
        has_waited = record.boot == self._machine.boot_id() or (record.reboot and record.phase == VACATED)
        try:
            Restore(context, record, DEADLINE if has_waited else BOOT).finish()
            self._log(f"Restored {', '.join(record.names) or 'nothing'}.")
        except NotYetReady:
            pass
        except Unfinished as error:
            self._not_before = self._after_failure(str(error), error.retry_in)
        finally:
            self._log_warnings(context)

    def _log_warnings(self, context: VacateContext) -> None:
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
        return self._machine.uptime() >= self._not_before and not record.seconds_left(self._machine.moment())
