"""The journal's entries for a vacate. They follow from the changes to its record, whoever makes those.

So the roles, the command and the host's own restore log alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._core.figures import Moment
from .._core.quantities import span
from .._gate.events import Event
from .._state.record import BOOT, DEADLINE, FOR_JOBS, NO_STOP, OPERATOR, Outcome, Record, State

THE_HOST = "the host"
_WHEN = {
    DEADLINE: " at the deadline",
    BOOT: " after a reboot",
    OPERATOR: " at an operator's request",
    NO_STOP: ", since no stop followed its claim",
}
_ENDINGS = {"restored": "Restored", "rolled_back": "Rolled back to", "cut_over": "Cut over to"}


def events_between(before: State, after: State, now: Moment, who: str) -> Iterator[Event]:
    old, new = before.record, after.record
    if old and new:
        yield from _changes(old, new, who)
    elif old and after.outcomes:
        yield _closed(old, after.outcomes[0], now, who)


def of_record(event: str, record: Record, who: str | None, msg: str, trouble: bool = False, **more: Any) -> Event:
    details = {"holder": record.holder, "workloads": record.names, "pair": list(record.start_order), **more}
    return Event(event, msg, who, record.subject, record.reason, details, trouble)


def _changes(old: Record, new: Record, who: str) -> Iterator[Event]:
    if new.drain and not old.drain:
        yield of_record("drain", new, who, f"Going out of service{_why(new)}.")
    if new.stopped_uptime is not None and old.stopped_uptime is None:
        end = "its jobs have ended" if new.token.startswith(FOR_JOBS) else new.deadline_at
        msg = f"Stopping {_names(new)}{_why(new)}, until {end}."
        memory = sum(each.footprint.host for each in new.units)
        yield of_record(new.kind, new, who, msg, deadline_at=new.deadline_at, memory=memory)
    elif new.is_hold and old.stopped_uptime is not None and new.deadline_at != old.deadline_at and who != THE_HOST:
        msg = f"Now held until {new.deadline_at}{_why(new)}."
        yield of_record(new.kind, new, who, msg, deadline_at=new.deadline_at)
    if new.problem and (not old.problem or (new.obstacle, new.culprits) != (old.obstacle, old.culprits)):
        yield of_record("restore_blocked" if new.restored_by else "failed", new, who, new.problem, trouble=True)
    if old.drain and not new.drain:
        yield of_record("in_service", new, who, "Back in service.")


def _closed(record: Record, outcome: Outcome, now: Moment, who: str) -> Event:
    """Tell the whole of it, since a journal that is in memory has lost the entry of the stop after a reboot."""
    model = record.succession and record.succession.model
    what = f"switch to {model} by" if model else f"{record.kind} of"
    whose = f"the {f'{what} {record.holder}' if record.holder else what.rpartition(' ')[0]}{_why(record)}"
    when, downtime = _WHEN.get(outcome.by, ""), None
    if outcome.result == "withdrawn":
        msg = f"Withdrew {whose}{when}. Nothing had been stopped."
    elif outcome.result == "abandoned":
        msg = f"Abandoned {whose}, and did not start {_names(record)}."
    else:
        downtime = record.downtime(now)
        down = "" if downtime is None else f" Down for {span(downtime)}."
        start = (
            "" if downtime is None or record.time_to_ready is None else f" The start took {span(record.time_to_ready)}."
        )
        msg = f"{_ENDINGS[outcome.result]} {_names(record)}{when}, which ends {whose}.{down}{start}"
        if outcome.result == "rolled_back" and record.failure:
            msg += f" {record.failure}"
    more = {"result": outcome.result, "by": outcome.by, "opened_at": record.opened_at, "downtime": downtime}
    more.update(time_to_ready=record.time_to_ready)
    return of_record("restore", record, who, msg, outcome.result in ("abandoned", "rolled_back"), **more)


def _names(record: Record) -> str:
    return ", ".join(record.names) or "nothing"


def _why(record: Record) -> str:
    return f" for {record.reason!r}" if record.reason else ""
