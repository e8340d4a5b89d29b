"""What a restart does with one pair, from what its members have said. Nothing here knows Ansible.

Before it acts, a round takes the pair on its first member, which succeeds only if nobody has acted there since the
round looked.

A head may have started at its deadline while its worker had no room. If only the head's command starts that worker,
whose `start` is then `[/bin/true]`, the playbook stops the head again and starts the pair in order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import steps
from ..standing import MOST_RESTARTS, STALLED, UNDER_WAY
from .answers import Answer

Answers = Mapping[str, Answer]  # By member.

LEAVE, EXAMINE, RESTART, FINISH, GIVE_UP = "leave", "examine", "restart", "finish", "give_up"
_LATELY = 900.0
_SLACK = 2.0  # Between a host's reading of its clock and the arrival of its answer.


class Decision(NamedTuple):
    action: str
    why: str = ""


class Round:
    """One pair's turn in a restart, as far as it has come."""

    def __init__(self, members: Sequence[str], answers: Sequence[Answer], is_watchdog: bool) -> None:
        self._members, self._is_watchdog = members, is_watchdog
        self._looks, self._examined, self._taken = (
            {each["member"]: each for each in answers if each["state"] == state and each.get("done")}
            for state in (steps.LOOK, steps.EXAMINE, steps.TAKE)
        )

    @property
    def decision(self) -> Decision:
        if len(self._looks) < len(self._members):
            return Decision(EXAMINE)
        if lost := [each for each in self._taken.values() if not each["is_ours"]]:
            return Decision(LEAVE, lost[0]["msg"])
        return decide(self._members, self._looks, self._examined, self._is_watchdog)

    @property
    def mixture(self) -> str:
        """Say that different models run, if they do. Only a person can know which is meant."""
        running = {member: each["standing"].get("models_running", ()) for member, each in self._looks.items()}
        if len({model for models in running.values() for model in models}) < 2:
            return ""
        where = "; ".join(f"{member} runs {' and '.join(models)}" for member, models in running.items() if models)
        return f"Different models run: {where}. Run gpufleet.admission.switch."

    @property
    def has_failed_to_start(self) -> bool:
        """Whether the pair's restore has started all that it can, and has stalled."""
        standings = [each["standing"] for each in self._looks.values()]
        return self.decision.action == FINISH and not any(each["is_unstarted"] for each in standings)

    def options(self, state: str, member: str) -> dict[str, Any] | None:
        """Give what a turn of the way down gets besides its own options, or None if the decision makes it needless."""
        action, why = self.decision
        model = {"model": name} if (name := model_of(self._looks)) else {}
        if state == steps.LOOK:
            return {}
        if state == steps.EXAMINE:
            return {**model, "peer_has_booted": bool(out_of_step(self._looks, _LATELY))} if action == EXAMINE else None
        if state in (steps.TAKE, steps.COUNT) and action in (RESTART, FINISH):
            return {"mark": self._looks[member]["standing"]["mark"]} if state == steps.TAKE else {"why": why}
        is_unready = self._examined.get(member, {}).get("health") == "unready" or bool(out_of_step(self._looks))
        return (
            {**model, **({"unready": True} if is_unready and self._is_watchdog else {})} if action == RESTART else None
        )

    def last_turns(self, failed: Sequence[Answer]) -> list[tuple[str, str]]:
        """List the steps, each with its member, that end a watchdog's round."""
        giving_up = self._members if self.decision.action == GIVE_UP else ()
        told = [member for member, each in self._looks.items() if each["standing"]["has_told"]]
        holding = [member for member, each in self._taken.items() if each["is_ours"]]
        leaving = {*holding, *told, *filter(None, [self._trouble(failed)[0]])}
        return [
            *((steps.GIVE_UP, member) for member in giving_up),
            *((steps.LEAVE, member) for member in self._members if member in leaving),
        ]

    def closing(self, state: str, member: str, failed: Sequence[Answer]) -> dict[str, Any]:
        if state == steps.GIVE_UP:
            return {"why": self.decision.why}
        teller, trouble = self._trouble(failed)
        return {"why": trouble if member == teller else None, "releases": member in self._taken}

    def _trouble(self, failed: Sequence[Answer]) -> tuple[str | None, str | None]:
        """Say what keeps the watchdog from helping, and which member is to tell. No program's output is in that."""
        stuck = [each for each in self._examined.values() if each["health"] == "stuck"]
        if self.mixture and not failed:
            return self._members[0], self.mixture
        answer = next(iter((*failed, *(stuck if self.decision.action == LEAVE else ()))), None)
        if answer is None:
            return None, None
        if "phase" in answer and not answer.get("unreachable"):  # The host itself has answered.
            return self._members[0], f"{answer['member']}: {answer['msg'].splitlines()[0]}"
        what = "cannot be reached" if answer.get("unreachable") else "gives no answer that can be used"
        return next((each for each in self._members if each != answer["member"]), None), f"{answer['member']} {what}."


def decide(members: Sequence[str], looks: Answers, examined: Answers, is_watchdog: bool) -> Decision:
    """Decide, or ask for the members to be examined. `looks` has an answer of each member."""
    standings = {member: looks[member]["standing"] for member in members}
    is_taken = any(each["is_taken"] for each in standings.values())
    records = {each["record"] for each in standings.values()}
    is_stalled = STALLED in records and records <= {STALLED, UNDER_WAY, None} and not is_taken
    if not is_watchdog:
        return Decision(FINISH if is_stalled else RESTART)
    if is_taken:
        return Decision(LEAVE, "Another watchdog is at work on it.")
    if is_stalled:
        member = next(member for member in members if standings[member]["record"] == STALLED)
        wanted = Decision(FINISH, f"{member}: {standings[member]['problem'] or 'An earlier restart was cut short.'}")
    else:
        wanted = _by_health(members, examined, out_of_step(looks))
    is_spent = any(each["has_given_up"] or each["restarts"] >= MOST_RESTARTS for each in standings.values())
    return wanted._replace(action=GIVE_UP) if is_spent and wanted.action in (RESTART, FINISH) else wanted


def out_of_step(looks: Answers, within: float = float("inf")) -> str | None:
    """Say which member has booted under a peer that kept running. A model that spans the two does not survive that."""

    def when(member: str, key: str) -> float:
        return float(looks[member]["at"] - looks[member]["standing"][key])

    for booted in (each for each in looks if looks[each]["standing"].get("takes_part")):
        if looks[booted]["standing"]["booted_ago"] > within:
            continue
        for peer in (each for each in looks if each != booted and looks[each]["standing"].get("started_ago")):
            if when(peer, "started_ago") + _SLACK < when(booted, "booted_ago"):
                return f"{booted} has booted since the workloads of {peer} started."
    return None


def model_of(looks: Answers) -> str | None:
    """Name the model that the pair serves, for a member that cannot tell: one that runs, or else one that has."""
    known = [each["standing"] for each in looks.values() if each.get("standing", {}).get("model")]
    return max(known, key=lambda each: bool(each["models_running"]))["model"] if known else None


def _by_health(members: Sequence[str], examined: Answers, is_out_of_step: str | None) -> Decision:
    health = {member: examined.get(member, {}).get("health") for member in members}
    if None in health.values():
        return Decision(EXAMINE)
    if "vacated" in health.values():
        return Decision(LEAVE)
    if (
        is_out_of_step
        and "stuck" not in health.values()
        and not any(each.get("is_proven") for each in examined.values())
    ):
        return Decision(RESTART, is_out_of_step)
    if "unready" not in health.values() or "starting" in health.values():
        return Decision(LEAVE)
    member = next(member for member in members if health[member] == "unready")
    return Decision(RESTART, f"{member}: {examined[member]['msg']}")
