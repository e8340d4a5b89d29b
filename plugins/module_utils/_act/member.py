"""One call on one member: which step it is, whether the caller may take it, and what came of it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._judge import messages
from .._model.bracket import parse_pair
from .._model.errors import OptionError, ReadError, Refused
from .._model.record import BRACKET, CLAIMED, OPERATOR, STARTED, Outcome, Record, State
from .._model.shapes import stripped
from .._model.units import UnitName
from .machine import Machine
from .restore import NotYetReady, Restore
from .step import Step
from .store import Store
from .systemd import is_up
from .vacate import Vacate

_GOING_DOWN = ("vacated", "claimed", "stopped", "working")
_NEEDS_ROOT = "Changing a host needs root: use become."
_BY = {"deadline": "by the host at its deadline", "boot": "by the host after a reboot", OPERATOR: "by an operator"}


class _NotOurs(Exception):
    """There is no open record that this call may end."""


class Member:
    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Callable[[], bytes]) -> None:
        self._machine, self._options, self._code = machine, options, code
        self._store = Store(machine)
        self._step = Step(self._store, options)
        self._state: str = options["state"]
        self._name = stripped(options.get("member"))
        self._pair, self._start_order = parse_pair(options, self._name)
        self._token = self._step.request.token
        if self._token is None and self._state == "vacated":
            self._token = os.urandom(8).hex()
        if self._token is None and self._state in _GOING_DOWN:
            raise OptionError("token", f"is needed for the step {self._state}")
        if self._token is None and not options.get("any_token"):
            raise OptionError("token", "is needed; to end whichever vacate is open, pass any_token: true")

    def call(self, check_mode: bool) -> dict[str, Any]:
        """Never raises for the host's sake: `done` tells, and `msg` says why not."""
        before: dict[UnitName, str] = {}
        revision, pending, done = None, False, False
        try:
            self._check_pair()
            state = self._store.load()
            revision = state.revision
            if check_mode:
                return self._preview()
            if self._state not in _GOING_DOWN:
                before = self._step.systemd.states(self._units())
            msg, done = (self._go_down() if self._state in _GOING_DOWN else self._come_back()), True
        except NotYetReady as error:
            msg, pending = str(error), True
        except Refused as error:
            msg = str(error) + self._logs()
        except ReadError as error:
            msg = messages.not_read(error.cause)
        except OSError as error:
            msg = f"The host could not be changed: {error}."
        if self._store.disk_trouble:
            self._step.warnings.append(f"{self._store.disk_trouble}. The host keeps its record in memory until it can.")
        after = self._step.systemd.states(self._units())
        changed = revision not in (None, self._store.state.revision) and bool(after or self._state != "started")
        if self._state in _GOING_DOWN:
            before = dict.fromkeys(after, "active") if self._state in ("vacated", "stopped") else after
        return {**self._result(before, after), "changed": changed, "done": done, "pending": pending, "msg": msg}

    def _check_pair(self) -> None:
        members = self._options.get("members")
        if members is None and len(self._pair) > 1 and not self._options.get("alone"):
            raise Refused(
                f"This host is one of the pair {', '.join(self._pair)}, which must not be handled by halves. "
                "Use the vacate role or the restore playbook, or pass alone: true."
            )
        if members is not None and self._state == "claimed" and tuple(members) != self._pair:
            raise Refused(
                f"Its gpufleet_pair is {', '.join(self._pair)}, but the vacate is of {', '.join(members)}. "
                "Give every member the same list."
            )

    def _vacate(self) -> Vacate:
        position = self._start_order.index(self._name) if self._name else 0
        return Vacate(self._step, self._token or "", self._start_order, position)

    def _go_down(self) -> str:
        if self._machine.uid() != 0:
            raise Refused(_NEEDS_ROOT)
        vacate = self._vacate()
        if self._state in ("claimed", "vacated"):
            vacate.claim(self._code)
        if self._state == "vacated":
            try:
                vacate.stop()
                if self._step.bracket.start_units or self._step.bracket.cleanup:
                    vacate.begin_work()
            except (Refused, ReadError) as error:
                raise Refused(f"{error} {self._undo()}") from None
        elif self._state == "stopped":
            vacate.stop()
        elif self._state == "working":
            vacate.begin_work()
            return f"Started {_listed(self._step.bracket.start_units)} for the body."
        verb = "Claimed; it will stop" if self._state == "claimed" else "Vacant; stopped"
        return f"{verb} {_listed(self._units())}."

    def _undo(self) -> str:
        try:
            return self._come_back()
        except Refused as error:
            return str(error)

    def _come_back(self) -> str:
        try:
            self._ours(self._store.state)
            if self._machine.uid() != 0:
                raise Refused(_NEEDS_ROOT)
            revision = self._store.state.revision
            with self._store.step(self._ours) as state:
                self._restore(self._ours(state), waited=state.revision != revision)
        except _NotOurs:
            pass
        return self._ending()

    def _restore(self, record: Record, waited: bool) -> None:
        self._token = record.token
        # The step that this call waited for has just failed, and its outcome is this call's too.
        if (
            waited
            and record.restored_by
            and record.problem
            and self._state != "abandoned"
            and not self._step.bracket.force
        ):
            raise Refused(record.problem)
        own = self._step.request.token is not None or self._state == "vacated"
        restore = Restore(self._step, record, BRACKET if own else OPERATOR)
        {"started": restore.start, "abandoned": restore.abandon}.get(self._state, restore.finish)()
        if self._store.state.record is None and not self._store.disk_trouble:
            restore.arming.disarm()

    def _ours(self, state: State) -> Record:
        record = state.record
        if record is None or self._token not in (None, record.token):
            raise _NotOurs
        holder = stripped(self._options.get("holder"))
        if self._token is None and holder and record.holder not in (None, holder) and not record.restored_by:
            left = record.seconds_left(self._machine.boot_id(), self._machine.uptime())
            if left:
                raise Refused(
                    f"This vacate is {record.holder}'s and is open until {record.deadline_at}. "
                    "To end it under whatever they are running, pass steal=true."
                )
        self._token = record.token
        return record

    def _ending(self) -> str:
        record, outcome = self._record(), self._outcome()
        if record:
            return f"Started {_listed([each.unit for each in record.units if not each.start_last])}."
        if outcome is None:
            other = "; the open one has another token" if self._store.state.record else ""
            return f"There is no vacate to restore{other}."
        if outcome.by != BRACKET and self._step.request.token:
            raise Refused(
                f"This vacate was {outcome.result} {_BY[outcome.by]}, so the work did not have the host to itself."
            )
        if outcome.result == "restored":
            return f"Restored {_listed(outcome.units)}."
        return (
            "Withdrawn; nothing had been stopped."
            if outcome.result == "withdrawn"
            else "Abandoned; nothing was started."
        )

    def _preview(self) -> dict[str, Any]:
        if self._state in _GOING_DOWN:
            record, verb, target = self._vacate().preview(), "Would stop", "inactive"
            if self._machine.uid() != 0:
                self._step.warnings.append(_NEEDS_ROOT)
        else:
            try:
                record, verb, target = self._ours(self._store.state), "Would start", "active"
            except _NotOurs:
                return {**self._result({}, {}), "changed": False, "done": True, "pending": False, "msg": self._ending()}
        before = self._step.systemd.states([stopped.unit for stopped in record.units])
        after = before if self._state in ("claimed", "working", "abandoned") else dict.fromkeys(before, target)
        msg = "Would close the record." if self._state == "abandoned" else f"{verb} {_listed(list(before))}."
        return {**self._result(before, after), "changed": True, "done": True, "pending": False, "msg": msg}

    def _result(self, before: Mapping[UnitName, str], after: Mapping[UnitName, str]) -> dict[str, Any]:
        record, outcome = self._record(), self._outcome()
        untouched = (
            self._state == "claimed"
            or (record and record.phase == CLAIMED)
            or (outcome and outcome.result == "withdrawn")
        )
        back = not untouched and (
            self._state not in _GOING_DOWN or bool(outcome) or bool(record and record.phase == STARTED)
        )
        result = {
            "token": self._token,
            "phase": record.phase if record else "closed" if outcome else None,
            "stopped": [] if untouched else [unit.name for unit in after],
            "restored": [unit.name for unit, state in after.items() if back and is_up(state)],
            "units": [{**unit._asdict(), "state": state} for unit, state in after.items()],
        }
        diff = {
            side: "".join(f"{unit}: {states.get(unit)}\n" for unit in after)
            for side, states in (("before", before), ("after", after))
        }
        return {**result, "ansible_facts": {"pair_vacated": result}, "diff": diff, "warnings": self._step.warnings}

    def _record(self) -> Record | None:
        record = self._store.state.record
        return record if record and record.token == self._token else None

    def _outcome(self) -> Outcome | None:
        return next((each for each in self._store.state.outcomes if each.token == self._token), None)

    def _units(self) -> list[UnitName]:
        with contextlib.suppress(_NotOurs, Refused):
            self._ours(self._store.state)
        record, outcome = self._record(), self._outcome()
        return [stopped.unit for stopped in record.units] if record else list(outcome.units if outcome else ())

    def _logs(self) -> str:
        """Fetched here and never kept in the record, which all can read."""
        record = self._record()
        culprits = record.culprits if record and self._machine.uid() == 0 else ()
        logs = ["\n".join((f"\nThe last log lines of {unit}:", *self._step.systemd.log_of(unit))) for unit in culprits]
        return " The record stays open." + "".join(logs) if logs else ""


def _listed(units: Iterable[UnitName]) -> str:
    return ", ".join(map(str, units)) or "nothing"
