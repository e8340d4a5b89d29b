"""A member's part in the watchdog's work: it says how it stands, keeps the count, and tells its owner."""

from __future__ import annotations

import re
from typing import Any

from .._core.errors import Refused
from .._gate.admission import judge_ownership
from .._gate.events import Event
from .._state.record import State, WatchdogNotes
from .context import VacateContext
from .health import last_start, read_workloads, why_unready
from .standing import MOST_RESTARTS, NOT_READY, STALLED, THE_WATCHDOG, UNDER_WAY, WINDOW, giving_up, standing_of

RESTART, GAVE_UP, STUCK = "watchdog_restart", "watchdog_gave_up", "watchdog_stuck"  # Its events.
_AT_WORK = 1800.0  # For so long a watchdog that has died keeps the others away.


class Watchdog:
    def __init__(self, context: VacateContext, check_mode: bool) -> None:
        self._context, self._store, self._machine = context, context.store, context.machine
        self._is_watchdog, self._check_mode = context.store.who == THE_WATCHDOG, check_mode

    def look(self) -> dict[str, Any]:
        """Say all that can be said without a probe."""
        state, now = self._store.state, self._machine.moment()
        record, notes = state.record, state.watchdog
        standing = record and standing_of(record, self._is_watchdog)
        if record and standing == STALLED and record.obstacle == (NOT_READY,) and self._answers_now():
            standing = UNDER_WAY
        found: dict[str, Any] = {"record": standing, "problem": record and record.problem}
        found["is_unstarted"] = bool(record and not record.starting)
        found["is_taken"] = notes.taken_in == now.boot and now.uptime < notes.taken_until
        if (
            self._is_watchdog
            and not (verdict := judge_ownership(self._context.settings, self._context.request)).admitted
        ):
            raise Refused(verdict.msg)
        if not record and (self._is_watchdog or self._context.settings.models):
            found.update(self._of_the_workloads())
        found.update(restarts=len(self._recent(notes)), has_given_up=notes.has_given_up, has_told=bool(notes.told))
        return {**found, "booted_ago": self._machine.uptime() - now.booted_at, "mark": _mark(state)}

    def take_pair(self, mark: str) -> bool:
        """Keep other watchdogs away. Tells whether nobody has acted on the host since the look that gave `mark`."""
        if self._check_mode:
            return True
        self._machine.check_root()
        now = self._machine.moment()
        mine: dict[str, Any] = {"taken_in": now.boot, "taken_until": now.uptime + _AT_WORK}

        def taken(state: State) -> State:
            return state._replace(watchdog=state.watchdog._replace(**mine)) if _mark(state) == mark else state

        self._store.amend(taken)
        return self._store.state.watchdog.taken_until == now.uptime + _AT_WORK

    def note_loaded(self, uptime: float) -> None:
        """Remember that the workloads have answered, so that a hang soon after their start is not taken for loading."""
        self._note(loaded_in=self._machine.boot_id(), loaded_by=uptime)

    def count(self, why: str) -> None:
        restarts = (*self._recent(self._store.state.watchdog), self._machine.clock())
        if self._note(restarts=restarts, told=None):
            self._log(RESTART, f"The watchdog restarts {self._whom} (try {len(restarts)} of {MOST_RESTARTS}). {why}")

    def give_up(self, why: str) -> None:
        if self._note(has_given_up=True):
            self._log(GAVE_UP, f"{giving_up(self._whom)} {why}")

    def leave(self, trouble: str | None, releases: bool) -> None:
        """End a round. The owner hears of a trouble once, for as long as it lasts."""
        record = self._store.state.record
        if trouble and record and not record.restored_by:
            trouble = None  # Whoever has the host may well have rebooted its peer.
        told, before = trouble and re.sub(r"[0-9.]+", "", trouble), self._store.state.watchdog.told
        if self._note(told=told, **({"taken_in": None} if releases else {})) and told not in (None, before):
            self._log(STUCK, f"The watchdog cannot help {self._whom}. {trouble}", is_the_pairs=False)

    def forget(self) -> None:
        """Begin the count anew, once somebody else has brought the pair back."""
        if not self._is_watchdog and self._machine.uid() == 0:
            self._note(restarts=(), has_given_up=False, told=None)

    def _of_the_workloads(self) -> dict[str, Any]:
        reading = read_workloads(self._context)
        programs = [unit for unit in reading.units if unit.key.is_program]
        runs = sorted({unit.model for unit in programs if unit.running and unit.model})
        found = {"model": reading.model, "models_running": runs}
        if not self._is_watchdog:
            return found
        if runs and reading.model != self._store.state.model and not self._check_mode:
            # A command workload leaves no sign that it ran before a boot.
            self._store.amend(lambda state: state if state.record else state._replace(model=reading.model))
        up = self._context.workloads.status(unit.key for unit in programs if unit.running).values()
        started = last_start(self._context, [each.active_since for each in up]) if up else 0
        takes_part = not programs or any(unit.expected or unit.running for unit in programs)
        return {**found, "started_ago": started and self._machine.uptime() - started, "takes_part": takes_part}

    def _answers_now(self) -> bool:
        """Tell whether the probe that a restore has given up on passes after all. The host is then about to close."""
        return not why_unready(self._context, self._context.plan.probe_of(self._store.record.committed))

    def _recent(self, notes: WatchdogNotes) -> tuple[float, ...]:
        """List the restarts that count. All that have failed to close the open record do, however long ago."""
        record, now = self._store.state.record, self._machine.clock()
        return tuple(
            each
            for each in notes.restarts
            if abs(now - each) < WINDOW or (record and self._machine.timestamp(each - now) >= record.opened_at)
        )

    def _note(self, **changes: Any) -> bool:
        """Save the changes, and tell whether there were any."""
        notes = self._store.state.watchdog
        if self._check_mode or notes._replace(**changes) == notes:
            return False
        self._machine.check_root()
        self._store.amend(lambda state: state._replace(watchdog=state.watchdog._replace(**changes)))
        return True

    @property
    def _whom(self) -> str:
        members = self._context.options.get("members") or ()
        return f"the pair {', '.join(members)}" if members[1:] else "this host"

    def _log(self, event: str, msg: str, is_the_pairs: bool = True) -> None:
        """Log it. Every member has the pair's events in its history, but the first one speaks for all."""
        options = self._context.options
        is_echo = is_the_pairs and options.get("member") in (options.get("members") or ())[1:]
        details = {"pair": options.get("members"), "quiet": is_echo or None}
        self._machine.log(Event(event, msg, THE_WATCHDOG, self._context.request.subject, None, details, True).entry())


def _mark(state: State) -> str:
    """Give what changes whenever somebody acts on the host."""
    return f"{state.record and state.record.token} {state.closed[:1]} {state.watchdog.taken_until}"
