"""A caller's steps on the way back: which record it may end, and what its pair asks of it besides the restore."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from .._core.coerce import stripped
from .._core.errors import ReadError, Refused
from .._core.spelling import either
from .._state.record import ITS_CALLER, OPERATOR, TRYING, CutoverAttempt, Record, State
from .._workloads.units import is_up
from .context import VacateContext
from .cutover import Cutover
from .errors import OnRecord
from .owner import ABANDONING, CALLERS_RESTORE
from .preflight import NOWHERE
from .restore import Restore
from .restore_unit import RestoreUnit
from .result import Report, listed
from .startup import left_to_a_peer
from .vacate import Place, Vacate


class _NotOurs(Exception):
    """There is no open record that this call may end."""


class ComingBack:
    """The way back from a vacate. Each step returns the sentence that says what came of it."""

    def __init__(self, context: VacateContext, report: Report, place: Place, code: Callable[[], bytes]) -> None:
        self._context, self._store, self._machine = context, context.store, context.machine
        self._report, self._place, self._code = report, place, code
        self._by = ITS_CALLER if report.token else OPERATOR

    def own_record(self) -> Record | None:
        """The open record, if this call may end it."""
        with contextlib.suppress(_NotOurs):
            return self._ours(self._store.state)
        return None

    def position(self) -> dict[str, bool]:
        """Tell how far this member has come by itself, so that the role can see a pair that has started by halves."""
        state, record = self._store.state, self.own_record()
        if record is None:
            last = None if state.record else next(iter(state.outcomes), None)
            return {"awaits_peer": False, "has_started": bool(last and last.units and last.result != "abandoned")}
        states = self._context.workloads.states([each.unit for each in record.units if each.unit.is_program])
        awaits_peer = bool(left_to_a_peer(self._context, record))
        has_started = record.starting and not awaits_peer and any(map(is_up, states.values()))
        return {"awaits_peer": awaits_peer, "has_started": has_started}

    def restore(self, action: Callable[[Restore], None], may_take_up: bool = False) -> str:
        """Take one step of the restore. With `may_take_up`, a cutover that was rolled back here is tried anew."""
        self._store.rank = CALLERS_RESTORE
        if self._behind():
            self._machine.check_root()
            self._roll_forward(may_take_up)
        return self._take(action, insists=self._context.asked.force)

    def abandon(self) -> str:
        self._store.rank = ABANDONING
        Vacate(self._context, self._report.token or "", self._place).check_owner()
        return self._take(Restore.abandon, insists=True)

    def stop_again(self) -> str:
        """Take this member down again. One that has closed its record needs a new one, so that it comes back."""
        self._store.rank = CALLERS_RESTORE
        if self._store.state.record is None and self.position()["has_started"]:
            self._machine.check_root()
            with self._store.step():
                vacate = Vacate(self._context, self._token_after(self._store.state.outcomes[0].token), self._place)
                vacate.claim(self._code, NOWHERE)
                vacate.stop()
        return self._take(Restore.stop_again, insists=True)

    def preview(self) -> dict[str, Any]:
        if attempt := self._behind():
            msg = f"Would roll forward to {listed(each.unit for each in attempt.serving)}."
            return self._report.end(msg, changed=True)
        record = self.own_record()
        return self._report.would(record) if record else self._report.end(self._report.ending(self._by == ITS_CALLER))

    def _take(self, action: Callable[[Restore], None], insists: bool) -> str:
        with contextlib.suppress(_NotOurs):
            self._ours(self._store.state)
            self._machine.check_root()
            revision = self._store.state.revision
            with self._store.step(self._ours) as state:
                record = self._ours(state)
                # A unit has just failed in the step that this call waited for, and that outcome is this call's too.
                if state.revision != revision and record.restored_by and record.culprits and not insists:
                    raise OnRecord(record.problem)
                if self._context.options.get("together"):
                    Restore(self._context, self._by).prepare()
                    self._report.has_room = True
                action(Restore(self._context, self._by))
                if self._store.state.record is None and not self._store.disk_trouble:
                    self._report.closed_at = self._machine.moment()
                    self._context.warnings += RestoreUnit(self._machine, record.token).disarm()
        # A member that has restored itself keeps no peer down. The last step says that it did.
        self._report.has_room = True
        return self._report.ending(own=self._by == ITS_CALLER and not self._report.step.before_a_start)

    def _behind(self) -> CutoverAttempt | None:
        """The cutover that a peer has committed and this member has not. Any other open record comes first."""
        state, ids = self._store.state, self._context.options.get("roll_forward") or ()
        attempt = next((each for each in state.cutovers if not each.committed and each.id in ids), None)
        succession = state.record and state.record.succession
        return attempt if attempt and (not state.record or (succession and succession.id == attempt.id)) else None

    def _roll_forward(self, may_take_up: bool) -> None:
        with self._store.step() as state:
            attempt, record = self._behind(), state.record
            if attempt and record and record.phase == TRYING:
                self._cutover(record.token, attempt).commit(self._by, regardless=True)
            elif attempt and may_take_up:
                if record:
                    Restore(self._context, self._by).supersede()
                if attempt.serving or attempt.model:
                    self._take_up(attempt)
            elif attempt and not self._report.step.before_a_start:
                raise Refused(_still_split(attempt))

    def _take_up(self, attempt: CutoverAttempt) -> None:
        """Try the new workloads again before the old are given up, since after a rollback they may no longer start."""
        cutover = self._cutover(self._token_after(attempt.id), attempt)
        cutover.claim(self._code, None)
        try:
            cutover.stop()
            cutover.try_out()
            cutover.commit(self._by)
        except (Refused, ReadError):
            with contextlib.suppress(Refused):
                Restore(self._context, self._by).supersede()
            raise

    def _cutover(self, token: str, attempt: CutoverAttempt) -> Cutover:
        return Cutover(self._context, token, self._place._replace(start_order=attempt.start_order), attempt)

    def _token_after(self, token: str) -> str:
        """Go on under a new token. The pair has decided already, so there is no owner to ask."""
        self._context.request = self._context.request._replace(subject=self._context.settings.owned_by)
        tokens = (f"{token}-{number}" for number in itertools.count(2))
        self._report.token = next(each for each in tokens if each not in self._store.state.closed)
        return self._report.token

    def _ours(self, state: State) -> Record:
        """Return the open record if this call may end it, and raise otherwise.

        A call with no token takes on the record that it finds, unless that is another holder's.
        """
        record, token, options = state.record, self._report.token, self._context.options
        if record is None or token not in (None, record.token):
            raise _NotOurs
        holder = stripped(options.get("holder"))
        login = stripped(options.get("login")) if record.format == 1 else None  # 0.1.0 knew no other holder.
        theirs = token is None and holder and record.holder not in (None, holder, login) and not record.restored_by
        if theirs and record.seconds_left(self._machine.moment()):
            steal = either("steal=true, or --steal to the gpufleet command", "--steal")
            raise Refused(
                f"This {'hold' if record.is_hold else 'vacate'} is {record.holder}'s and is open until "
                f"{record.deadline_at}. To end it under whatever they are running, pass {steal}."
            )
        self._report.token = record.token
        return record


def _still_split(attempt: CutoverAttempt) -> str:
    if not (attempt.serving or attempt.model):
        return (
            "The pair is split: a peer has committed the upgrade in place, and this member has rolled it back. "
            "Run the cutover again."
        )
    return (
        f"The pair is still split: {listed(each.unit for each in attempt.serving)} could not take over here. "
        "Mend that and restore again, or cut the pair back."
    )
