"""One call on one member: which step it is, and whether the caller may take it."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

from .._core.coerce import stripped
from .._core.errors import Busy, OptionError, ReadError, Refused
from .._core.quantities import span
from .._gate import messages
from .._gate.events import REFUSED, WAITING, Event, wait_key
from .._os.machine import NEEDS_ROOT, Machine
from .._state.record import ITS_CALLER, OPERATOR, TRYING, VACATED, CutoverAttempt, Record, State
from . import slurm
from .context import VacateContext
from .cutover import Cutover
from .health import examine
from .options import COMING_BACK, CUTTING_OVER, parse_pair
from .preflight import ANYWHERE, NOWHERE
from .restore import Restore
from .restore_unit import RestoreUnit
from .result import Report, listed
from .startup import Blocked, NotYetReady
from .store import RecordStore
from .vacate import Vacate

_ONLY_LOOKING = ("read", "examined", "compared")
_READING = (*_ONLY_LOOKING, "cordoned", "checked")
_UP_TO_THE_CLAIM = ("cordoned", "checked", "claimed", "vacated")
_BEFORE_A_START = ("prepared", "fenced")


class _NotOurs(Exception):
    """There is no open record that this call may end."""


class StepDispatcher:
    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Callable[[], bytes]) -> None:
        self._machine, self._options, self._code = machine, options, code
        self._store = RecordStore(machine)
        self._store.who = stripped(options.get("holder")) or stripped(options.get("login")) or "root"
        self._context = VacateContext(self._store, options)
        self._state: str = options["state"]
        name = stripped(options.get("member"))
        self._pair, self._start_order = parse_pair(options, name)
        self._position = self._start_order.index(name) if name else 0
        token = self._context.request.token or (os.urandom(8).hex() if self._state == "vacated" else None)
        if token is None and self._state not in COMING_BACK:
            raise OptionError("token", f"is needed for the step {self._state}")
        if token is None and not options.get("any_token"):
            raise OptionError("token", "is needed; to end whichever vacate is open, pass any_token: true")
        if self._state in CUTTING_OVER and not self._context.asked.is_cutover:
            raise OptionError("cutover_units", f"is needed for the step {self._state}")
        self._by = ITS_CALLER if token else OPERATOR
        self._report = Report(self._context, self._state, token)

    def call(self, check_mode: bool) -> dict[str, Any]:
        """Never raises for the host's sake: `done` tells, and `msg` says why not."""
        try:
            self._check_pair()
            self._take_up_own_hold(self._store.load().record)
            with contextlib.suppress(_NotOurs):
                self._context.recall(self._ours(self._store.state))
            self._report.begin()
            if self._state in _UP_TO_THE_CLAIM:
                self._keep_slurm_out(check_mode)
            if self._state in _READING:
                return self._look(check_mode)
            if check_mode:
                return self._preview()
            return self._report.end(self._come_back() if self._state in COMING_BACK else self._go_on())
        except NotYetReady as error:
            return self._report.end(str(error), done=False, pending=True)
        except Busy as error:
            return self._busy(error, check_mode)
        except Blocked as error:
            return self._report.end(str(error), done=False, pending=self._has_time(self._context.asked.settle_timeout))
        except Refused as error:
            return self._refuse(str(error), check_mode, logs=self._report.logs())
        except ReadError as error:
            return self._refuse(messages.not_read(error.cause), check_mode)
        except OSError as error:
            return self._refuse(f"The host could not be changed: {error}.", check_mode)

    def _refuse(self, msg: str, check_mode: bool, logs: str = "") -> dict[str, Any]:
        """A problem on the record has its entry already. A workload's `logs` can hold secrets, and get none."""
        record = self._store.state.record
        if not (check_mode or self._state in _ONLY_LOOKING or (record and record.problem == msg)):
            self._log(REFUSED, msg)
        if self._state in _UP_TO_THE_CLAIM and not check_mode:
            slurm.without_claim(self._context, self._report.token)
        return self._report.end(msg + logs, done=False)

    def _log(self, event: str, msg: str) -> None:
        asked, subject = self._context.asked, self._context.request.subject
        what = "Restore" if self._state in COMING_BACK else "Cutover" if asked.is_cutover else "Vacate"
        details = {"step": self._state}
        entry = Event(event, f"{what}: {msg}", self._store.who, subject, asked.reason, details, event == REFUSED)
        self._machine.log(entry.entry())

    def _keep_slurm_out(self, check_mode: bool) -> None:
        """A member of a pair is not asked again while its peers are waited for, and must stay drained meanwhile."""
        record, token = self._store.state.record, self._report.token or ""
        if self._context.settings.slurm_node is None or (record and record.token == token):
            return
        self._vacate().check_owner()
        if not check_mode:
            self._machine.check_root()
        asked = self._context.asked
        left = (asked.settle_timeout if asked.wait is None else asked.wait) - (self._options.get("waited") or 0)
        busy = slurm.close_node(self._context, token, max(0, left) if self._pair[1:] else 0, check_mode)
        if busy and self._state != "cordoned":
            raise busy

    def _look(self, check_mode: bool) -> dict[str, Any]:
        """The steps that leave the record alone. `checked` asks all that a claim does."""
        if self._state == "read":
            return self._report.end("Read.")
        if self._state == "cordoned":
            return self._report.end("Slurm starts no more jobs here.")
        if self._state == "examined":
            health = examine(self._context)
            return {**self._report.end(health.msg), "health": health.word}
        if self._state == "compared":
            current, asked = self._cutover().is_current(), self._context.asked
            new = listed(each.unit for each in asked.successors)
            msg = f"Already serves {new}." if current else f"To cut over to {new}."
            msg = "To upgrade in place." if asked.in_place else msg
            return self._report.end(msg, current=current, deferred=self._cutover().may_defer)
        if not check_mode:
            self._machine.check_root()
        record, stop_scope = self._vacate().preview(self._peers_stop_scope())
        return {**self._report.end(f"Can stop {listed(each.unit for each in record.units)}."), "stop_scope": stop_scope}

    def _take_up_own_hold(self, record: Record | None) -> None:
        """A second hold extends the first. If it fails, its way back must not end the first."""
        is_again = record and record.is_hold and self._context.asked.hold and self._state not in COMING_BACK
        if record and is_again and record.holder == stripped(self._options.get("holder")):
            self._report.token = record.token

    def _peers_stop_scope(self) -> int | None:
        """None where a role has checked the whole pair before this step."""
        if self._state == "checked":
            return self._options.get("peers_stop_scope") or NOWHERE
        if self._state not in ("claimed", "vacated") or (self._pair[1:] and self._options.get("members")):
            return None
        return ANYWHERE if self._pair[1:] else NOWHERE

    def _busy(self, error: Busy, check_mode: bool) -> dict[str, Any]:
        """A member waits only while its pair holds no claim, and so not behind the first to be claimed."""
        asked, name = self._context.asked, stripped(self._options.get("member"))
        limit = asked.wait if asked.wait is not None else asked.settle_timeout if error.waits_unasked else 0
        is_first = self._state == "claimed" and self._pair[:1] in ((), (name,))
        if not check_mode and (is_first or self._state in ("checked", "vacated")) and self._has_time(limit):
            if wait_key(str(error)) != self._options.get("last_wait"):
                self._log(WAITING, str(error))
            return self._report.end(f"{span(limit - self._options['waited'])} left: {error}", done=False, pending=True)
        return self._refuse(f"{error} Nothing was stopped." if error.waits_unasked else str(error), check_mode)

    def _has_time(self, limit: float) -> bool:
        """The caller does the waiting, so that one that is interrupted changes nothing afterwards."""
        waited: float | None = self._options.get("waited")
        return waited is not None and waited < limit

    def _check_pair(self) -> None:
        members = self._options.get("members")
        if members is None and len(self._pair) > 1 and not self._options.get("alone"):
            raise Refused(
                f"This host is one of the pair {listed(self._pair)}, which must not be handled by halves. "
                "Use the vacate role or the restore playbook, or pass alone: true."
            )
        if members is not None and self._state in ("checked", "claimed") and tuple(members) != self._pair:
            raise Refused(
                f"Its gpufleet_pair is {listed(self._pair)}, but the vacate is of {listed(members)}. "
                "Give every member the same list."
            )

    def _cutover(self) -> Cutover:
        return Cutover(self._context, self._report.token or "", self._start_order, self._position)

    def _vacate(self) -> Vacate:
        if self._context.asked.is_cutover:
            return self._cutover()
        return Vacate(self._context, self._report.token or "", self._start_order, self._position)

    def _go_on(self) -> str:
        self._machine.check_root()
        steps: dict[str, Callable[[], None]] = {
            "vacated": self._vacate_alone,
            "claimed": lambda: self._vacate().claim(self._code, self._peers_stop_scope()),
            "draining": self._vacate().begin_drain,
            "drained": lambda: self._vacate().drain(self._context.asked.patience),
            "stopped": self._vacate().stop,
            "working": self._vacate().begin_work,
            "cleared": self._cutover().clear,
            "tried": self._cutover().try_out,
            "proven": self._cutover().prove,
            "committed": lambda: self._cutover().commit(ITS_CALLER),
        }
        record = self._store.state.record
        steps[self._state]()
        if self._state == "vacated" and record and record.phase == VACATED and (now := self._store.state.record):
            return f"Already vacated, and now until {now.deadline_at}. What runs there meanwhile was not judged."
        return self._report.progress()

    def _vacate_alone(self) -> None:
        """With no role around it, the module itself puts back what a failure leaves."""
        vacate = self._vacate()
        vacate.claim(self._code, self._peers_stop_scope())
        try:
            vacate.stop()
            if self._context.asked.start_units or self._context.asked.cleanup:
                vacate.begin_work()
        except (Refused, ReadError) as error:
            try:
                ending = self._come_back()
            except Refused as second:
                ending = str(second)
            raise Refused(f"{error} {ending}") from None

    def _come_back(self) -> str:
        if self._state == "restored":
            slurm.without_claim(self._context, self._report.token)
        if self._state == "abandoned":
            self._vacate().check_owner()
        elif self._behind():
            self._machine.check_root()
            self._roll_forward()
        with contextlib.suppress(_NotOurs):
            self._ours(self._store.state)
            self._machine.check_root()
            revision = self._store.state.revision
            with self._store.step(self._ours) as state:
                record, insists = self._ours(state), self._state == "abandoned" or self._context.asked.force
                # A unit has just failed in the step that this call waited for, and that outcome is this call's too.
                if state.revision != revision and record.restored_by and record.culprits and not insists:
                    raise Refused(record.problem)
                if self._options.get("together"):
                    Restore(self._context, record, self._by).prepare()
                    record, self._report.has_room = self._ours(self._store.state), True
                restore = Restore(self._context, record, self._by)
                steps = {
                    "prepared": restore.prepare,
                    "fenced": restore.fence,
                    "started": restore.start,
                    "abandoned": restore.abandon,
                }
                steps.get(self._state, restore.finish)()
                if self._store.state.record is None and not self._store.disk_trouble:
                    RestoreUnit(self._machine, record.token).disarm()
        # A member that has restored itself holds no peer back. The last step says that it did.
        self._report.has_room = True
        return self._report.ending(own=self._by == ITS_CALLER and self._state not in _BEFORE_A_START)

    def _behind(self) -> CutoverAttempt | None:
        """The cutover that a peer has committed and this member has not. Any other open record comes first."""
        state, ids = self._store.state, self._options.get("roll_forward") or ()
        attempt = next((each for each in state.cutovers if not each.committed and each.id in ids), None)
        succession = state.record and state.record.succession
        return attempt if attempt and (not state.record or (succession and succession.id == attempt.id)) else None

    def _roll_forward(self) -> None:
        with self._store.step() as state:
            attempt, record = self._behind(), state.record
            if attempt and record and record.phase == TRYING:
                Cutover(self._context, record.token, attempt.start_order, self._position, attempt).commit(
                    self._by, regardless=True
                )
            elif attempt and self._state == "started":
                if record:
                    Restore(self._context, record, self._by).supersede()
                if attempt.serving:
                    self._take_up(attempt)
            elif attempt and not attempt.serving and self._state not in _BEFORE_A_START:
                raise Refused(
                    "The pair is split: a peer has committed the upgrade in place, and this member has rolled it back. "
                    "Run the cutover again."
                )
            elif attempt and self._state not in _BEFORE_A_START:
                raise Refused(
                    f"The pair is still split: {listed(each.unit for each in attempt.serving)} could not take over "
                    "here. Mend that and restore again, or cut the pair back."
                )

    def _take_up(self, attempt: CutoverAttempt) -> None:
        """After a rollback the new units may no longer start, so they are tried again before the old are given up."""
        # The pair has decided already, so there is no owner to ask.
        self._context.request = self._context.request._replace(subject=self._context.settings.owned_by)
        tokens = (f"{attempt.id}-{number}" for number in itertools.count(2))
        self._report.token = next(token for token in tokens if token not in self._store.state.closed)
        cutover = Cutover(self._context, self._report.token, attempt.start_order, self._position, attempt)
        cutover.claim(self._code, None)
        try:
            cutover.stop()
            cutover.try_out()
            cutover.commit(self._by)
        except (Refused, ReadError):
            with contextlib.suppress(Refused):
                Restore(self._context, self._ours(self._store.state), self._by).supersede()
            raise

    def _ours(self, state: State) -> Record:
        """The open record, if this call may end it. A call with no token takes on the one that it finds."""
        record, token = state.record, self._report.token
        if record is None or token not in (None, record.token):
            raise _NotOurs
        holder = stripped(self._options.get("holder"))
        login = stripped(self._options.get("login")) if record.format == 1 else None  # 0.1.0 knew no other holder.
        theirs = token is None and holder and record.holder not in (None, holder, login) and not record.restored_by
        if theirs and record.seconds_left(self._machine.moment()):
            kind = "hold" if record.is_hold else "vacate"
            raise Refused(
                f"This {kind} is {record.holder}'s and is open until {record.deadline_at}. "
                "To end it under whatever they are running, pass steal=true, or --steal to the gpufleet command."
            )
        self._report.token = record.token
        return record

    def _preview(self) -> dict[str, Any]:
        if self._machine.uid() != 0:
            self._context.warnings.append(NEEDS_ROOT)
        if self._state not in COMING_BACK:
            return self._report.would(self._vacate().preview(self._peers_stop_scope())[0])
        attempt = self._behind()
        if attempt:
            return self._report.end(
                f"Would roll forward to {listed(each.unit for each in attempt.serving)}.", changed=True
            )
        try:
            return self._report.would(self._ours(self._store.state))
        except _NotOurs:
            return self._report.end(self._report.ending(own=self._by == ITS_CALLER))
