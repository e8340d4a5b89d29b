"""For how long a watcher stays on that no role has installed."""

from __future__ import annotations

from .._core.figures import NOTABLE
from .._core.times import parse_time
from .._state.ledger import Ledger
from .._state.record import ITS_CALLER, Outcome, State

_AFTER_A_CUT = 4 * 3600.0  # The play of a vacate that was cut short may go on.
_WHILE_LOADING = 1200.0  # A model can take this long to start before it takes its memory.
_BETWEEN_JOBS = 10.0


def cut_short(state: State, clock: float) -> list[str]:
    """List the tokens of the vacates whose bodies may still be running, though they have closed."""
    ended = (each for each in state.outcomes if each.by != ITS_CALLER and each.result != "withdrawn")
    return [each.token for each in ended if _age(each, clock) < _AFTER_A_CUT]


class Duty:
    def __init__(self, uptime: float) -> None:
        self._busy_until, self._loading_until = uptime + _BETWEEN_JOBS, 0.0
        self._lowest: float = float("inf")

    def goes_on(
        self, state: State, ledger: Ledger, only_jobs: bool, available: int, uptime: float, clock: float
    ) -> bool:
        """Take in the host as it is now, and tell whether the watcher is still needed."""
        if any(lease.jobs for lease in ledger.leases) or (not only_jobs and (state.record or ledger.leases)):
            self._busy_until = uptime + _BETWEEN_JOBS
        if only_jobs:
            return uptime < self._busy_until
        started = [each for each in state.outcomes if each.result not in ("withdrawn", "abandoned")]
        if started:
            self._loading_until = max(self._loading_until, uptime + _WHILE_LOADING - _age(started[0], clock))
        if state.record:
            self._lowest = float("inf")
        elif uptime < self._loading_until and available < self._lowest - NOTABLE:
            if self._lowest < float("inf"):
                self._loading_until = uptime + _WHILE_LOADING
            self._lowest = available
        return uptime < max(self._busy_until, self._loading_until) or bool(cut_short(state, clock))


def _age(outcome: Outcome, clock: float) -> float:
    """Count from its close. A clock that was set back must not keep the watcher on for ever."""
    return abs(clock - parse_time("closed_at", outcome.closed_at, clock))
