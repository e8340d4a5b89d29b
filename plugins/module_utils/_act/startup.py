"""Bringing a set of units up: the old ones in a restore, or the new ones in a cutover's trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._model.bracket import Probe
from .._model.errors import Refused
from .._model.quantities import span
from .._model.record import Stopped
from .._model.units import UnitName
from .probe import why_not_ready
from .step import Step

# Seconds after which the host carries on by itself. Where a unit failed, trying again at once would wear it out.
RETRY_SOON, RETRY_LATE = 2.0, 30.0

_LONGEST_ATTEMPT, _SHORTEST_ATTEMPT, _BETWEEN_ATTEMPTS = 30.0, 2.0, 1.0


class Unfinished(Refused):
    """The units are not up and ready. The logs of the culprits may say why."""

    def __init__(self, problem: str, retry_in: float, culprits: tuple[UnitName, ...] = ()) -> None:
        super().__init__(problem)
        self.retry_in = retry_in
        self.culprits = culprits


class NotYetReady(Refused):
    """The probe has time left, but this call has not."""


class Startup:
    """Each method raises Unfinished, after it has tried every unit."""

    def __init__(self, step: Step, units: Sequence[Stopped], heading: str) -> None:
        self._step, self._systemd, self._machine = step, step.systemd, step.machine
        self._heading = heading
        self.main = [stopped for stopped in units if not stopped.start_last]
        self._last = [stopped for stopped in units if stopped.start_last]

    def start(self) -> None:
        """Those that look up as well: one may have a stop still queued, which this replaces."""
        self._start(self.main, self._step.bracket.stable_for)

    def start_triggers(self) -> None:
        self._start(self._last, 0)

    def await_ready(self, probe: Probe | None, ready_by: float) -> None:
        """Or raise NotYetReady, once this call's patience is spent."""
        start, patience = self._machine.uptime(), self._step.bracket.patience
        while True:
            self._raise_for(self._watch(self.main, self._step.bracket.stable_for))
            seconds = max(_SHORTEST_ATTEMPT, min(_LONGEST_ATTEMPT, ready_by - self._machine.uptime()))
            why = probe and why_not_ready(self._machine, probe, seconds)
            if probe is None or why is None:
                return
            now = self._machine.uptime()
            if now >= ready_by:
                services = tuple(each.unit for each in self.main if each.unit.kind == "service")
                raise Unfinished(f"Not ready within {span(probe.timeout)}: {why}.", RETRY_SOON, services)
            if patience is not None and now - start >= patience:
                raise NotYetReady(f"Not ready yet, with {span(ready_by - now)} left: {why}.")
            self._machine.sleep(_BETWEEN_ATTEMPTS)

    def _start(self, units: Sequence[Stopped], stable_for: float) -> None:
        refused = self._systemd.start(stopped.unit for stopped in units)
        self._raise_for({**refused, **self._watch([each for each in units if each.unit not in refused], stable_for)})

    def _watch(self, units: Sequence[Stopped], stable_for: float) -> dict[UnitName, str]:
        steady = [stopped.unit for stopped in units if stopped.steady]
        return self._systemd.watch(steady, stable_for, self._step.bracket.start_timeout)

    def _raise_for(self, failures: Mapping[UnitName, str]) -> None:
        if failures:
            problem = "; ".join(f"{unit} {trouble}" for unit, trouble in failures.items())
            raise Unfinished(f"{self._heading}: {problem}.", RETRY_LATE, tuple(failures))
