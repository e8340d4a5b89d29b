"""What a role tells people of its turns on a pair."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.quantities import span
from .. import steps
from ..standing import giving_up
from . import healing
from .answers import Answer, OwnSentence, lines_of
from .progress import CHECKS, CLOSE, START, Progress, left_behind


def ending(progress: Progress, host: str) -> list[str]:
    """Why the role fails at its end on this host. One that has failed before keeps its own error, if it can."""
    if progress.is_held:
        return []
    if progress.rules.restarts and (decision := progress.healing_round.decision).action == healing.GIVE_UP:
        return [OwnSentence(f"{giving_up(', '.join(progress.members))} {decision.why}")]
    if lacking := progress.lacking_room():
        deadlines = [
            each["deadline_at"] for each in progress.answers if each.get("deadline_at") and each["stage"] == CLOSE
        ]
        held = (
            f" None starts by itself before {min(deadlines)}; at its deadline each judges only itself."
            if deadlines
            else ""
        )
        return [
            *lines_of(_in_start_order(progress, lacking)),
            f"No member was started; gpufleet.admission.restore starts them.{held}",
        ]
    closing = _in_start_order(
        progress, [*progress.latest(steps.RESTORE).values(), *progress.unanswered(steps.RESTORE, progress.to_restore())]
    )
    problem = lines_of(closing) if not all(each.get("done") for each in closing) else []
    if host not in progress.passed.get(CHECKS, ()):
        return problem
    return [
        *([left_behind(progress.behind(CHECKS), CHECKS)] if progress.behind(CHECKS) else progress.failure(START)),
        *problem,
    ]


def summary(progress: Progress, check_mode: bool = False) -> str:
    """What was down and for how long, or in check mode what would change."""
    would = [each for each in progress.answers if each["state"] in (steps.STOP, steps.COMMIT)]
    if would and (check_mode or progress.is_held):
        return " ".join([*lines_of(would), likely_outage(progress)]).rstrip()
    is_idle = progress.is_current and not progress.finishes
    if is_idle and progress.rules.restarts and progress.healing_round.decision.why:
        return progress.healing_round.decision.why
    last = progress.latest(steps.COMPARE, steps.EXAMINE) if is_idle else progress.latest(steps.RESTORE)
    # A member that refused the claim has nothing to say of a record.
    told = [each for each in last.values() if each.get("phase") or progress.is_current or progress.role == "restore"]
    answers = _in_start_order(progress, told)
    times = [
        f"{each['member']} {span(round(each['downtime']))}" for each in answers if each.get("downtime") is not None
    ]
    downtime = times and f"Downtime: {', '.join(times)}."
    mixture = progress.rules.restarts and progress.healing_round.mixture
    return " ".join(map(str, filter(None, [*lines_of(answers), downtime, mixture])))


def likely_outage(progress: Progress) -> str:
    """Say how long the outage is likely to be, if the members know."""
    times = [each["last_start"] for each in progress.answers if each.get("last_start") is not None]
    if not times or progress.rules.stays_down:
        return ""
    return f"The last start took {span(max(1, round(max(times))))}, so the outage is likely to last about that long."


def _in_start_order(progress: Progress, answers: Sequence[Answer]) -> list[Answer]:
    return sorted(answers, key=lambda each: progress.start_order.index(each["member"]))
