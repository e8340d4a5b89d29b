"""The way down: claim a host, stop its units, and start what the body needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from .._core.coerce import stripped
from .._core.errors import ReadError, Refused
from .._gate import messages
from .._gate.admission import judge_ownership
from .._leases.store import LedgerStore
from .._options.request import parse_name
from .._options.settings import Settings
from .._os.interpreter import trusted_python
from .._state import undo_steps
from .._state.ledger_file import read_ledger
from .._state.record import CLAIMED, STOPPING, VACATED, Fence, Reboot, Record, State
from .._workloads.plans import with_their_containers
from .._workloads.units import UnitName, definition_of, is_up
from . import slurm
from .bystanders import with_bystanders
from .context import VacateContext
from .drain.steps import AFTER_THE_DRAIN, Drainer
from .errors import Busy, OnRecord
from .fence.steps import raise_fence
from .restore_plan import CLEANUP, ROLLBACK
from .restore_unit import RestoreUnit
from .revival import check_spares_stay_down, with_revived
from .settle import await_vacancy, measure_vacant
from .survey import Survey, check_leases, plan_helpers

_TO_COME_BACK = 300.0  # For a caller that has claimed a member with no drain, and has yet to stop it.


class Place(NamedTuple):
    """A member's place in its pair."""

    start_order: tuple[str, ...] = ()
    position: int = 0


class Vacate:
    """One member's vacate.

    Each method can be called again, by anyone with the token. One that cannot do its work raises Refused.
    """

    def __init__(self, context: VacateContext, token: str, place: Place) -> None:
        self._context, self._store, self._machine = context, context.store, context.machine
        self._token = token
        self._start_order = place.start_order
        self._delay = context.asked.delay_of(place.position, bool(self._start_order[1:]))
        self._restore_unit = RestoreUnit(context.machine, token)
        self._other_containers: Sequence[UnitName] = ()  # As of the last check.

    @property
    def drain_time(self) -> float:
        drain = self._context.asked.drain
        return drain.timeout + AFTER_THE_DRAIN if drain else 0

    def stop_time(self, record: Record) -> float:
        """The longest that the stop may take, with its waits for vacancy and for the memory."""
        plan, units = self._context.plan, [unit for each in record.units for unit in each.in_stop_order]
        return self._context.workloads.time_to_stop(units, plan.stop_timeout) + 2 * plan.settle_timeout

    def preview(self, peers_stop_scope: int | None) -> tuple[Record, int]:
        """Give the record that a claim would write, and how far its stop may reach."""
        self.check_owner()
        self._check_state(self._store.load())
        return self._checked(self._store.state.record, peers_stop_scope)

    def claim(self, code: Callable[[], bytes], peers_stop_scope: int | None) -> None:
        """Check, arm the restore and write the record, in that order, so that no record is ever unguarded.

        Without `peers_stop_scope` it does not ask again whether the host would come vacant.
        """
        self.check_owner()
        with self._store.step(self._check_state) as state:
            self._remake_successors()
            record = self._checked(state.record and self._own(CLAIMED, STOPPING, VACATED), peers_stop_scope)[0]
            if state.record:
                self._restore_unit.start()  # In case somebody has stopped it.
                self._store.save_durably(self._context.store_plan(self._with_copies(record), ROLLBACK))
                return
            self._store.flush()
            users = sorted({stopped.unit.user for stopped in record.units if stopped.unit.user})
            python = trusted_python(self._machine, self._context.warnings)
            self._restore_unit.arm(python, code(), users)
            try:
                record = self._context.store_plan(record, ROLLBACK)
                self._save_files(record)
                record = self._with_copies(record)
                # Under the ledger's lock, so that a lease is granted either before this check or not at all.
                with LedgerStore(self._machine).locked():
                    check_leases(read_ledger(self._machine), self._token)
                    self._store.save_durably(record)
            except (ReadError, Refused):
                self._restore_unit.disarm()
                raise
            slurm.after_claim(self._context, self._token)

    def begin_drain(self) -> None:
        with self._store.step(self._check_state):
            record = self._own(CLAIMED, STOPPING, VACATED)
            if drainer := self._drainer(record):
                drainer.begin(record)

    def drain(self, patience: float | None) -> None:
        """Take the member out of service, and wait until it is idle."""
        self.begin_drain()
        record = self._own(CLAIMED, STOPPING, VACATED)
        drainer, progress = self._drainer(record), record.drain
        if drainer and progress and not progress.is_over:
            with self._store.step(self._check_state):
                with self._store.waiting():
                    drainer.await_idle(progress, patience)
                record = self._own(CLAIMED, STOPPING, VACATED)
                if record.drain == progress:  # Or the host has put it back in service meanwhile.
                    self._store.save_durably(record._replace(drain=progress._replace(is_over=True)))

    def stop(self) -> None:
        with self._store.step(self._check_state):
            self.drain(patience=None)
            self._remake_successors()  # A prune may have come since the claim.
            survey = self._survey(self._own(CLAIMED, STOPPING, VACATED))
            record = self._extended(self._with_revived(survey))
            self._keep_copies(record)  # Of what has started since the claim.
            states = self._context.workloads.states([stopped.unit for stopped in record.units])
            record = self._context.store_plan(_with_fenced_units(record, survey.serving), ROLLBACK)
            if record.saved_policies:
                record = record.owing(undo_steps.PUT_BACK_POLICIES)
            if record.phase == VACATED and not any(map(is_up, states.values())):
                self._store.save_durably(record)
                self._keep_down(record)
                return
            handlers = self._context.workloads.started_by_stop(each.unit for each in record.units if not each.revived)
            record = record.with_fence(sweeps=False).moved(STOPPING, had_outage=True)
            if record.stopped_uptime is None:
                record = record._replace(stopped_uptime=self._machine.uptime(), stopped_clock=self._machine.clock())
            self._store.save_durably(record)
            try:
                self._keep_down(record)
                self._stop_units(record)
                record = self._store.note(record.with_fence(sweeps=True))
                if self._context.asked.revive:
                    record = self._store.note(with_bystanders(self._context, self._settings(), record))
                    self._context.follow(record, going_back=False)
                reading = await_vacancy(self._context, self._settings(), handlers)
            except Refused as error:
                self._fail(record, str(error))
            if record.levels and record.levels.vacant is None:
                vacant = measure_vacant(self._context, self._settings(), record, reading)
                record = record._replace(levels=record.levels._replace(vacant=vacant))
            if record.succession:
                record = record.owing(*undo_steps.to_roll_back(record.succession.is_in_place))
            self._store.save_durably(record.moved(VACATED))

    def begin_work(self) -> None:
        """Put the body's helpers and cleanup on record, and then start the helpers."""
        with self._store.step(self._check_state):
            record = self._own(VACATED)
            idle, pulled_in = plan_helpers(self._context, self._settings(), record)
            helpers = tuple(dict.fromkeys((*record.helpers, *idle, *pulled_in)))
            record = self._context.store_plan(record._replace(helpers=helpers), CLEANUP)
            self._store.save_durably(record.owing(*undo_steps.OF_THE_BODY))
            for unit in idle:
                try:
                    with self._store.waiting():  # A restore that takes over stops the helpers, which ends this start.
                        self._context.workloads.of(unit).start_and_wait(unit, self._context.plan.start_timeout)
                except ReadError as error:
                    raise Refused(f"Unit {unit} of start_units did not start: {error}") from None

    def check_owner(self) -> None:
        ownership = judge_ownership(self._context.settings, self._context.request)
        if not ownership.admitted:
            raise Refused(ownership.msg)

    def _check_state(self, state: State) -> None:
        record = state.record
        if self._token in state.closed:
            raise Refused(f"The vacate with the token {self._token} has closed, and a closed token never reopens.")
        if record and record.token != self._token:
            raise Busy(messages.held_by(record), f"vacate {record.token}")
        if record and record.restored_by:
            raise Refused(messages.held_by(record))
        if record and record.boot != self._machine.boot_id() and not record.seconds_left(self._machine.moment()):
            raise Refused("The host has rebooted since it was claimed, and is restoring itself.")

    def _own(self, *phases: str) -> Record:
        record = self._store.state.record
        if record is None or record.phase not in phases:
            raise Refused(f"This step needs a host that is {phases[0]}.")
        if record.problem:
            raise OnRecord(record.problem)
        return record.in_this_boot(self._machine.moment())

    def _fail(self, record: Record, problem: str, culprits: tuple[UnitName, ...] = ()) -> NoReturn:
        """Put a failure on the record. A repeated call gets the same answer, and the way on is to restore."""
        self._store.note(record._replace(problem=problem, culprits=culprits, failure=problem))
        raise OnRecord(problem)

    def _checked(self, record: Record | None, peers_stop_scope: int | None) -> tuple[Record, int]:
        survey = self._survey(record or self._new_record())
        self._other_containers = survey.other_containers
        plan_helpers(self._context, self._settings(), survey.record)
        stop_scope = 0 if record or peers_stop_scope is None else survey.check(peers_stop_scope)
        check_spares_stay_down(self._context, survey.record if record else self._with_revived(survey), survey.reading)
        if record is None and (drainer := self._drainer(survey.record)):
            drainer.check(survey.record)
        return self._extended(self._as_asked(survey.record)), stop_scope

    def _drainer(self, record: Record) -> Drainer | None:
        drain = self._context.asked.drain
        return Drainer(self._context, drain) if drain and record.format > 1 and record.phase == CLAIMED else None

    def _with_revived(self, survey: Survey) -> Record:
        """Add what a restart is to start. That joins the record at the stop, so a withdrawn claim starts nothing."""
        if self._context.asked.revive and survey.record.phase == CLAIMED:
            return with_revived(self._context, survey.record, survey.reading)
        return survey.record

    def _with_copies(self, record: Record) -> Record:
        """Make the copies at the claim, while the whole pair serves. That time does not count against the caller."""
        began = self._machine.uptime()
        self._keep_copies(record)
        self._context.workloads.keep_models(self._context.settings.units, bool(self._context.asked.switch_to))
        return record._replace(stop_by=record.stop_by and record.stop_by + self._machine.uptime() - began)

    def _keep_copies(self, record: Record) -> None:
        workloads, definitions = self._context.workloads, self._context.settings.definitions
        if record.planned is None:
            return
        units = [each for each in record.units if definition_of(each.unit, definitions).keep_copy is not False]
        launchers = workloads.launchers(each for each in units if not each.revived)
        for unit, launcher in {**dict.fromkeys(self._other_containers, ""), **launchers}.items():
            workloads.of(unit).keep_copy(unit, launcher, for_upgrade=self._context.asked.in_place)
        for unit in record.succession.new if record.succession else ():
            if definition_of(unit, definitions).keep_copy is not False:
                workloads.of(unit).keep_copy_of_stopped(unit)
        if record.phase == CLAIMED:
            workloads.keep_rest_of_projects()

    def _remake_successors(self) -> None:
        """Do nothing. A switch overrides this to make again what a prune has taken of its model."""

    def _save_files(self, record: Record) -> None:
        """Do nothing. A cutover overrides this to save its files."""

    def _survey(self, record: Record) -> Survey:
        """Survey the host. A cutover adds its part of the plan here."""
        return Survey(self._context, self._settings(), record)

    def _settings(self) -> Settings:
        return self._context.settings

    def _as_asked(self, record: Record) -> Record:
        """Give the record what this claim asks for. It loses nothing that an earlier one did."""
        asked, stop_by = self._context.asked, self._machine.uptime() + (self.drain_time or _TO_COME_BACK)
        record = record._replace(reason=asked.reason or record.reason, is_open=record.is_hold and asked.is_open)
        if record.planned is None:
            return record
        return record._replace(
            fence=record.fence or (Fence(lead=self._delay) if asked.fence else None),
            reboot=record.reboot or (Reboot(0, 0) if asked.reboot else None),
            stop_by=stop_by + asked.peers_take,
        )

    def _extended(self, record: Record) -> Record:
        now = self._machine.moment()
        seconds = max(self._context.asked.deadline + self._delay, record.seconds_left(now))
        if seconds == record.seconds_left(now) and record.reboot != Reboot(0, 0):
            return record
        return record._replace(
            due=now.uptime + seconds,
            deadline_at=self._machine.timestamp(seconds - (record.fence.lead if record.fence else 0)),
            reboot=record.reboot and Reboot(now.clock + seconds, seconds),
        )

    def _new_record(self) -> Record:
        asked, boot, now = self._context.asked, self._machine.boot_id(), self._machine.timestamp()
        return Record(
            token=self._token,
            subject=self._context.request.subject,
            holder=stripped(parse_name("holder", self._context.options.get("holder"))),
            start_order=self._start_order,
            opened_at=now,
            opened_boot=boot,
            boot=boot,
            due=0,
            deadline_at=now,
            opened_uptime=self._machine.uptime(),
            is_hold=asked.hold,
            planned=(),
        )

    def _keep_down(self, record: Record) -> None:
        raise_fence(self._context, record)
        try:
            for saved in record.saved_policies:
                self._context.workloads.of(saved.unit).disable_restarts(saved)
        except ReadError as error:
            raise Refused(f"The stop failed: {str(error).rstrip('.')}.") from None

    def _stop_units(self, record: Record) -> None:
        try:
            for first in (True, False):
                going = [each for each in reversed(record.units) if each.stop_first == first and not each.pulled]
                units = [unit for each in going for unit in each.in_stop_order]
                self._context.workloads.stop(units, self._context.plan.stop_timeout)
        except ReadError as error:
            raise Refused(f"The stop failed: {str(error).rstrip('.')}.") from None


def _with_fenced_units(record: Record, listed: Sequence[UnitName]) -> Record:
    """Fence what is stopped or listed. One that came up only for another's sake may be needed by the body."""
    if record.fence is None:
        return record
    going = with_their_containers(each for each in record.units if not each.pulled)
    stopped = [unit for each in going for unit in (each.unit, *each.ends)]
    fence = record.fence._replace(units=tuple(dict.fromkeys((*record.fence.units, *stopped, *listed))))
    # The pinned code of an older release cannot stand in a second barrier, but it stops whatever is fenced.
    if 0 < len(record.fence.units) < len(fence.units) and record.planned is not None:
        fence = fence._replace(grown_at=(*fence.grown_at, len(record.fence.units)))
    return record._replace(fence=fence._replace(sweeps=fence.sweeps or record.phase == VACATED))
