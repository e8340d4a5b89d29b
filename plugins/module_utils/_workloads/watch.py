"""Reading units that have been started, until they have stayed active."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from .._os.machine import Machine
from .runtime import Failures, Status
from .units import UnitName

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.2
_TO_ANSWER_AGAIN = 30.0  # As after a restart of whatever runs them.


def watch(
    machine: Machine,
    read: Callable[[Sequence[UnitName]], Mapping[UnitName, Status]],
    timeouts: Mapping[UnitName, float | None],
    stable_for: float,
    pause: Callable[[float], None],
) -> Failures:
    """Watch the units in `timeouts` come up. Where that has None, the unit's own time to start counts."""
    start, seconds = machine.uptime(), _SHORTEST_POLL
    waiting, answered = list(timeouts), dict.fromkeys(timeouts, start)
    failures: Failures = {}
    first_seen: dict[UnitName, tuple[float, float]] = {}
    while waiting:
        # Those that have passed are read too: one may yet fall with another.
        units = [unit for unit in timeouts if unit not in failures]
        found, now, waiting = read(units), machine.uptime(), []
        for unit in units:
            status = found.get(unit)
            since = status.active_since if status else None
            if status and status.is_retried and first_seen.get(unit, (since,))[0] != since:
                del first_seen[unit]
            if status is None:
                trouble = "could not be read back" if now - answered[unit] >= _TO_ANSWER_AGAIN else None
            elif since is not None and first_seen.setdefault(unit, (since, now))[0] != since:
                trouble = "died and was restarted"
            else:
                answered[unit], trouble = (
                    now,
                    None if status.is_retried and not status.start_failed_at else status.trouble,
                )
                if not trouble and since is None and now - start >= (timeouts[unit] or status.start_timeout):
                    trouble = f"is still {status.state} at start_timeout"
            if trouble:
                failures[unit] = trouble
            elif since is None or now - min(first_seen[unit]) < stable_for:
                waiting.append(unit)
        pause(seconds if waiting else 0)
        seconds = min(2 * seconds, _LONGEST_POLL)
    return failures
