"""One call on one member: whether the caller may take the step, which code takes it, and what its failure means."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from .._core.coerce import stripped
from .._core.errors import OptionError, ReadError, Refused
from .._core.quantities import span
from .._gate import messages
from .._gate.events import REFUSED, WAITING, Event
from .._os.machine import Machine, needs_root
from .._state.record import ITS_CALLER, VACATED
from . import slurm, steps
from .coming_back import ComingBack
from .context import VacateContext
from .cutover import Cutover
from .errors import RETRY_SOON, Blocked, Busy, OnRecord, Overtaken, Pending
from .health import examine
from .memory.footprint import most_room
from .options import parse_pair
from .preflight import ANYWHERE, NOWHERE
from .restore import Restore
from .result import Report, listed
from .store import RecordStore
from .vacate import Place, Vacate
from .watchdog import Watchdog

Result = dict[str, Any]


class StepDispatcher:
    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Callable[[], bytes]) -> None:
        self._machine, self._options, self._code = machine, options, code
        self._store = RecordStore(machine)
        self._store.who = stripped(options.get("holder")) or stripped(options.get("login")) or "root"
        self._context = VacateContext(self._store, options)
        self._name: str = options["state"]
        if self._name not in steps.STEPS:
            raise OptionError("state", f"{self._name!r} is not a step of a vacate")
        self._step, self._member = steps.STEPS[self._name], stripped(options.get("member"))
        self._pair, start_order = parse_pair(options, self._member)
        self._place = Place(start_order, start_order.index(self._member) if self._member else 0)
        token = self._context.request.token or (os.urandom(8).hex() if self._name == steps.VACATE else None)
        if token is None and not self._step.is_back:
            raise OptionError("token", f"is needed for the step {self._name}")
        if token is None and not options.get("any_token"):
            raise OptionError("token", "is needed; to end whichever vacate is open, pass any_token: true")
        if self._step.needs_cutover and not self._context.asked.is_cutover:
            raise OptionError("cutover_units", f"is needed for the step {self._name}")
        self._report = Report(self._context, self._step, token)
        self._back = ComingBack(self._context, self._report, self._place, code)
        self._check_mode = False

    def call(self, check_mode: bool) -> Result:
        """Take the step. It never raises for the host's sake: `done` tells, and `msg` says why not."""
        self._check_mode = check_mode
        try:
            return self._attempt()
        except Pending as error:
            return self._report.end(str(error), done=False, pending=True)
        except Busy as error:
            return self._busy(error)
        except Blocked as error:
            may_pass = error.retry_in == RETRY_SOON and self._has_time(self._context.asked.plan.settle_timeout)
            return self._report.end(str(error), done=False, pending=may_pass)
        except Refused as error:
            return self._refuse(str(error), is_logged=isinstance(error, OnRecord), logs=self._report.logs())
        except ReadError as error:
            return self._refuse(messages.not_read(error.cause))
        except OSError as error:
            return self._refuse(f"The host could not be changed: {error}.")

    def _attempt(self) -> Result:
        self._check_pair()
        while True:
            with contextlib.suppress(Overtaken):  # The step begins anew, and finds what the other process has done.
                self._take_up_own_hold()
                if record := self._back.own_record():
                    self._context.follow(record, self._step.is_back)
                self._report.begin()
                if self._step.up_to_the_claim and not record:
                    self._keep_slurm_out()
                if self._check_mode and self._step.would:
                    return self._preview()
                if self._step.would and not self._step.is_back:
                    self._machine.check_root()
                outcome = _HANDLERS[self._name](self)
                return outcome if isinstance(outcome, dict) else self._report.end(outcome or self._report.progress())

    def _refuse(self, msg: str, is_logged: bool = False, logs: str = "") -> Result:
        """Log the refusal and end the step. A workload's `logs` can hold secrets, and go to the caller alone."""
        if not (self._check_mode or self._step.only_looks or is_logged):
            self._log(REFUSED, msg)
        if self._step.up_to_the_claim and not self._check_mode:
            slurm.without_claim(self._context, self._report.token)
        return self._report.end(msg + logs, done=False)

    def _log(self, event: str, msg: str) -> None:
        asked, subject = self._context.asked, self._context.request.subject
        what = "Restore" if self._step.is_back else "Cutover" if asked.is_cutover else "Vacate"
        details = {"step": self._name}
        entry = Event(event, f"{what}: {msg}", self._store.who, subject, asked.reason, details, event == REFUSED)
        self._machine.log(entry.entry())

    def _keep_slurm_out(self) -> None:
        """Drain the node. A member is not asked again while its peers are waited for, and must stay drained."""
        if self._context.settings.slurm_node is None:
            return
        self._vacate.check_owner()
        if not self._check_mode:
            self._machine.check_root()
        left = self._wait(unasked=True) - (self._options.get("waited") or 0)
        unattended = max(0, left) if self._pair[1:] else 0
        busy = slurm.close_node(self._context, self._report.token or "", unattended, self._check_mode)
        if busy and self._step.waits_if_busy != steps.NEVER:
            raise busy

    def _take_up_own_hold(self) -> None:
        """Have a second hold extend the first. If it fails, its way back must not end the first."""
        record = self._store.load().record
        is_again = record and record.is_hold and self._context.asked.hold and not self._step.is_back
        if record and is_again and record.holder == stripped(self._options.get("holder")):
            self._report.token = record.token

    def _busy(self, error: Busy) -> Result:
        limit, is_first = self._wait(error.waits_unasked), self._pair[:1] in ((), (self._member,))
        may_wait = self._step.waits_if_busy in (steps.ALWAYS, is_first and steps.IF_FIRST)
        if may_wait and not self._check_mode and self._has_time(limit):
            if error.waits_for != self._options.get("last_wait"):
                self._log(WAITING, str(error))
            msg = f"{span(limit - self._options['waited'])} left: {error}"
            return self._report.end(msg, done=False, pending=True, waits_for=error.waits_for)
        return {**self._refuse(f"{error} Nothing was stopped." if error.waits_unasked else str(error)), "is_busy": True}

    def _wait(self, unasked: bool) -> float:
        asked = self._context.asked
        return asked.wait if asked.wait is not None else asked.plan.settle_timeout if unasked else 0

    def _has_time(self, limit: float) -> bool:
        """Whether the caller may ask again. It does the waiting, so that one that is interrupted changes nothing."""
        waited: float | None = self._options.get("waited")
        return waited is not None and waited < limit

    def _check_pair(self) -> None:
        members = self._options.get("members")
        if members is None and len(self._pair) > 1 and not self._options.get("alone"):
            raise Refused(
                f"This host is one of the pair {listed(self._pair)}, which must not be handled by halves. "
                "Use the vacate role or the restore playbook, or pass alone: true."
            )
        if members is not None and self._step.waits_if_busy != steps.NEVER and tuple(members) != self._pair:
            raise Refused(
                f"Its gpufleet_pair is {listed(self._pair)}, but the vacate is of {listed(members)}. "
                "Give every member the same list."
            )

    @property
    def _cutover(self) -> Cutover:
        return Cutover(self._context, self._report.token or "", self._place)

    @property
    def _vacate(self) -> Vacate:
        if self._context.asked.is_cutover:
            return self._cutover
        return Vacate(self._context, self._report.token or "", self._place)

    @property
    def _peers_stop_scope(self) -> int | None:
        """Say how far the peers' stops may reach, for a claim. It is None where a role has checked the whole pair."""
        if not self._step.up_to_the_claim or (self._pair[1:] and self._options.get("members")):
            return None
        return ANYWHERE if self._pair[1:] else NOWHERE

    def _preview(self) -> Result:
        if self._machine.uid() != 0:
            self._context.warnings.append(needs_root())
        if self._step.is_back:
            return self._back.preview()
        return self._report.would(self._vacate.preview(self._peers_stop_scope)[0])

    def _examine(self) -> Result:
        began, health = self._context.machine.uptime(), examine(self._context)
        if health.has_loaded:
            self._watchdog.note_loaded(began)
        return self._report.end(health.msg, health=health.word, is_proven=health.is_proven, changed=False)

    @property
    def _watchdog(self) -> Watchdog:
        return Watchdog(self._context, self._check_mode)

    def _take_pair(self) -> Result:
        is_ours = self._watchdog.take_pair(self._options["mark"])
        return self._report.end("Taken." if is_ours else "Somebody else has acted on it meanwhile.", is_ours=is_ours)

    def _compare(self) -> Result:
        current, asked = self._cutover.is_current(), self._context.asked
        new = asked.switch_to or listed(each.unit for each in asked.successors)
        msg = (
            "To upgrade in place."
            if asked.in_place
            else f"Already serves {new}."
            if current
            else f"To cut over to {new}."
        )
        last_start = self._cutover.last_start() if asked.switch_to and not current else None
        keys = {"models": self._context.settings.models, "last_start": last_start}
        return self._report.end(msg, current=current, deferred=self._cutover.may_defer, **keys)

    def _check(self) -> Result:
        if not self._check_mode:
            self._machine.check_root()
        record, scope = self._vacate.preview(self._options.get("peers_stop_scope") or NOWHERE)
        times = {"drain_time": self._vacate.drain_time, "stop_time": self._vacate.stop_time(record)}
        return self._report.end(
            f"Can stop {listed(each.unit for each in record.units)}.", stop_scope=scope, room=most_room(record), **times
        )

    def _vacate_alone(self) -> str | None:
        """Claim, stop and begin the work. With no role around it, the module itself puts back what a failure leaves."""
        vacate, before = self._vacate, self._store.state.record
        vacate.claim(self._code, self._peers_stop_scope)
        try:
            vacate.stop()
            if self._context.asked.start_units or self._context.asked.plan.cleanup:
                vacate.begin_work()
        except (Refused, ReadError) as error:
            if isinstance(error, Pending):
                raise
            try:
                ending = self._back.restore(Restore.finish)
            except Refused as second:
                ending = str(second)
            raise Refused(f"{error} {ending}") from None
        if not (before and before.phase == VACATED and before.units == self._store.record.units):
            return None
        until = self._store.record.deadline_at
        return f"Already vacated, and now until {until}. What runs there meanwhile was not judged."

    def _restore(self) -> str:
        slurm.without_claim(self._context, self._report.token)
        ending = self._back.restore(Restore.finish)
        if not self._store.state.record:
            with contextlib.suppress(Pending):
                self._watchdog.forget()
        return ending


# Each returns the step's whole result, or its sentence, or nothing if the table has the words.
_HANDLERS: dict[str, Callable[[StepDispatcher], Result | str | None]] = {
    steps.LOOK: lambda call: call._report.end("Seen.", standing=call._watchdog.look()),
    steps.TAKE: StepDispatcher._take_pair,
    steps.COUNT: lambda call: call._watchdog.count(call._options["why"]),
    steps.GIVE_UP: lambda call: call._watchdog.give_up(call._options["why"]),
    steps.LEAVE: lambda call: call._watchdog.leave(call._options.get("why"), bool(call._options.get("releases"))),
    steps.EXAMINE: StepDispatcher._examine,
    steps.CORDON: lambda call: "Slurm starts no more jobs here.",
    steps.CHECK: StepDispatcher._check,
    steps.CLAIM: lambda call: call._vacate.claim(call._code, call._peers_stop_scope),
    steps.BEGIN_DRAIN: lambda call: call._vacate.begin_drain(),
    steps.DRAIN: lambda call: call._vacate.drain(call._context.asked.patience),
    steps.STOP: lambda call: call._vacate.stop(),
    steps.BEGIN_WORK: lambda call: call._vacate.begin_work(),
    steps.VACATE: StepDispatcher._vacate_alone,
    steps.COMPARE: StepDispatcher._compare,
    steps.CLEAR: lambda call: call._cutover.clear(),
    steps.TRY: lambda call: call._cutover.try_out(),
    steps.PROVE: lambda call: call._cutover.prove(),
    steps.COMMIT: lambda call: call._cutover.commit(ITS_CALLER),
    steps.READ: lambda call: call._report.end("Read.", **call._back.position()),
    steps.PREPARE: lambda call: call._back.restore(Restore.prepare),
    steps.FENCE: lambda call: call._back.restore(Restore.fence),
    steps.STOP_AGAIN: lambda call: call._back.stop_again(),
    steps.START: lambda call: call._back.restore(Restore.start, may_take_up=True),
    steps.RESTORE: StepDispatcher._restore,
    steps.ABANDON: lambda call: call._back.abandon(),
}
