"""Taking a member out of service, waiting for its requests to end, and putting it back."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.errors import ReadError, Refused
from ..._core.quantities import span
from ..._state.record import CLAIMED, DrainProgress, Record
from ..._state.undo_steps import END_DRAIN
from ..context import VacateContext
from ..errors import Pending
from ..health import why_unready
from ..probe import TO_ANSWER, why_not_ready
from ..probe_options import Probe
from ..restore_plan import DRAIN
from .idleness import Idleness
from .options import DrainOptions

_BETWEEN_LOOKS = 1.0
AFTER_THE_DRAIN = 45.0  # With no stop by then, the member goes back in service.
_DEAD = "The server's probe already fails ({}), so its requests are not waited for."


class Drainer:
    """The way out of service. Each method raises Refused if the stop must not follow."""

    def __init__(self, context: VacateContext, drain: DrainOptions) -> None:
        self._context, self._store, self._machine = context, context.store, context.machine
        self._drain = drain

    def check(self, record: Record) -> None:
        """Refuse, before anything changes, unless the wait and `end` are possible."""
        drain = self._drain
        for key, calls in (("begin", drain.begin), ("idle", [drain.idle] if drain.idle else []), ("end", drain.end)):
            for program in (call.argv[0] for call in calls if call.argv):
                if not self._machine.can_run(program):
                    raise Refused(f"The command {program} of drain.{key} is no program on this host.")
        try:
            if drain.idle and drain.idle.url:
                Idleness(self._machine, drain.idle, drain.gauges).why_busy()
        except ReadError as error:
            if _serves(record) and not why_unready(self._context, self._context.plan.ready):
                raise Refused(f"There is no telling when it is idle: {error}. Nothing was stopped.") from None

    def begin(self, record: Record) -> None:
        """Take the member out of service. The server is judged first, since `begin` may make its probe fail."""
        if record.phase != CLAIMED or (record.drain and record.drain.has_begun):
            return
        until = self._machine.uptime() + self._drain.timeout
        with self._store.waiting():
            why_dead = self._why_dead(until)
        if why_dead and self._drain.idle:
            self._context.warnings.append(_DEAD.format(why_dead))
        progress = DrainProgress(until, is_over=bool(why_dead) or not self._drain.idle)
        stop_by = record.stop_by and max(record.stop_by, progress.until + AFTER_THE_DRAIN)
        record = self._context.store_plan(record, DRAIN).owing(END_DRAIN)._replace(drain=progress, stop_by=stop_by)
        self._store.save_durably(record)
        if problem := _make_calls(self._context, self._drain.begin):
            # The call may go to the dead server itself, which this vacate may be about to revive.
            if not (why_dead or (self._context.settings.units and not _serves(record))):
                raise Refused(f"The drain could not begin: {problem}.")
            self._context.warnings.append(f"The drain could not begin: {problem}. It goes on, since nothing serves.")
        self._store.save_durably(record._replace(drain=progress._replace(has_begun=True)))

    def await_idle(self, progress: DrainProgress, patience: float | None) -> None:
        """Wait until no request is in flight, or raise Pending once `patience` is spent."""
        if self._drain.idle is None or progress.is_over:
            return
        idleness, began = Idleness(self._machine, self._drain.idle, self._drain.gauges), self._machine.uptime()
        while True:
            try:
                why = idleness.why_busy()
            except ReadError as error:
                if self._has_died(progress.until):
                    return
                if error.permanent:
                    raise Refused(f"There is no telling when it is idle: {error}.") from None
                why = str(error)
            now = self._machine.uptime()
            if idleness.is_certain or (why and self._drain.idle.argv and self._is_down()):
                return
            if why and now >= progress.until:
                return self._time_is_up(why)
            if why and patience is not None and now - began >= patience:
                raise Pending(f"Draining, with {span(progress.until - now)} left: {why}.")
            self._store.pause(_BETWEEN_LOOKS)

    def _is_down(self) -> bool:
        """Whether its workloads have died. A member that has none may still carry its peer's requests."""
        record = self._store.state.record
        programs = [each.unit for each in record.units if each.listed and each.unit.is_program] if record else []
        found = self._context.workloads.status(programs)
        return bool(programs) and all(unit in found and found[unit].is_down for unit in programs)

    def _has_died(self, until: float) -> bool:
        record = self._store.state.record
        if self._is_down() or not (record and _serves(record)):
            return True
        why = self._why_dead(until)
        self._context.warnings += [_DEAD.format(why)] if why else []
        return bool(why)

    def _why_dead(self, until: float) -> str | None:
        """Ask the probe. One that may be queued behind the very requests that are to finish has the drain's time."""
        if self._context.asked.is_unready:
            return "the watchdog has found that"
        left = until - self._machine.uptime() if self._drain.idle else 0
        return why_unready(self._context, self._context.plan.ready, max(TO_ANSWER, left))

    def _time_is_up(self, why: str) -> None:
        problem = f"Not idle within {span(self._drain.timeout)}: {why}"
        if not self._drain.stops_anyway:
            raise Refused(f"{problem}. Raise drain.timeout, or set drain.on_timeout to stop.")
        self._context.warnings.append(f"{problem}. It is stopped all the same, as drain.on_timeout says.")


def end_drain(context: VacateContext, record: Record) -> None:
    """Put the member back in service. If the stored calls fail, a caller's own are tried as a correction."""
    stored, given = context.plan.drain_end, context.asked.plan.drain_end
    if (problem := _make_calls(context, stored)) and (given in ((), stored) or _make_calls(context, given)):
        raise Refused(f"It is not back in service, since the drain's end failed: {problem}.")
    context.store.note(record._replace(drain=None).no_longer_owing(END_DRAIN))


def _make_calls(context: VacateContext, calls: Sequence[Probe]) -> str | None:
    return next(filter(None, (why_not_ready(context.machine, call, call.timeout) for call in calls)), None)


def _serves(record: Record) -> bool:
    return any(each.unit.is_program for each in record.units)
