"""The decisions of the roles that take a pair down and bring it back: whose turn is next, and whether they go on.

A role goes through stages, and each stage is a list of turns: one step on one member. The list is
drawn up when its stage begins, on the hope that all goes well, and each turn is looked at again when it comes.
Nothing here knows Ansible.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..._workloads.models import name_models
from .. import steps
from . import healing
from .answers import NO_RESULT, Answer, OwnSentence, has_nothing_to_start, has_started, lines_of

DOWN, TRIAL, START, CLOSE = "down", "trial", "start", "close"  # The stages.
BODY, CHECKS = "the body", "the checks"  # What every host of the play must get past, in a cutover.

_LAST_STATE = {
    DOWN: steps.STOP,
    TRIAL: steps.PROVE,
}  # What every member must have answered before the caller's tasks run.
_TO_EXAMINE = 90  # Seconds for each member of another pair, between the claims and the stops.


class Turn(NamedTuple):
    state: str
    member: str
    again: bool = False  # It is the second with this state and member.


class PlaybookRules(NamedTuple):
    """What the playbooks hold, restart, maintain and switch add to a vacate."""

    stays_down: bool = False
    restarts: bool = False
    only_unready: bool = False
    switch_to: str | None = None
    min_serving: int = 0
    others: Sequence[Sequence[str]] = ()  # The rest of the target's pairs.


class Progress(NamedTuple):
    """One entry of a role on one pair, as far as it has come."""

    role: str  # vacate, cutover or restore
    token: str | None
    members: Sequence[str]  # In stop order.
    start_order: Sequence[str]
    present: Collection[str]  # The members that run the role themselves.
    with_work: Collection[str]  # Those of them that have units to start or a cleanup.
    has_checks: bool
    passed: Mapping[str, Collection[str]]
    answers: Sequence[Answer]
    with_drain: Collection[str] = ()
    rules: PlaybookRules = PlaybookRules()
    with_slurm: Collection[str] = ()

    def turns(self, stage: str) -> list[Turn]:
        if self.is_held and stage in (START, CLOSE):
            return []
        return {DOWN: self._down, TRIAL: self._trial, START: self._start, CLOSE: self._close}[stage]()

    def after(self, stage: str, turn: Turn, answer: Answer | None) -> Progress:
        """Add one more turn to the progress. One that was needed and has no answer has failed."""
        if answer is None:
            options = self.options(stage, turn)
            if options is None:
                return self
            answer = {"stage": stage, "member": turn.member, **options, **NO_RESULT}
        return self._replace(answers=[*self.answers, answer])

    def options(self, stage: str, turn: Turn) -> dict[str, Any] | None:
        """What the turn passes to the module, or None if what has happened since makes it needless."""
        if turn.state == steps.ABANDON:  # A switch is the way out of a restore whose model cannot start.
            goes_on = self.healing_round.has_failed_to_start and not (self._failed(stage) or self._why_no_such_model())
            return {"state": turn.state, "token": None, "any_token": True} if goes_on else None
        if steps.STEPS[turn.state].is_back:
            options = self._on_the_way_back(stage, turn)
            whichever = {"token": None, "any_token": True} if self.finishes else {}
            return options and {**options, **whichever, "roll_forward": self._to_roll_forward()}
        if stage == CLOSE:
            return {"state": turn.state, **self.healing_round.closing(turn.state, turn.member, self._failed(DOWN))}
        # On the way down the first failure ends the stage.
        more = self.healing_round.options(turn.state, turn.member) if self.rules.restarts else {}
        if self._failed(stage) or more is None or (self.is_current and not self.rules.restarts):
            return None
        options = self._on_the_way_down(turn)
        return options and {**options, **more}

    def _on_the_way_down(self, turn: Turn) -> dict[str, Any] | None:
        if self._why_no_such_model():
            return None
        if turn.member not in self.members:
            return {"state": turn.state} if self._is_short_of_serving() else None
        if self.latest(steps.CLAIM).keys() == set(self.members) and self._is_short_of_serving():
            return None
        if turn.state == steps.CHECK:
            return {
                "state": turn.state,
                "peers_stop_scope": max((each.get("stop_scope", 0) for each in self.answers), default=0),
            }
        if turn.state == steps.CLAIM and (seconds := self._peers_take(turn.member)):
            return {"state": turn.state, "peers_take": seconds}
        return {"state": turn.state, **({"await_units": True} if turn.again and turn.state == steps.TRY else {})}

    def _why_no_such_model(self) -> str | None:
        compared = self.latest(steps.COMPARE).values()
        known = list(dict.fromkeys(model for each in compared for model in each.get("models", ())))
        if self.rules.switch_to in (None, *known) or len(compared) < len(self.members):
            return None
        return f"to: {self.rules.switch_to!r} is no model of {', '.join(self.members)}; {name_models(known)}"

    def _peers_take(self, member: str) -> float:
        """How long the turns of others may take between this member's claim and its stop."""
        checked = self.latest(steps.CHECK)
        drains = [each.get("drain_time", 0) for name, each in checked.items() if name != member]
        stops = [checked.get(name, {}).get("stop_time", 0) for name in self.members[: self.members.index(member)]]
        return float(max(drains, default=0) + sum(stops) + _TO_EXAMINE * sum(map(len, self.rules.others)))

    def _on_the_way_back(self, stage: str, turn: Turn) -> dict[str, Any] | None:
        """Give every member its turn, unless one has no room. The stage START waits for nothing, and CLOSE does."""
        at_once = {"patience": 0} if stage == START else {}
        if turn.state == steps.START and self._is_half_started():
            return None if stage == START or self.lacking_room() else {"state": turn.state}
        if turn.state == steps.START and turn.member == self._first(stage):
            # The first to start sees to its own room in the same call, unless another has none.
            lacks = any(each["member"] != turn.member for each in self.lacking_room())
            return {"state": steps.PREPARE, **at_once} if lacks else {"state": steps.START, "together": True, **at_once}
        if turn.state == steps.FENCE:
            return {"state": turn.state} if self.lacking_room() else None
        if turn.state in (steps.READ, steps.PREPARE):
            return {"state": turn.state, **at_once}
        if self.lacking_room():
            return None
        # A head cannot come ready without its worker, so that wait is left to the host.
        is_stuck = not all(map(has_started, self.latest(steps.START, steps.RESTORE).values()))
        if is_stuck and (turn.again or turn.state == steps.RESTORE):
            return {"state": turn.state, "patience": 0}
        return {"state": turn.state, **({"await_units": True} if turn.again else {})}

    @property
    def is_current(self) -> bool:
        """Whether there is nothing to stop: the new workloads serve on every member, or a restart has no need to."""
        if self.rules.restarts:
            return self.healing_round.decision.action in (healing.LEAVE, healing.FINISH, healing.GIVE_UP)
        return [each.get("current") for each in self.latest(steps.COMPARE).values()] == [True] * len(self.members)

    @property
    def healing_round(self) -> healing.Round:
        return healing.Round(self.members, self.answers, self.rules.only_unready)

    @property
    def finishes(self) -> bool:
        """Whether a restart has found the pair's restore stalled, and takes that up."""
        return self.rules.restarts and self.healing_round.decision.action == healing.FINISH and not self._failed(DOWN)

    @property
    def _takes_any_record(self) -> bool:
        return self.role == "restore" or self.finishes

    @property
    def is_held(self) -> bool:
        return self.rules.stays_down and not self.failure(DOWN)

    def behind(self, stage: str) -> list[str]:
        """The members that did not get past it. Ansible lets the others go on, but their pair must not commit."""
        return [
            member for member in self.members if member in self.present and member not in self.passed.get(stage, ())
        ]

    def lacking_room(self) -> list[Answer]:
        """The answers of the members that have no room. One that cannot be reached keeps nobody down."""
        asked = [each for each in self.answers if each["state"] == steps.PREPARE or each.get("together")]
        latest = {each["member"]: each for each in asked}
        if len(latest) == len(self.to_restore()) and all(map(has_nothing_to_start, latest.values())):
            return []
        return [each for each in latest.values() if not (each.get("has_room") or each.get("unreachable"))]

    def failure(self, stage: str) -> list[str]:
        """Why the role cannot go on after this stage, as lines that name the members. Empty if it can."""
        if stage == TRIAL and self.behind(BODY):
            return [left_behind(self.behind(BODY), BODY)]
        if failed := self._failed(stage):
            latest = {each["member"]: each for each in self.answers if _step(each) == _step(failed[0])}
            return lines_of(list(latest.values()))
        if stage == DOWN and (unknown := self._why_no_such_model()):
            return [OwnSentence(unknown)]
        if stage == DOWN and self._is_short_of_serving():
            return self._too_few_serving()
        if stage in _LAST_STATE and not self.is_current:
            return lines_of(self.unanswered(_LAST_STATE[stage], self.members))
        return []

    def _down(self) -> list[Turn]:
        """List the way down. The whole pair is checked before any claim, so that it holds none while it waits."""
        members, draining = self.members, [member for member in self.members if member in self.with_drain]
        turns = [
            (steps.LOOK, members if self.rules.restarts or self.rules.switch_to else ()),
            (steps.EXAMINE, members if self.rules.only_unready else ()),
            (steps.TAKE, members[:1] if self.rules.only_unready else ()),
            (steps.COMPARE, members if self.role == "cutover" else ()),
            (steps.ABANDON, members if self.rules.switch_to else ()),
            (steps.CORDON, [member for member in members if member in self.with_slurm and members[1:]]),
            (steps.CHECK, members if members[1:] else ()),
            (steps.CLAIM, members),
            (steps.COUNT, members if self.rules.only_unready else ()),
            # After the claim, so that of two plays that run at once each sees the other's pair as taken.
            (steps.EXAMINE, itertools.chain(*self.rules.others) if self.rules.min_serving else ()),
            (steps.BEGIN_DRAIN, draining if draining[1:] else ()),
            (steps.DRAIN, draining),
            (steps.STOP, members),
            (steps.BEGIN_WORK, [member for member in members if member in self.with_work]),
        ]
        return [Turn(state, member) for state, own in turns for member in own]

    def _trial(self) -> list[Turn]:
        if self.is_current or self.behind(BODY):
            return []
        # A head may start its worker, so all have room first. The first to start sees to its own.
        order, compared = self.start_order, self.latest(steps.COMPARE)
        return [
            *(Turn(steps.CLEAR, member) for member in order[1:]),
            *(Turn(steps.TRY, member) for member in order),
            *(Turn(steps.TRY, member, True) for member in order if compared.get(member, {}).get("deferred")),
            *(Turn(steps.PROVE, member) for member in order),
        ]

    def _start(self) -> list[Turn]:
        if self._is_decided():
            proving = [Turn(steps.PROVE, member, True) for member in self.start_order if self.has_checks]
            return [*proving, *(Turn(steps.COMMIT, member) for member in self.members)]
        reading = [Turn(steps.READ, member) for member in self.start_order if self._takes_any_record]
        return [*reading, *self._starting(again=False)]

    def _close(self) -> list[Turn]:
        order, started = self.to_restore(), self.latest(steps.START)
        if self._is_half_started():
            turns = [
                *(Turn(steps.PREPARE, member, True) for member in order),
                *(Turn(steps.STOP_AGAIN, member) for member in self.members if member in order),
                *(Turn(steps.START, member) for member in order),
            ]
        elif self.lacking_room() or not started:
            turns = self._starting(again=bool(self.latest(steps.PREPARE)))
        else:
            # A worker can fail to start for as long as its head is down. And a member's probe may need a unit of its
            # peer's that waits behind another's probe.
            left = [member for member, each in started.items() if each.get("deferred") or not each.get("done")]
            turns = [Turn(steps.START, member, True) for member in left]
        only_cordoned = [
            member for member, each in self.latest(steps.CORDON).items() if each.get("done") and member not in order
        ]
        is_committed = all(self.latest(steps.COMMIT).get(member, {}).get("done") for member in order)
        fenced = {each["member"] for each in self.answers if each.get("fenced")} if self.lacking_room() else ()
        return [
            *([] if is_committed else turns),
            *(Turn(steps.RESTORE, member) for member in (*order, *only_cordoned)),
            *(Turn(steps.FENCE, member) for member in order if member in fenced and order[1:]),
            *(
                Turn(*each)
                for each in (self.healing_round.last_turns(self._failed(DOWN)) if self.rules.only_unready else ())
            ),
        ]

    def _starting(self, again: bool) -> list[Turn]:
        """List the starts. A head may start its worker, so they come once the work has ended and all have room."""
        order = self.to_restore()
        if not order[1:] and not self._takes_any_record:
            return []  # A lone host does it all as it closes.
        return [
            *(Turn(steps.PREPARE, member, again) for member in order[1:]),
            *(Turn(steps.START, member) for member in order),
        ]

    def _is_half_started(self) -> bool:
        """Whether a member has started by itself, so that its command will not start the worker that waits for it."""
        found = self.latest(steps.READ).values()
        is_split = any(each.get("awaits_peer") for each in found) and any(each.get("has_started") for each in found)
        return is_split or self.finishes

    def _first(self, stage: str) -> str | None:
        """The member whose start decides whether the pair's begins, in a stage that has prepared the others."""
        is_prepared = any(each["state"] == steps.PREPARE and each["stage"] == stage for each in self.answers)
        return self.to_restore()[0] if is_prepared else None

    def to_restore(self) -> list[str]:
        claimed = self.latest(steps.CLAIM)
        return [member for member in self.start_order if self._takes_any_record or member in claimed]

    def _is_decided(self) -> bool:
        return self.role == "cutover" and not self.is_current and not self.behind(CHECKS)

    def _to_roll_forward(self) -> list[str]:
        """The cutovers that any member has committed. One that was asked to and gave no answer may have."""
        committed = {
            each.get("committed", self.token) for each in self.answers if each["state"] in (steps.READ, steps.COMMIT)
        }
        return sorted(each for each in committed if each and (self.finishes or self.token in (None, each)))

    def _failed(self, stage: str) -> list[Answer]:
        own = [each for each in self.answers if each["stage"] == stage and not steps.STEPS[each["state"]].is_back]
        return [each for each in own if not each.get("done") and each["member"] in self.members]

    def _health_of(self, members: Sequence[str]) -> list[str | None]:
        examined = self.latest(steps.EXAMINE)
        return [examined.get(member, {}).get("health") for member in members]

    def _serving(self) -> list[Sequence[str]]:
        """The other pairs that were found ready. A worker may have no workload of its own."""
        return [pair for pair in self.rules.others if set(self._health_of(pair)) in ({"ready"}, {"ready", "empty"})]

    def _is_short_of_serving(self) -> bool:
        return len(self._serving()) < self.rules.min_serving

    def _too_few_serving(self) -> list[str]:
        others = [each for each in self.latest(steps.EXAMINE).values() if each["member"] not in self.members]
        return [
            f"Not taken down, since min_serving is {self.rules.min_serving}, "
            f"and {len(self._serving())} of the other {len(self.rules.others)} can be seen to serve.",
            *(f"{each['member']}: {each['msg']}" for each in others if each.get("health") != "ready"),
        ]

    def unanswered(self, state: str, members: Sequence[str]) -> list[Answer]:
        return [{"member": member, **NO_RESULT} for member in members if member not in self.latest(state)]

    def latest(self, *states: str) -> dict[str, Answer]:
        return {each["member"]: each for each in self.answers if each["state"] in states}


def unfinished_before(pairs: Sequence[Sequence[str]], host: str, lost: Sequence[str]) -> list[str]:
    """Find the lost hosts of the first pair that has any, if that pair takes its turn before the host's."""
    earlier = itertools.takewhile(lambda pair: host not in pair, pairs)
    return next(filter(None, ([each for each in lost if each in pair] for pair in earlier)), [])


def _step(answer: Answer) -> tuple[str, str]:
    return answer["stage"], answer["state"]


def left_behind(members: Sequence[str], stage: str) -> str:
    return OwnSentence(f"{', '.join(members)} did not get past {stage}, so the pair rolls back.")
