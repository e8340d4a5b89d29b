"""The way down: claim a host, stop its units, and start what the body needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from .._judge import messages
from .._judge.admission import judge_occupancy, judge_ownership
from .._judge.footprint import with_footprints
from .._judge.stop_plan import plan_stop, to_keep_down
from .._model.errors import ReadError, Refused
from .._model.graph import PULLS, Graph, closure
from .._model.ledger import Ledger
from .._model.quantities import span
from .._model.reading import Reading
from .._model.record import CLAIMED, STOPPING, VACATED, Record, State
from .._model.settings import Settings
from .._model.shapes import stripped
from .._model.units import UnitName
from .._model.verdict import NOT_READ
from .._read.graph import lingers, read_graph, related
from .._read.host import read_host
from .._read.ledger import read_ledger
from .._read.systemctl import show_units
from .arming import Arming
from .books import Books
from .step import Step
from .systemd import is_busy, is_up

_REREAD = 0.5


class Vacate:
    """Each method can be called again, by anyone with the token. One that cannot do its work raises Refused."""

    def __init__(self, step: Step, token: str, start_order: Sequence[str], position: int) -> None:
        self._step, self._store, self._machine = step, step.store, step.machine
        self._token = token
        self._start_order = tuple(start_order)
        self._deadline = step.bracket.deadline_of(position)
        self._arming = Arming(step.machine, token)

    def preview(self) -> Record:
        """The record that a claim would write."""
        self.check_owner()
        self._check_state(self._store.load())
        return self._surveyed(self._store.state.record)

    def claim(self, code: Callable[[], bytes]) -> None:
        """Check, arm the restore and write the record, in that order, so that no record is ever unguarded."""
        self.check_owner()
        with self._store.step(self._check_state) as state:
            record = self._surveyed(state.record and self._own(CLAIMED, STOPPING, VACATED))
            self._idle_helpers(record)
            if state.record:
                self._step.systemd.start_and_wait(self._arming.unit)  # In case somebody has stopped it.
                self._store.commit(record)
                return
            self._store.flush()
            users = {stopped.unit.user for stopped in record.units if stopped.unit.user}
            self._arming.arm(code(), {**self._step.options, "cleanup": None}, sorted(users))
            try:
                # Under the ledger's lock, so that a lease is granted either before this check or not at all.
                with Books(self._machine).locked():
                    self._check_leases(read_ledger(self._machine))
                    self._store.commit(record)
            except (ReadError, Refused):
                self._arming.disarm()
                raise

    def stop(self) -> None:
        with self._store.step(self._check_state):
            record = self._own(CLAIMED, STOPPING, VACATED)
            record = self._surveyed(record)
            states = self._step.systemd.states([stopped.unit for stopped in record.units])
            if record.phase == VACATED and not any(map(is_up, states.values())):
                self._store.commit(record)
                return
            handlers = self._idle_handlers(record)
            record = record.moved(STOPPING, disturbed=True)
            self._store.commit(record)
            problem = self._stop_units(record) or self._settle(handlers)
            if problem:
                self._fail(record, problem)
            if self._step.bracket.drop_caches:
                self._step.drop_caches()
            self._store.commit(record.moved(VACATED, to_undo=record.succession is not None))

    def begin_work(self) -> None:
        """Put the body's helpers and cleanup on record, and then start the helpers."""
        with self._store.step(self._check_state):
            record = self._own(VACATED)
            idle, pulled_in = self._idle_helpers(record)
            helpers = tuple(dict.fromkeys((*record.helpers, *idle, *pulled_in)))
            try:
                self._arming.keep_options({**self._arming.kept_options(), "cleanup": self._step.bracket.cleanup})
            except OSError as error:
                raise Refused(f"The cleanup could not be put on record: {error.strerror}.") from None
            self._store.commit(record._replace(helpers=helpers, has_work=True))
            for unit in idle:
                try:
                    self._step.systemd.start_and_wait(unit, self._step.bracket.start_timeout)
                except ReadError as error:
                    raise Refused(f"Unit {unit} of start_units did not start: {error}") from None

    def check_owner(self) -> None:
        ownership = judge_ownership(self._step.settings, self._step.request)
        if not ownership.admitted:
            raise Refused(ownership.msg)

    def _check_state(self, state: State) -> None:
        record = state.record
        if self._token in state.closed:
            raise Refused(f"The vacate with the token {self._token} has closed, and a closed token never reopens.")
        if record and (record.token != self._token or record.restored_by):
            raise Refused(messages.held_by(record))
        if record and record.boot != self._machine.boot_id():
            raise Refused("The host has rebooted since it was claimed, and is restoring itself.")

    def _check_leases(self, ledger: Ledger) -> None:
        for lease in (lease for lease in ledger.leases if lease.token != self._token):
            raise Refused(
                f"The lease {lease.name} of {lease.holder} is held here, so nothing was stopped. "
                "Wait for it to end; a lease for the body belongs inside the vacate."
            )

    def _own(self, *phases: str) -> Record:
        record = self._store.state.record
        if record is None or record.phase not in phases:
            raise Refused(f"This step needs a host that is {phases[0]}.")
        if record.problem:
            raise Refused(record.problem)
        return record

    def _fail(self, record: Record, problem: str, culprits: tuple[UnitName, ...] = ()) -> NoReturn:
        """On the way down a failure is final: a repeated call gets the same answer, and the way on is to restore."""
        self._store.note(self._store.state._replace(record=record._replace(problem=problem, culprits=culprits)))
        raise Refused(problem)

    def _surveyed(self, record: Record | None) -> Record:
        """The record with a new deadline, and with every running unit that would go down. It never shrinks."""
        settings = self._settings()
        reading = self._readable(read_host(self._machine, settings))
        record = record or self._new_record()
        serving = [unit.key for unit in reading.units if unit.key not in record.helpers]
        # A user with no manager has nothing running, and nobody to ask.
        awake = self._step.systemd.look(unit for unit in serving if unit.user)
        serving = [unit for unit in serving if unit.user is None or unit in awake]
        graph = read_graph(self._machine, serving, settings.read_timeout)
        known = {stopped.unit for stopped in record.units}
        lingering = {unit.user for unit in serving if unit.user and lingers(self._machine, unit.user)}
        fresh = plan_stop(graph, serving, lingering, known)
        if fresh:
            names = [stopped.unit for stopped in fresh]
            if not set(names) <= set(serving):
                reading = self._readable(read_host(self._machine, settings.also_reading(names)))
            keep_down = [unit for unit in to_keep_down(graph, names) if unit not in known]
            keep_down += [unit for unit in record.keep_down if unit not in (*names, *keep_down)]
            record = with_footprints(record, fresh, serving, reading, settings)._replace(keep_down=tuple(keep_down))
        record = self._completed(record, graph, serving, lingering)
        due = self._machine.uptime() + self._deadline
        return (
            record._replace(due=due, deadline_at=self._machine.timestamp(self._deadline))
            if due > record.due
            else record
        )

    def _settings(self) -> Settings:
        return self._step.settings

    def _completed(self, record: Record, graph: Graph, serving: Sequence[UnitName], lingering: set[str]) -> Record:
        """Where a cutover adds its part of the plan."""
        return record

    def _readable(self, reading: Reading) -> Reading:
        """Refuse now whatever would refuse even on an empty host."""
        self._check_leases(reading.ledger)
        emptied = _as_if_ours(reading)._replace(units=(), gpu_processes=reading.gpu_processes and ())
        verdict = judge_occupancy(emptied, self._step.settings._replace(max_load=0), self._step.request)
        if verdict.verdict == NOT_READ or not (verdict.admitted or verdict.waiting_may_help):
            raise Refused(verdict.msg)
        return reading

    def _new_record(self) -> Record:
        boot, now = self._machine.boot_id(), self._machine.timestamp()
        return Record(
            token=self._token,
            subject=self._step.request.subject,
            holder=stripped(self._step.options.get("holder")),
            start_order=self._start_order,
            opened_at=now,
            opened_boot=boot,
            boot=boot,
            due=0,
            deadline_at=now,
        )

    def _idle_helpers(self, record: Record) -> tuple[list[UnitName], list[UnitName]]:
        """Those of start_units that are not running, and what they bring up. The rest is not the bracket's to stop."""
        helpers = self._step.bracket.start_units
        graph = read_graph(self._machine, helpers, self._step.settings.read_timeout)
        names = show_units(self._machine, helpers, (), self._step.settings.read_timeout)
        serving = {*(stopped.unit for stopped in record.units), *(entry.unit for entry in self._settings().units)}
        for unit in helpers:
            if graph[unit].load != "loaded":
                raise Refused(f"Unit {unit} of start_units is {graph[unit].load}.")
            pulled = [unit._replace(name=names[unit]["Id"]), *closure(graph, [unit], *PULLS)]
            for other in (other for other in pulled if other in serving):
                raise Refused(f"Unit {unit} of start_units would start {other}, which the vacate keeps down.")
        idle = [unit for unit in helpers if not graph[unit].running]
        return idle, to_keep_down(graph, idle)

    def _idle_handlers(self, record: Record) -> list[UnitName]:
        """What OnFailure= and OnSuccess= will run at the stop. It may well start the unit again."""
        kinds, timeout = ("OnFailure", "OnSuccess"), self._step.settings.read_timeout
        answers = show_units(self._machine, [stopped.unit for stopped in record.units], kinds, timeout)
        handlers = [
            other for unit, answer in answers.items() for kind in kinds for other in related(unit, answer, kind)
        ]
        return [unit for unit, state in self._step.systemd.states(handlers).items() if not is_up(state)]

    def _stop_units(self, record: Record) -> str | None:
        try:
            for first in (True, False):
                units = [stopped.unit for stopped in reversed(record.units) if stopped.stop_first == first]
                self._step.systemd.stop(units, self._step.bracket.settle_timeout)
        except ReadError as error:
            return f"The stop failed: {str(error).rstrip('.')}."
        return None

    def _settle(self, handlers: Sequence[UnitName] = ()) -> str | None:
        """A clean exit code proves nothing: read until the host is vacant. Load lags, so it is not judged."""
        settings, timeout = self._settings()._replace(max_load=0), self._step.bracket.settle_timeout
        end = self._machine.uptime() + timeout
        while True:
            # Before the reading, so that whatever a handler did before it ended is seen.
            busy = [unit for unit, answer in self._step.systemd.look(handlers).items() if is_busy(answer)]
            reading = _as_if_ours(read_host(self._machine, settings))
            verdict = judge_occupancy(reading, settings, self._step.request)
            if verdict.admitted and not busy:
                if not self._step.bracket.drop_caches:
                    self._step.warnings += verdict.warnings
                return None
            late = self._machine.uptime() >= end
            if verdict.admitted and late:
                return f"Unit {busy[0]}, which the stop set off, still runs after {span(timeout)}."
            if not verdict.admitted and (late or not verdict.waiting_may_help):
                return messages.not_vacant(verdict, span(timeout))
            self._machine.sleep(_REREAD)


def _as_if_ours(reading: Reading) -> Reading:
    """A vacate does not wait for its own record, its own leases, or those who wait for it."""
    return reading._replace(vacate=None, ledger=Ledger())
