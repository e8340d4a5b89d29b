"""What came of one call on one member, as the module returns it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._core.errors import Refused
from .._core.figures import Moment
from .._state.record import BOOT, CLAIMED, DEADLINE, ITS_CALLER, NO_STOP, OPERATOR, Outcome, Record
from .._state.watcher_files import kill_messages
from .._workloads.units import ACTIVE, INACTIVE, UnitName, described, is_up, only_units
from .context import VacateContext
from .start_times import last_time_to_ready, listed_in
from .steps import Step

_BY = {
    DEADLINE: "by the host at its deadline",
    BOOT: "by the host after a reboot",
    OPERATOR: "by an operator",
    NO_STOP: "by the host, since no stop followed its claim in time",
}
_ENDINGS = {
    "restored": "Restored {}.",
    "rolled_back": "Rolled back to {}.",
    "cut_over": "Cut over to {}.",
    "withdrawn": "Withdrawn; nothing had been stopped.",
    "abandoned": "Abandoned; nothing was started.",
}


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items)) or "nothing"


class Report:
    def __init__(self, context: VacateContext, step: Step, token: str | None) -> None:
        self._context, self._store = context, context.store
        self.step = step
        self.token = token
        self._revision: int | None = None
        self._stopped: Record | None = None
        self._opened: float | None = None  # As an uptime.
        self.has_room = False
        self.closed_at: Moment | None = None  # What is cleared away after that is no part of the outage.
        self._before: dict[UnitName, str] = {}

    @property
    def _is_discreet(self) -> bool:
        """Tell whether others than root will read the result, and so must not see what a program has printed."""
        return bool(self._context.options.get("discreet"))

    def begin(self) -> None:
        self._revision = self._store.state.revision if self._revision is None else self._revision
        record = self._record()
        self._stopped = record if record and record.units else None
        if record:
            self._opened = record.opened_uptime if record.opened_boot == self._context.machine.boot_id() else 0
        self._before = self._context.workloads.states(self._units())

    def end(self, msg: str, **keys: Any) -> dict[str, Any]:
        if self._store.disk_trouble:
            self._context.warnings.append(
                f"{self._store.disk_trouble}. The host keeps its record in memory until it can."
            )
        if (self.step.is_back or self.step.needs_cutover) and self._opened is not None:
            self._context.warnings += kill_messages(self._context.machine, self._opened)
        printed = [] if self._is_discreet else list(dict.fromkeys(self._context.machine.printed))
        if not keys.get("done", True):
            msg = "\n".join([msg, *printed])
        elif self._context.warnings:
            self._context.warnings += printed
        after = self._context.workloads.states(self._units())
        # A unit that this call put on record was running when it did.
        before = {unit: self._before.get(unit, ACTIVE if self.step.leaves else after[unit]) for unit in after}
        changed = self._revision not in (None, self._store.state.revision)
        has_room = self.has_room or keys.get("done", True)
        return {**self._result(msg, before, after, self._record()), "changed": changed, "has_room": has_room, **keys}

    def would(self, record: Record) -> dict[str, Any]:
        before = self._context.workloads.states([stopped.unit for stopped in record.units])
        after = {unit: self.step.leaves or state for unit, state in before.items()}
        result = self._result(self._words(record)[1], before, after, record)
        last_start = last_time_to_ready(self._store.state, listed_in((record.succession or record).units))
        return {**result, "changed": True, "has_room": True, "last_start": last_start}

    def progress(self) -> str:
        record = self._record()
        return self._words(record)[0] if record else self.ending(own=False)

    def ending(self, own: bool) -> str:
        """Say how it ended. Raises Refused where the caller finds that somebody else has ended it."""
        outcome = self._outcome()
        if self._record():
            return self.progress()
        if outcome is None:
            other = "; the open one has another token" if self._store.state.record else ""
            return f"There is no vacate to restore{other}."
        if own and outcome.by != ITS_CALLER:
            how = f"{outcome.result.replace('_', ' ')} {_BY[outcome.by]}"
            raise Refused(f"This vacate was {how}, so the work did not have the host to itself.")
        if self._context.asked.switch_to and outcome.result == "cut_over":
            return f"Switched to {self._context.asked.switch_to}."
        was_in_place = self._context.asked.in_place and outcome.result == "cut_over"
        return ("Upgraded {}." if was_in_place else _ENDINGS[outcome.result]).format(listed(outcome.units))

    def logs(self) -> str:
        """Fetch the culprits' last log lines. They are never kept in the record, which all can read."""
        record = self._record()
        if not (record and record.culprits and self._context.machine.uid() == 0) or self._is_discreet:
            return ""
        logs = {unit: self._context.workloads.of(unit).log_of(unit) for unit in record.culprits}
        texts = ("\n".join([f"\nThe last log lines of {unit}:", *lines]) for unit, lines in logs.items() if lines)
        return (" The record stays open." if record.restored_by else "") + "".join(texts)

    def _words(self, record: Record) -> list[str]:
        names = {
            "old": listed(each.unit for each in record.units if not each.revived or self.step.is_back),
            "main": listed(stopped.unit for stopped in record.units if not stopped.start_last),
            "helpers": listed(self._context.asked.start_units),
            "new": listed(entry.unit for entry in self._context.asked.successors),
        }
        words, plan = (self.step.did, self.step.would), record.succession
        names["commit"] = f"enable {names['new']}, and disable {listed(plan.retiring if plan else ())}"
        if plan and plan.is_in_place:
            names["new"] = listed(stopped.unit for stopped in plan.units)
            names["commit"] = f"commit the upgrade of {names['new']}"
        if record.is_hold and self.step.leaves == INACTIVE:
            words = ("Held until {deadline}; stopped {old}.", "Would stop {old}, and hold the host until {deadline}.")
        return [text.format(**names, deadline=record.deadline_at) for text in words]

    def _result(
        self, msg: str, before: Mapping[UnitName, str], after: Mapping[UnitName, str], record: Record | None
    ) -> dict[str, Any]:
        outcome, actual = self._outcome(), self._record()
        stopping = self.step.leaves == INACTIVE and before != after
        untouched = (
            (record.phase == CLAIMED and not stopping) if record else not outcome or outcome.result == "withdrawn"
        )
        back = not untouched and (self.step.is_back or outcome is not None)
        units = only_units(after)
        fact = {
            "token": self.token,
            "phase": actual.phase if actual else "closed" if outcome else None,
            "stopped": [] if untouched else [unit.name for unit in units],
            "restored": [unit.name for unit in units if back and is_up(after[unit])],
            "units": [{"name": unit.name, "user": unit.user, "state": after[unit]} for unit in units],
            "workloads": [
                {**described(unit), "state": state, "stopped": not untouched, "restored": back and is_up(state)}
                for unit, state in after.items()
            ],
        }
        sides = (("before", before), ("after", after))
        return {
            **fact,
            "ansible_facts": {"pair_vacated": fact},
            "msg": msg,
            "done": True,
            "pending": False,
            "downtime": self._downtime(),
            "outcome": outcome and outcome.result,
            "deadline_at": actual.deadline_at if actual else None,
            "committed": self._store.state.committed,
            "diff": {side: "".join(f"{unit}: {state}\n" for unit, state in states.items()) for side, states in sides},
            "fenced": bool(actual and actual.is_fenced(self._context.machine.boot_id())),
            "deferred": self._context.deferred,
            "warnings": list(dict.fromkeys(self._context.warnings)),
        }

    def _downtime(self) -> float | None:
        """Measure the time from the stop until now, for the call that finds the units back and ready."""
        outcome = self._outcome()
        if self._stopped is None or outcome is None or outcome.result == "abandoned":
            return None
        return self._stopped.downtime(self.closed_at or self._context.machine.moment())

    def _record(self) -> Record | None:
        record = self._store.state.record
        return record if record and record.token == self.token else None

    def _outcome(self) -> Outcome | None:
        return next((each for each in self._store.state.outcomes if each.token == self.token), None)

    def _units(self) -> list[UnitName]:
        record, outcome = self._record(), self._outcome()
        return [stopped.unit for stopped in record.units] if record else list(outcome.units if outcome else ())
