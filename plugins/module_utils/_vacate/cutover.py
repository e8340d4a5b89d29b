"""A vacate whose record also names successors: try them, prove them, and commit to them."""

from __future__ import annotations

from functools import cached_property

from .._core.errors import ReadError, Refused
from .._core.quantities import gib
from .._gate.host import read_host
from .._gate.occupants import is_tolerated
from .._gate.reading import Reading
from .._options.settings import Settings
from .._state import undo_steps
from .._state.record import CLAIMED, COMMITTING, TRYING, VACATED, CutoverAttempt, Record
from .._workloads.plans import CutoverPlan, Footprint, Upgrade, with_their_containers
from .._workloads.units import ACTIVE, ServingUnit, UnitName, is_up, merged
from . import pruned
from .context import VacateContext
from .errors import Unfinished
from .fence.steps import lift_fence
from .memory.engines import needing_engines, wake_engines
from .memory.footprint import declared_size, with_footprints
from .memory.guard import why_no_room
from .preparation import prepare_starts, remake_what_is_gone
from .restore import BETWEEN_CALLS
from .revival import with_revived
from .saved_files import read_files, save_files
from .settle import await_vacancy
from .start_times import last_time_to_ready
from .startup import Startup
from .survey import Survey, read_if_fit
from .undo import end_work
from .undo_cutover import cutover_of
from .upgrade import apply, why_no_reload
from .vacate import Place, Vacate

_HEADING = "The new workloads did not stay up"
_REREAD = 1.0


class Cutover(Vacate):
    def __init__(
        self,
        context: VacateContext,
        token: str,
        place: Place,
        attempt: CutoverAttempt | None = None,
    ) -> None:
        """Set up the cutover. An `attempt` takes up again one that this member rolled back and its peer did not."""
        super().__init__(context, token, place)
        self._id = attempt.id if attempt else token
        self._asked = attempt.serving if attempt else context.asked.successors
        self._model = attempt.model if attempt else context.asked.switch_to

    def is_current(self) -> bool:
        """Whether the new workloads already run, at boot too, and no other serving unit does."""
        self.check_owner()
        if self._context.asked.in_place:
            return False
        workloads, new = self._context.workloads, [entry.unit for entry in self._entries]
        reading = read_if_fit(self._context, self._context.settings, self._token)
        if self._model:
            return self._serves_the_model(reading)
        serving = [unit for unit in reading.units if unit.key.entry in new]
        old = [unit for unit in reading.units if unit not in serving and unit.exists]
        return (
            reading.vacate is None
            and {unit.key.entry for unit in serving} == set(new)
            and all(unit.state == ACTIVE and workloads.starts_at_boot(unit.key) is not False for unit in serving)
            and not any(unit.running or workloads.starts_at_boot(unit.key) for unit in old)
        )

    def _serves_the_model(self, reading: Reading) -> bool:
        others = [unit for unit in reading.units if unit.model not in (None, self._model) and unit.exists]
        own = [unit for unit in reading.units if unit.model == self._model]
        is_up_here = not own or (reading.model == self._model and any(unit.running for unit in own))
        if reading.vacate or not is_up_here or any(unit.running for unit in others):
            return False
        if any(unit.expected and unit.state != ACTIVE for unit in own):
            return False
        self._context.warnings += [
            f"A boot would start {unit.key}, of the model {unit.model}. Disable it, or switch to that model and back."
            for unit in others
            if self._context.workloads.starts_at_boot(unit.key)
        ]
        return True

    def last_start(self) -> float | None:
        """Give how long the model of a switch took to get ready, with the workloads that always serve."""
        always = [entry.unit for entry in self._context.settings.units if not entry.model]
        up = [each.own_name for each in self._context.workloads.status(always).values() if not each.is_down]
        return last_time_to_ready(self._store.state, [*up, *(entry.unit for entry in self._entries)])

    @property
    def may_defer(self) -> bool:
        """Whether a trial may stop short, at a new unit that has to be awaited."""
        asked, workloads = self._context.asked, self._context.workloads
        are_plain = all(workloads.of(entry.unit).is_up_once_started for entry in asked.successors)
        return bool(asked.plan.unit_probes) or asked.in_place or not are_plain

    def clear(self) -> None:
        """End the body's work, and read the host as vacant once more: the body may have left something."""
        with self._store.step(self._check_state):
            record = self._own(VACATED, TRYING)
            if record.phase == TRYING or (record.cleared and self._is_under_way(record)):
                return
            self._store.note(record)
            end_work(self._context)
            record = self._store.record
            plan = cutover_of(record)
            end = self._machine.uptime() + self._context.plan.settle_timeout
            try:
                self._wake_engines(record)
                remake_what_is_gone(self._context, [it for it in plan.units if plan.is_new(it.unit)])
                reading = await_vacancy(self._context, self._settings())
                if not record.cleared:
                    record = self._upgraded(record)
                while problem := self._why_no_room(record, reading):
                    if self._machine.uptime() >= end:
                        raise Refused(problem)
                    self._store.pause(_REREAD)
            except Refused as error:
                self._fail(record, str(error))
            self._store.note(lift_fence(self._context, record)._replace(cleared=True))
            prepare_starts(self._context, cutover_of(record).units, is_trial=True)

    def try_out(self) -> None:
        """Start the successors, as far as the first that has a probe of its own."""
        with self._store.step(self._check_state):
            self.clear()
            record = self._own(VACATED, TRYING)
            if record.phase == VACATED:
                record = record.moved(TRYING, started_clock=self._machine.clock())
                self._store.save_durably(record, cutovers=self._attempts(cutover_of(record), committed=False))
            try:
                self._startup(record).start(self._context.asked.awaits_units)
            except Unfinished as error:
                self._fail(record, str(error), error.culprits)

    def prove(self) -> None:
        with self._store.step(self._check_state):
            record, probe = self._own(TRYING), self._context.plan.successor_ready
            startup, ready_by = self._startup(record), record.ready_by
            try:
                if ready_by is None:
                    if self.may_defer:
                        startup.start(awaits=True)
                    ready_by = self._machine.uptime() + (probe.timeout if probe else 0)
                    record = record._replace(ready_by=ready_by)
                    self._store.save_durably(record)
                startup.await_ready(probe, ready_by)
                startup.await_proof(probe is not None, old=record.units if cutover_of(record).serving else ())
                record = self._store.note(record.ready_at(self._machine.clock()))
                startup.await_loaded(has_answered=probe is not None)
            except Unfinished as error:
                self._fail(record, str(error), error.culprits)
            self._check_files(record)

    def commit(self, by: str, regardless: bool = False) -> None:
        """Make the one write after which every recovery rolls forward. `regardless` is for when a peer has."""
        with self._store.step() as state:
            if state.committed == self._id:
                return
            if not (regardless and state.record):
                self._check_state(state)
            record = state.record if regardless and state.record else self._own(TRYING)
            plan = cutover_of(record)
            if not regardless:
                self._check_files(record)
            settings = self._context.settings.after_cutovers(plan.serving, ())
            reading = read_host(self._machine, settings.also_reading(each.unit for each in plan.units))
            vacant = record.levels and record.levels.vacant
            keeps_some = plan.is_in_place or bool(plan.model)
            units = [
                each._replace(listed=plan.is_new(each.unit) or (each.listed and keeps_some), revived=False)
                for each in plan.units
            ]
            inner = [run.unit for each in record.units if each.unit in plan.retiring for run in each.runs]
            inner += () if plan.is_in_place else record.keep_down  # Those of its containers that were down.
            policies = tuple(
                saved
                for saved in record.saved_policies
                if plan.is_new(saved.unit) or saved.unit not in (*plan.retiring, *inner)
            )
            record = with_footprints(record._replace(units=(), levels=None), units, reading, settings)
            record = record.no_longer_owing(*undo_steps.OF_A_TRIAL)
            record = record if plan.is_in_place else record.owing(*undo_steps.OF_A_COMMIT)
            record = record.moved(
                COMMITTING,
                levels=record.levels and record.levels._replace(vacant=vacant),
                committed=True,
                keep_down=record.keep_down if plan.is_in_place else (),
                saved_policies=policies,
                restored_by=by,
                ready_by=None,
                problem=None,
                culprits=(),
                due=self._machine.uptime() + BETWEEN_CALLS,
            )
            retired = tuple(unit for unit in dict.fromkeys((*state.retired, *plan.retiring)) if not plan.is_new(unit))
            attempts = self._attempts(plan, committed=True)
            # A switch brings nothing that the inventory does not list.
            kept = tuple(entry for entry in state.serving if entry.unit not in retired)
            serving = kept if plan.model else plan.serving
            now_serving = {} if plan.is_in_place else {"serving": serving, "model": plan.model}
            self._store.save_durably(record, cutovers=attempts, retired=retired, **now_serving)

    @cached_property
    def _entries(self) -> tuple[ServingUnit, ...]:
        """The new workloads under their own names, as the reading has them."""
        found = self._context.workloads.status([entry.unit for entry in self._asked], strict=True)
        absent = [entry for entry in self._asked if self._model and found[entry.unit].defect]
        left_out = [it for it in absent if pruned.will_be_made(self._context, it, self._if_untouched) or it.optional]
        asked = [entry for entry in self._asked if entry not in left_out]
        if unit := next((entry.unit for entry in asked if found[entry.unit].defect), None):
            whose = f"the model {self._model}" if self._model else self._option_of(unit)
            raise Refused(f"{unit.title} of {whose} {found[unit].defect}.{self._if_untouched}")
        return merged(entry._replace(unit=found[entry.unit].own_name) for entry in asked)

    def _remake_successors(self) -> None:
        for entry in self._asked if self._model else ():
            pruned.make_again(self._context, entry, self._if_untouched)

    @property
    def _if_untouched(self) -> str:
        record = self._store.state.record
        return "" if record and record.had_outage else " Nothing was stopped."

    def _settings(self) -> Settings:
        """Read the new workloads too. One that runs is stopped and recorded like the old, so a rollback is exact."""
        return self._context.settings.also_reading(entry.unit for entry in self._entries)

    def _survey(self, record: Record) -> Survey:
        new = [entry.unit for entry in self._entries]
        survey = Survey(self._context, self._settings(), record, new)
        record = survey.record
        self._check_can_ever_fit(survey.reading)
        warnings: list[str] = []
        if self._context.asked.in_place:
            plan = self._plan_in_place(survey)
        else:
            begun = CutoverPlan(self._id, self._entries, record.units, model=self._model)
            absent = {entry.unit for entry in self._asked}.difference(new)
            units = survey.reading.units if self._model else ()
            staying = [unit.key for unit in units if not unit.model or unit.key.entry in absent]
            plan, warnings = self._context.workloads.plan_cutover(begun, survey.serving, record.helpers, staying)
            self._check_replaces_a_model(plan, survey.reading)
        if record.succession is None:
            self._context.warnings += warnings
        upgrade = record.succession.upgrade if record.succession else self._plan_upgrade(plan, survey)
        survey.record = record._replace(succession=plan._replace(upgrade=upgrade))
        return survey

    def _check_can_ever_fit(self, reading: Reading) -> None:
        """Refuse more than the host has. On an empty host the memory guard takes any size for an overestimate."""
        size = sum(declared_size(entry.memory, reading) for entry in self._entries)
        if reading.memory and size > reading.memory.total:
            raise Refused(
                f"Nothing was stopped, since the new workloads declare {gib(size)} of memory, and the host has "
                f"{gib(reading.memory.total)} in all. Correct {self._option_of(self._entries[0].unit)}."
            )

    def _check_replaces_a_model(self, plan: CutoverPlan, reading: Reading) -> None:
        """Refuse to start a model of unknown size beside one that the inventory has forgotten to name."""
        on_gpu = [each for each in plan.units if each.gpu_use and not plan.is_new(each.unit)]
        is_unsized = plan.model and plan.serving and not any(entry.memory for entry in plan.serving)
        if is_unsized and on_gpu and not any(unit.model and unit.running for unit in reading.units):
            raise Refused(
                f"Nothing was stopped, since {on_gpu[0].unit.label} has no model, and so would run beside "
                f"{plan.model}. Give its entry a model, or declare the memory of {plan.model} if both fit."
            )

    def _plan_in_place(self, survey: Survey) -> CutoverPlan:
        """Plan to try again what ran. Where nothing did, the upgrade may be the remedy, so plan as a restart does."""
        record = survey.record
        if record.succession and record.phase != CLAIMED:
            return record.succession
        if not any(each.listed and each.unit.is_program for each in record.units):
            record = with_revived(self._context, record, survey.reading)
            down = [unit.key for unit in survey.reading.units if unit.expected]
            if down and not any(each.listed and each.unit.is_program for each in record.units):
                raise Refused(
                    f"Nothing was stopped, since {down[0].label} stays down, and the upgrade could not be tried."
                )
        return CutoverPlan(self._id, units=record.units)

    def _plan_upgrade(self, plan: CutoverPlan, survey: Survey) -> Upgrade | None:
        asked, settings = self._context.asked, self._context.settings
        if not (asked.in_place or asked.files):
            return None
        units = list({each.unit: each for each in (*survey.record.units, *plan.units)}.values())
        upgrade = self._context.workloads.plan_upgrade(units, asked.files, asked.in_place, bool(asked.plan.rollback))
        staying = tuple(each for each in survey.reading.gpu_processes or () if is_tolerated(each, settings))
        if problem := why_no_reload(upgrade, survey.reading._replace(gpu_processes=staying)):
            raise Refused(f"Nothing was stopped: {problem}. Stop that container first.")
        if self._machine.uid() == 0:
            read_files(self._machine, upgrade.files)
        return upgrade

    def _save_files(self, record: Record) -> None:
        if (upgrade := cutover_of(record).upgrade) and upgrade.files:
            save_files(self._machine, upgrade.files, self._restore_unit.saved_files)

    def _wake_engines(self, record: Record) -> None:
        """Start those that are down, unless what they would start of their own accord does not fit."""
        units = [*needing_engines(record), *(each.unit for each in with_their_containers(cutover_of(record).units))]
        if sleepers := self._context.workloads.sleepers(units):
            if lack := why_no_room(self._context, record, record.units, sleepers=sleepers):
                names = ", ".join(each.unit.label for each in sleepers)
                raise Refused(
                    f"The new workloads stay down: an engine that is down would start {names}, so {lack.text}."
                )
            wake_engines(self._context, units, sleepers)

    def _upgraded(self, record: Record) -> Record:
        """Make the changed files take effect, and add to the trial what they have made it need."""
        plan = cutover_of(record)
        if plan.upgrade is None:
            return record
        try:
            self._context.workloads.put_back_images(take_tags=False)  # A prune may have taken their tags.
            apply(self._context, plan.upgrade, back=False)
            units = self._context.workloads.with_new_needs(plan.upgrade, plan.units)
        except ReadError as error:
            raise Refused(f"The changed files could not take effect: {str(error).rstrip('.')}.") from None
        return self._store.note(record._replace(succession=plan._replace(units=tuple(units))))

    def _is_under_way(self, record: Record) -> bool:
        """Whether a new unit is up already, as when a head has started this member's worker."""
        units = [each.unit for each in cutover_of(record).units if each.unit.is_program]
        return any(map(is_up, self._context.workloads.states(units).values()))

    def _startup(self, record: Record) -> Startup:
        plan = cutover_of(record)
        keep_down = record.keep_down if plan.is_in_place else ()
        return Startup(self._context, plan.units, _HEADING, self._context.plan.unit_probes, keep_down, is_trial=True)

    def _check_files(self, record: Record) -> None:
        try:
            self._context.workloads.check_can_boot(cutover_of(record).new)
        except ReadError as error:
            self._fail(record, f"A reboot would not start the new workloads: {str(error).rstrip('.')}.")

    def _why_no_room(self, record: Record, reading: Reading) -> str | None:
        """Say why the new workloads do not fit. One that declares no size is taken to be as large as the old units."""
        plan = cutover_of(record)
        if plan.is_in_place:
            lack = why_no_room(self._context, record._replace(units=plan.units), plan.units)
            return lack and f"The new workloads stay down: {lack.text}."
        sizes = {entry.unit: declared_size(entry.memory, reading) for entry in plan.serving}
        own = {each.unit: each.footprint for each in record.units}
        # A project's size is counted once, with its last container.
        last = {unit.entry: unit for unit in plan.new}
        declared = {
            unit: Footprint(sizes[unit.entry] * (unit in last.values())) for unit in plan.new if sizes[unit.entry]
        }
        units = tuple(each._replace(footprint={**own, **declared}.get(each.unit, Footprint())) for each in plan.units)
        if lack := why_no_room(
            self._context, record._replace(units=units, outside_processes=(), committed=True), units
        ):
            return f"The new workloads stay down: {lack.text}."
        unsized = [unit for unit in plan.new if not unit.is_trigger and unit not in (*declared, *own)]
        if unsized and (lack := why_no_room(self._context, record._replace(committed=True), record.units)):
            return (
                f"The new workloads stay down: {lack.text}. They are taken to be as large as the old ones, "
                f"since {self._option_of(unsized[0])} declares no memory for {unsized[0].entry}."
            )
        return None

    def _attempts(self, plan: CutoverPlan, committed: bool) -> tuple[CutoverAttempt, ...]:
        attempt = CutoverAttempt(plan.id, self._start_order, plan.serving, committed, plan.model)
        return self._store.state.attempts_with(attempt)

    def _option_of(self, unit: UnitName) -> str:
        return "gpufleet_workloads" if self._model else f"cutover_{unit.listed_in}"
