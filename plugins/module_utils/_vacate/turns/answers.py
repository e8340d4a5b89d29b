"""A member's answer to one turn of a role: what is kept of it, what it shows, and how it is put to people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._state.record import STARTED

Answer = Mapping[str, Any]  # A turn's `state` and `member`, with the module's result.
NO_RESULT = {"done": False, "msg": "The step gave no result; Ansible's error is above."}
# Of a module's result, all that an answer keeps.
_KEPT = """
    done msg pending unreachable changed phase workloads stop_scope has_room deferred current committed deadline_at
    downtime fenced health ansible_facts drain_time stop_time has_started awaits_peer
    standing is_proven is_ours models last_start
"""


class OwnSentence(str):
    """A failure in the role's own words, and not in a member's."""


def lines_of(answers: Sequence[Answer]) -> list[str]:
    """Turn the answers into lines. Each member's first line begins with its name."""
    found = []
    for answer in answers:
        msg = str(answer.get("msg", "no answer")).strip()
        if answer.get("unreachable"):
            msg = f"Unreachable; if it was claimed, it restores itself at the deadline. {msg}"
        elif answer.get("pending"):
            msg += " The host goes on waiting by itself."
        found += f"{answer['member']}: {msg}".splitlines()
    return found


def as_message(failure: Sequence[str]) -> list[str] | str:
    """Shape it for a failed task: what members have said as a list of lines, and the role's own as a string."""
    return str(failure[0]) if len(failure) == 1 and isinstance(failure[0], OwnSentence) else list(map(str, failure))


def kept(result: Answer) -> dict[str, Any]:
    return {key: result[key] for key in _KEPT.split() if key in result}


def has_nothing_to_start(answer: Answer) -> bool:
    """Whether all of its workloads run. An answer that does not say may have a model to start."""
    if "workloads" not in answer:
        return bool(answer.get("unreachable"))
    return all(each["state"] == "active" for each in answer["workloads"])


def has_started(answer: Answer) -> bool:
    return bool(answer.get("done")) or answer.get("phase") == STARTED
