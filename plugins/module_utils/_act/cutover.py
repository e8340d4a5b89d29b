"""A vacate whose record also names successors: try them, prove them, and commit to them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from .._judge.footprint import with_footprints
from .._judge.succession import plan_succession
from .._model.errors import Refused
from .._model.graph import Graph
from .._model.record import COMMITTING, TRYING, VACATED, Mark, Record, Succession
from .._model.settings import Settings
from .._model.units import ServingUnit, UnitName, merged
from .._read.host import read_host
from .._read.systemctl import show_units
from .restore import BETWEEN_CALLS
from .startup import Startup, Unfinished
from .step import Step
from .vacate import Vacate

_HEADING = "The new units did not stay up"


class Cutover(Vacate):
    def __init__(
        self, step: Step, token: str, start_order: Sequence[str], position: int, mark: Mark | None = None
    ) -> None:
        """With a `mark`, it takes up again the cutover that this member rolled back and its peer did not."""
        super().__init__(step, token, start_order, position)
        self._id = mark.id if mark else token
        self._asked = mark.serving if mark else step.bracket.successors

    def is_current(self) -> bool:
        """Whether the new units already run, at boot too, and no other serving unit does."""
        self.check_owner()
        systemd, new = self._step.systemd, [entry.unit for entry in self._entries]
        reading = self._readable(read_host(self._machine, self._step.settings))
        serving = {unit.key: unit for unit in reading.units}
        old = [unit for unit in reading.units if unit.key not in new and unit.exists]
        return (
            reading.vacate is None
            and all(unit in serving and serving[unit].state == "active" for unit in new)
            and not any(systemd.enablement(unit) in ("disabled", "linked") for unit in new)
            and not any(unit.running or systemd.enablement(unit.key) == "enabled" for unit in old)
        )

    def try_out(self) -> None:
        """Start the successors, on a host that is read as vacant once more: the body may have left something."""
        with self._store.step(self._check_state):
            record = self._own(VACATED, TRYING)
            succession = self._succession(record)
            if record.phase == VACATED:
                self._step.end_work(record)
                record = record._replace(has_work=False)
                problem = self._settle()
                if problem:
                    self._fail(record, problem)
                record = record.moved(TRYING)
                self._store.commit(record, cutovers=self._marks(succession, committed=False))
            try:
                Startup(self._step, succession.units, _HEADING).start()
            except Unfinished as error:
                self._fail(record, str(error), error.culprits)

    def prove(self) -> None:
        with self._store.step(self._check_state):
            record, probe = self._own(TRYING), self._step.bracket.successor_ready
            ready_by = record.ready_by or self._machine.uptime() + (probe.timeout if probe else 0)
            if record.ready_by is None:
                record = record._replace(ready_by=ready_by)
                self._store.commit(record)
            try:
                Startup(self._step, self._succession(record).units, _HEADING).await_ready(probe, ready_by)
            except Unfinished as error:
                self._fail(record, str(error), error.culprits)

    def commit(self, by: str, regardless: bool = False) -> None:
        """One write, after which every recovery rolls forward. `regardless` is for when a peer has committed."""
        with self._store.step() as state:
            if state.committed == self._id:
                return
            if not (regardless and state.record):
                self._check_state(state)
            record = state.record if regardless and state.record else self._own(TRYING)
            succession = self._succession(record)
            new = [entry.unit for entry in succession.serving]
            settings = self._step.settings.after_cutovers(succession.serving, ())
            reading = read_host(self._machine, settings.also_reading(each.unit for each in succession.units))
            record = with_footprints(record._replace(units=()), succession.units, new, reading, settings)
            record = record.moved(
                COMMITTING,
                committed=True,
                to_undo=False,
                to_switch=True,
                keep_down=(),
                restored_by=by,
                ready_by=None,
                problem=None,
                culprits=(),
                due=self._machine.uptime() + BETWEEN_CALLS,
            )
            retired = tuple(unit for unit in dict.fromkeys((*state.retired, *succession.retiring)) if unit not in new)
            marks = self._marks(succession, committed=True)
            self._store.commit(record, cutovers=marks, serving=succession.serving, retired=retired)

    @cached_property
    def _entries(self) -> tuple[ServingUnit, ...]:
        """The new units under their own names, as the reading has them."""
        answers = show_units(self._machine, [entry.unit for entry in self._asked], (), self._step.settings.read_timeout)
        entries = []
        for entry in self._asked:
            answer, account = answers[entry.unit], entry.unit.user and self._machine.account(entry.unit.user)
            if answer["LoadState"] != "loaded":
                trouble = "does not exist" if answer["LoadState"] == "not-found" else f"is {answer['LoadState']}"
                raise Refused(f"Unit {entry.unit} of cutover_units {trouble}. Nothing was stopped.")
            entries.append(entry._replace(unit=UnitName(answer["Id"], account.name if account else None)))
        return merged(entries)

    def _settings(self) -> Settings:
        """A new unit that already runs is stopped and recorded like the old, so that a rollback is exact."""
        return self._step.settings.also_reading(entry.unit for entry in self._entries)

    def _completed(self, record: Record, graph: Graph, serving: Sequence[UnitName], lingering: set[str]) -> Record:
        enablement = {unit: self._step.systemd.enablement(unit) for unit in serving}
        if record.succession is None:
            for entry in self._entries:
                if enablement[entry.unit] == "static":
                    warning = f"Unit {entry.unit} has no [Install] section, so it will not start at boot by itself."
                    self._step.warnings.append(warning)
        succession = plan_succession(self._id, record, self._entries, graph, serving, enablement, lingering)
        for entry in self._entries:
            for unit in self._step.systemd.enabled_along_with(entry.unit):
                if unit in succession.retiring:
                    raise Refused(
                        f"Unit {entry.unit} has Also={unit.name}, which would enable a unit that is being retired."
                    )
        return record._replace(succession=succession)

    def _succession(self, record: Record) -> Succession:
        if record.succession is None:
            raise Refused("This host was claimed for a vacate, and not for a cutover.")
        return record.succession

    def _marks(self, succession: Succession, committed: bool) -> tuple[Mark, ...]:
        return self._store.state.marks_with(Mark(succession.id, self._start_order, succession.serving, committed))
