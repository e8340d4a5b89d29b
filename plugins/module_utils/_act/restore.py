"""The way back, from any phase: end the bracket's work, start the record's units, await readiness, and close."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .._judge.footprint import blocker
from .._model.errors import ReadError
from .._model.record import RESTORING, STARTED, VACATED, Outcome, Record, Stopped, Succession
from .._model.units import DOWN_STATES, UnitName
from .._read.host import read_host
from .startup import RETRY_LATE, RETRY_SOON, NotYetReady, Startup, Unfinished
from .step import Step
from .systemd import is_up

# How long the host waits for a controller that is part-way through, before it carries on by itself.
_BETWEEN_STEPS = 1200.0
BETWEEN_CALLS = 10.0


class Restore:
    """Works on the open record. The caller holds the step's lock. Unfinished leaves the record open."""

    def __init__(self, step: Step, record: Record, by: str) -> None:
        self._step, self._machine, self._systemd = step, step.machine, step.systemd
        self._record = record
        self._by = by
        self._kept = step.kept(record)
        self._startup = Startup(step, record.units, "Not restored")

    def start(self) -> None:
        """All that can be done before the other members have started."""
        with self._noting_problems():
            self._bring_up()
        self._note(ready_by=None, due=self._machine.uptime() + _BETWEEN_STEPS)

    def finish(self) -> None:
        """Returns with the record closed."""
        record = self._record
        probing = record.phase == STARTED and record.ready_by is not None and not record.problem
        with self._noting_problems():
            try:
                if not (probing and record.boot == self._machine.boot_id()):
                    self._bring_up()
                self._await_ready()
            except Unfinished as error:
                # A trigger would start what is being held back; a failed unit or probe is no reason to keep it down.
                if error.culprits:
                    with contextlib.suppress(Unfinished):
                        self._startup.start_triggers()
                raise
            if self._record.disturbed:
                self._startup.start_triggers()
        if not self._record.disturbed:
            self._close("withdrawn")
        else:
            self._close("cut_over" if record.committed else "rolled_back" if record.succession else "restored")

    def supersede(self) -> None:
        """End a rollback without awaiting the old units, which cannot come ready beside a peer that has cut over."""
        with self._noting_problems():
            self._bring_up()
        with contextlib.suppress(Unfinished):
            self._startup.start_triggers()
        self._close("rolled_back")

    def abandon(self) -> None:
        """Close the record and start nothing, for units that can never come back."""
        self._begin()
        self._close("abandoned")

    def _bring_up(self) -> None:
        self._begin()
        succession, trouble = self._record.succession, None
        if succession and self._record.to_undo:
            self._roll_back(succession)
        if succession and self._record.to_switch:
            trouble = self._switch(succession)
        self._free_sockets()
        states = self._systemd.states([stopped.unit for stopped in self._record.units])
        down = [stopped for stopped in self._record.units if not is_up(states[stopped.unit])]
        if any(stopped.steady or not stopped.start_last for stopped in down):
            self._note(disturbed=True, ready_by=None)
        if down:
            self._guard(down)
        if any(not each.start_last for each in down) and (self._step.bracket.drop_caches or self._kept.drop_caches):
            self._step.drop_caches()
        if self._record.disturbed:
            try:
                self._startup.start()
            finally:
                self._step.stop_quietly(self._record.keep_down, "was down before")
        if trouble:
            raise Unfinished(trouble, RETRY_LATE)
        self._note(STARTED, problem=None, culprits=())

    def _begin(self) -> None:
        if self._record.phase == VACATED:
            for unit, state in self._systemd.states([stopped.unit for stopped in self._record.units]).items():
                if is_up(state):
                    self._step.warnings.append(f"Unit {unit} was started by something while the host was vacated.")
        boot = self._machine.boot_id()
        self._note(
            RESTORING,
            restored_by=self._record.restored_by or self._by,
            boot=boot,
            due=self._machine.uptime(),  # If this process dies, the host takes over as soon as the lock is free.
            ready_by=self._record.ready_by if self._record.boot == boot else None,
        )
        self._step.end_work(self._record)
        self._note(has_work=False)

    def _roll_back(self, succession: Succession) -> None:
        self._make_way([stopped.unit for stopped in reversed(succession.units)], "new")
        self._step.stop_quietly(succession.pulled_in, "came up with the new units")
        self._step.run_quietly(self._kept.rollback, "rollback")
        strays = [unit for unit in succession.were_disabled if self._systemd.enablement(unit) == "enabled"]
        lapsed = [unit for unit in succession.were_enabled if self._systemd.enablement(unit) == "disabled"]
        try:
            if strays or lapsed:
                self._systemd.switch(strays, lapsed)
        except ReadError as error:
            self._step.warnings.append(f"What starts at boot could not be put back as it was: {error}")
        self._note(to_undo=False, ready_by=None)

    def _switch(self, succession: Succession) -> str | None:
        """Returns what went wrong with the links, which is no reason to leave the new units down."""
        self._make_way(succession.retiring, "old")  # A reboot starts them for as long as they are enabled.
        try:
            self._systemd.switch(succession.retiring, [entry.unit for entry in succession.serving])
        except ReadError as error:
            return f"The new units serve, but a reboot would not yet start them: {str(error).rstrip('.')}."
        self._note(to_switch=False)
        return None

    def _make_way(self, units: Sequence[UnitName], which: str) -> None:
        """Old and new never run together, whatever the memory."""
        self._step.stop_quietly(units, f"is {which}")
        settings = self._step.settings.also_reading(units)
        left = {
            unit.key for unit in read_host(self._machine, settings._replace(gpu_check="none")).units if unit.running
        }
        for unit, state in self._systemd.states(units).items():
            if (unit in left or state not in DOWN_STATES) and not self._step.bracket.force:
                raise Unfinished(f"Nothing is started while the {which} unit {unit} has not stopped.", RETRY_SOON)

    def _free_sockets(self) -> None:
        """systemd will not start a socket while its service runs, so that service has to start over."""
        pairs = [(each.unit, each.unit._replace(name=each.feeds)) for each in self._record.units if each.feeds]
        states = self._systemd.states([socket for socket, _service in pairs])
        self._step.stop_quietly((service for socket, service in pairs if not is_up(states[socket])), "lost its socket")

    def _guard(self, down: Sequence[Stopped]) -> None:
        if self._step.bracket.force:
            return
        settings = self._step.settings._replace(max_load=0).also_reading(each.unit for each in self._record.units)
        problem = blocker(self._record, down, read_host(self._machine, settings), self._machine.boot_id())
        if problem:
            way_out = "The host starts them by itself once that is gone; force overrides"
            raise Unfinished(f"{problem}. {way_out}.", RETRY_SOON)

    def _await_ready(self) -> None:
        """The caller's probe comes first, so that a corrected one can close a record."""
        asked, kept = self._step.bracket, self._kept
        probe = (
            (asked.successor_ready or kept.successor_ready) if self._record.committed else (asked.ready or kept.ready)
        )
        if probe and self._record.disturbed and self._startup.main:
            ready_by = self._record.ready_by or self._machine.uptime() + probe.timeout
            self._note(ready_by=ready_by)
            self._startup.await_ready(probe, ready_by)

    def _close(self, result: str) -> None:
        record, store = self._record, self._step.store
        outcome = Outcome(
            token=record.token,
            result=result,
            by=record.restored_by or self._by,
            subject=record.subject,
            holder=record.holder,
            opened_at=record.opened_at,
            closed_at=self._machine.timestamp(),
            units=tuple(stopped.unit for stopped in record.units),
        )
        store.note(store.state.closing(outcome))

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        """Leave on the record why it is still open, and when the host should carry on."""
        try:
            yield
        except NotYetReady:
            self._note(due=self._machine.uptime() + BETWEEN_CALLS)
            raise
        except Unfinished as error:
            self._note(problem=str(error), culprits=error.culprits, due=self._machine.uptime() + error.retry_in)
            raise

    def _note(self, phase: str | None = None, **changes: Any) -> None:
        record = self._record.moved(phase or self._record.phase, **changes)
        if record != self._record:
            self._record = record
            self._step.store.note(self._step.store.state._replace(record=record))
