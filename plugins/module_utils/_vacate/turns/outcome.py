"""How a role has gone on one member so far, for a program to read. It has no message, since one can quote a log."""

from __future__ import annotations

from typing import Any

from .. import steps
from .answers import Answer
from .progress import Progress


def outcome_after(before: Progress, member: str, state: str, answer: Answer) -> dict[str, Any] | None:
    """Give the member's outcome after this turn, or None if the turn leaves it as it was."""
    word = _word(before, member, state, answer) if member in before.members else None
    return {"outcome": word, "downtime": answer.get("downtime")} if word else None


def _word(before: Progress, member: str, state: str, answer: Answer) -> str | None:
    is_first = all(each["member"] != member for each in before.answers)
    if answer.get("unreachable"):
        return "unreachable"
    is_claimed = member in before.latest(steps.CLAIM)
    if steps.STEPS[state].only_looks and not is_first:
        return None if answer.get("done") or is_claimed else "refused"
    if answer.get("outcome"):
        return str(answer["outcome"])
    if answer.get("phase"):
        return "held" if before.rules.stays_down and state == steps.STOP and answer.get("done") else "open"
    return "refused" if not answer.get("done") else "unchanged" if is_first else None
