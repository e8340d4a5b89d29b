"""What the vacate and the cutover ask of whatever runs the serving units."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from .plans import CutoverPlan, StartPlan, Stopped, StopPlan
from .units import UnitName

SETTLE_TIMEOUT, START_TIMEOUT = 120.0, 1200.0

Failures = dict[UnitName, str]  # What became of each unit, such as "died and was restarted".


class Status(NamedTuple):
    own_name: UnitName  # It may have been asked for by an alias, or by its user's uid.
    state: str
    is_down: bool  # And no start is queued.
    is_busy: bool
    active_since: float | None  # As an uptime.
    defect: str | None  # Why it could not be started, such as "does not exist".


class Runtime(Protocol):
    """A call that fails raises ReadError, unless it returns Failures. A plan changes nothing, and may raise Refused."""

    def runs(self, unit: UnitName) -> bool:
        """Whether the unit is one of this runtime's. The other methods are given no others."""

    def status(self, units: Sequence[UnitName], strict: bool) -> dict[UnitName, Status]:
        """Unless `strict`, a unit that gets no answer is left out, so that it cannot keep the others down."""

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        """What would go down with `serving`, or to make way for `to_start`, and is not yet `recorded`."""

    def plan_start(self, units: Sequence[UnitName], kept_down: Collection[UnitName]) -> StartPlan:
        """For the units of `start_units`, which may bring up none of `kept_down`."""

    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        """Complete a plan that has the new units, and as its `units` what is stopped. Returns warnings with it."""

    def runs_commands_at_stop(self, unit: UnitName) -> bool:
        """Such a stop may end processes that are not the unit's own."""

    def advice_on_stop(self, unit: UnitName) -> str:
        """How to make its stop end what it has started elsewhere, as the end of a sentence."""

    def started_by_stop(self, units: Sequence[UnitName]) -> list[UnitName]:
        """The idle units that the stop of these may set off."""

    def stop(self, units: Sequence[UnitName], timeout: float | None) -> None:
        """With no timeout it allows SETTLE_TIMEOUT, or the longest of the units' own."""

    def in_the_way(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        """What must stop before these can start, and why."""

    def start(self, unit: UnitName) -> str | None:
        """Begin its start, or return why that was turned down."""

    def start_and_wait(self, unit: UnitName, timeout: float | None) -> None:
        """With no timeout it allows START_TIMEOUT, or the unit's own if that is longer."""

    def watch(self, units: Sequence[UnitName], stable_for: float, timeout: float | None) -> Failures:
        """Read each unit until it has stayed active. The timeout is as for `start_and_wait`."""

    def to_catch_up(self, triggers: Sequence[Stopped]) -> list[UnitName]:
        """The units to run once, without which these triggers would never fire again."""

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        """None where that is not the unit's own to set."""

    def check_can_boot(self, unit: UnitName) -> None:
        """Raises ReadError unless a boot could start it."""

    def set_boot(self, unit: UnitName, starts: bool) -> None:
        """It starts and stops nothing."""

    def log_of(self, unit: UnitName) -> list[str]:
        """Its last lines."""
