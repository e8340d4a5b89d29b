"""Command workloads as a runtime: three commands of the user's say whether it runs, stop it and start it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._core.errors import ReadError
from ..plans import CutoverPlan, Stopped, StopPlan
from ..runtime import Runtime, Status
from ..tools import Tools
from ..units import ACTIVE, INACTIVE, UnitName, definition_of
from .reader import Unclear, is_installed, is_running
from .scripts import Scripts, forget_doubts

UNFINISHED_STOP = "was being stopped"
_NO_PROGRAM = "has a running command that is no program on this host"


class Commands(Runtime):
    """The runtime of command workloads. See Runtime for what each method does."""

    def __init__(self, tools: Tools) -> None:
        self._machine, self._timeout, self._definitions, self._warnings = tools[:4]

    def status(self, units: Sequence[UnitName], strict: bool) -> dict[UnitName, Status]:
        found = {}
        for unit in units:
            try:
                found[unit] = self._status(unit)
            except ReadError:
                if strict:
                    raise
        return found

    def _status(self, unit: UnitName) -> Status:
        definition = definition_of(unit, self._definitions)
        if definition.running and not is_installed(self._machine, definition, definition.running[0]):
            return Status(unit, INACTIVE, True, defect=_NO_PROGRAM, trouble=_NO_PROGRAM)
        scripts = self._scripts(unit)
        if not self._runs(unit, if_unclear=False):
            scripts.set_doubt(False)
        elif not scripts.is_doubted:
            return scripts.with_progress(Status(unit, ACTIVE, False, active_since=0))
        return scripts.with_progress(_down(unit))

    def _runs(self, unit: UnitName, if_unclear: bool) -> bool:
        try:
            return is_running(self._machine, unit, definition_of(unit, self._definitions), self._timeout)
        except Unclear:
            return if_unclear

    def doubt(self, unit: UnitName) -> None:
        self._scripts(unit).set_doubt(True)

    def start_text(self, unit: UnitName) -> str:
        return self._scripts(unit).start_text()

    def clear_away(self) -> None:
        forget_doubts(self._machine)

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        fresh = [unit for unit in serving if unit not in recorded and not self._status(unit).is_down]
        for unit in (*fresh, *to_start):
            self._scripts(unit).check()
        return StopPlan(tuple(Stopped(unit, listed=True, scripted=True) for unit in fresh))

    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        new = [entry.unit for entry in plan.serving]
        retiring = tuple(unit for unit in serving if unit not in new)
        units = tuple(Stopped(unit, listed=True, scripted=True) for unit in new)
        return plan._replace(units=units, retiring=retiring), [
            *(f"{unit.title} will not start at boot, unless something of yours starts it." for unit in new),
            *(f"{unit.title} cannot be disabled: remove whatever starts it at boot." for unit in retiring),
        ]

    def runs_commands_at_stop(self, unit: UnitName) -> bool:
        return True

    def stop(self, units: Sequence[UnitName], timeout: float | None) -> None:
        """Stop those that run. A peer's command may have stopped one, and a stop with nothing to stop often fails."""
        for unit in units:
            scripts = self._scripts(unit)
            with scripts.stopping():
                try:
                    if self._runs(unit, if_unclear=True):
                        scripts.run_stop(timeout)
                except ReadError:
                    scripts.stop_is_over()
                    if self._runs(unit, if_unclear=False):
                        raise

    def in_the_way(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        return {each.unit: UNFINISHED_STOP for each in units if self._scripts(each.unit).is_being_stopped}

    def start(self, unit: UnitName, timeout: float | None) -> str | None:
        try:
            # In doubt it is started, but only once.
            is_new = not self._scripts(unit).was_started and definition_of(unit, self._definitions).running
            status = self.status([unit], strict=not is_new).get(unit, _down(unit))
            if status.defect:
                return status.defect
            if status.state == ACTIVE and status.trouble:
                self._warnings.append(f"{unit.title} is running, though it {status.trouble}.")
            self._scripts(unit).start(status, timeout)
        except (OSError, ReadError) as error:
            return f"could not be started ({error})"
        return None

    def log_of(self, unit: UnitName) -> list[str]:
        return self._scripts(unit).log()

    def _scripts(self, unit: UnitName) -> Scripts:
        return Scripts(self._machine, unit, definition_of(unit, self._definitions))


def _down(unit: UnitName) -> Status:
    return Status(unit, INACTIVE, True, trouble="is not running")
