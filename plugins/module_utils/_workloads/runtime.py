"""What the vacate and the cutover ask of whatever runs the serving units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .plans import CutoverPlan, SavedPolicy, StartEffects, StartPlan, Stopped, StopPlan, Upgrade
from .units import WHOLE_PROJECT, Run, Unit, UnitName

SETTLE_TIMEOUT, START_TIMEOUT = 120.0, 1200.0
ANSWER_TIME, LOG_LINES = 60.0, 10
STANDS_FOR = 300  # The fence's process has to ask for more time within this many seconds.

Failures = dict[UnitName, str]  # What became of each unit, such as "died and was restarted".


class Status(NamedTuple):
    own_name: UnitName  # It may have been asked for by an alias, or by its user's uid.
    state: str
    is_down: bool  # And no start is queued.
    is_busy: bool = False
    active_since: float | None = None  # As an uptime.
    defect: str | None = None  # Why it could not be started, such as "does not exist".
    trouble: str | None = None  # Why a start that was begun will come to nothing, such as "is failed".
    start_timeout: float = START_TIMEOUT  # Or its own, if that is longer.
    stop_timeout: float = SETTLE_TIMEOUT  # Likewise.
    health: str | None = None  # What its own health check says, while that is not `healthy`.
    asks_for_gpu: bool = False
    own_exit: int | None = None  # The exit code of a Compose service that has ended by itself, as a one-shot does.
    is_retried: bool = False  # If it dies, its engine starts it again, and has not yet done so too often.
    start_failed_at: float | None = None  # The uptime at which its start command exited with an error.


class Sleeper(NamedTuple):
    """What an engine that is down would start if it were started."""

    unit: UnitName
    project: str | None = None
    may_be_a_model: bool = True
    was_stopped: bool = False  # Somebody stopped it, so it did not go down with its engine.
    last_run: Run | None = None

    def stands_for(self, unit: UnitName) -> bool:
        """Tell whether this is that unit, or a container of that project."""
        name = self.project if unit.project == WHOLE_PROJECT else self.unit.name
        return unit.runtime == self.unit.runtime and unit.names(name)

    def ran_at(self, clock: float | None) -> bool:
        return bool(clock and self.last_run and self.last_run.start < clock < self.last_run.end)


def last_lines(log: str) -> list[str]:
    return [line[:500] for line in log.splitlines()[-LOG_LINES:]]


class Runtime(ABC):
    """Reads, stops and starts one kind of unit.

    A call that fails raises ReadError, unless it returns a reason. A plan changes nothing, and may raise Refused.
    Each method is given this runtime's own units and no others. Those with a body here are optional.
    """

    is_up_once_started = False  # A start that has ended leaves no health check and no command to wait for.
    has_health_checks = False
    has_engine = False  # Something runs its units, and starts some of them whenever it starts itself.
    grace_for_intruders: float | None = None  # The time to stop for one that was started behind the fence.

    @abstractmethod
    def status(self, units: Sequence[UnitName], strict: bool) -> dict[UnitName, Status]:
        """Read each unit. Unless `strict`, one that gets no answer is left out, so that it keeps no other down."""

    @abstractmethod
    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        """Plan what would go down with `serving`, or to make way for `to_start`, and is not yet `recorded`."""

    @abstractmethod
    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        """Complete a plan that has the new workloads, and as its `units` what is stopped. Returns warnings with it."""

    @abstractmethod
    def runs_commands_at_stop(self, unit: UnitName) -> bool:
        """Tell whether its stop runs commands, which may end processes that are not its own."""

    @abstractmethod
    def stop(self, units: Sequence[UnitName], timeout: float | None) -> None:
        """Stop them in this order. With no timeout it allows SETTLE_TIMEOUT, or the longest of the units' own."""

    @abstractmethod
    def in_the_way(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        """Find what must stop before these can start, and why."""

    @abstractmethod
    def start(self, unit: UnitName, timeout: float | None) -> str | None:
        """Begin its start, or return why that was turned down. With no timeout it allows START_TIMEOUT."""

    @abstractmethod
    def log_of(self, unit: UnitName) -> list[str]:
        """Give the last lines of its log."""

    def own_names(self, units: Sequence[UnitName]) -> dict[UnitName, UnitName]:
        """Give each unit's own name, which is another where it is listed by an alias."""
        return {unit: unit for unit in units}

    def check_comes_back(self, unit: Unit, on_gpus: Collection[int], tolerated: Collection[int]) -> None:
        """Raise Refused unless a start would bring back what serves in it, as its GPU processes do unless tolerated."""
        return

    def comes_up_with(self, unit: UnitName, owner: UnitName) -> bool:
        """Tell whether the start of the unit that runs it would start it, even though it was stopped."""
        return False

    def advice_on_stop(self, unit: UnitName) -> str | None:
        """Say how to make its stop end what it has started elsewhere. None if it keeps to its own processes."""
        return None

    def start_effects(self, units: Sequence[UnitName]) -> dict[UnitName, StartEffects]:
        """Tell what the start of each would do to other units."""
        return dict.fromkeys(units, StartEffects())

    def plan_start(self, units: Sequence[UnitName], kept_down: Collection[UnitName]) -> StartPlan:
        """Plan the start of `start_units`, which may bring up none of `kept_down`."""
        raise NotImplementedError

    def start_and_wait(self, unit: UnitName, timeout: float | None) -> None:
        """Start one of `start_units`, and wait. With no timeout it allows START_TIMEOUT, or its own if longer."""
        raise NotImplementedError

    def plan_upgrade(self, units: Sequence[Stopped], files: Sequence[str], undoes: bool) -> Upgrade:
        """Plan how changes to these files reach these units. With `undoes` the caller has a rollback of their own."""
        return Upgrade()

    def upgrade(self, plan: Upgrade, back: bool, timeout: float | None) -> None:
        """Make the files take effect, and start nothing. With `back` they are the old ones again."""
        return

    def with_new_needs(self, plan: Upgrade, units: Sequence[Stopped]) -> list[Stopped]:
        """Add to a trial's units, which may be of any runtime, those that the upgrade has made them need."""
        return list(units)

    def start_text(self, unit: UnitName) -> str | None:
        """Give the commands and scripts that start it, unless that is the engine alone. They can hold secrets."""
        return None

    def keep_copy(self, unit: UnitName, launcher: str | None, for_upgrade: bool) -> None:
        """Save what it takes to make it again, while it runs. `launcher` is the `start_text` of what starts it."""
        return

    def keep_copy_of_stopped(self, unit: UnitName) -> None:
        """Save what it takes to make it again, for one that is down and that a cutover is to start."""
        return

    def prepare_start(self, unit: UnitName, launcher: str | None, may_remake: bool) -> None:
        """Put it where its start expects it. With `may_remake`, one that is gone is made from its copy."""
        return

    def try_another_way(self, unit: UnitName, launcher: str | None, may_remake: bool) -> bool:
        """After a failed start, change what may have been the cause, and tell whether there was anything."""
        return False

    def clear_away(self) -> None:
        """Remove all that was kept for the record that has closed."""
        return

    def doubt(self, unit: UnitName) -> None:
        """If it has been stopped and only its own word says that it runs, read it as down until it is started."""
        return

    def started_by_stop(self, units: Sequence[UnitName]) -> list[UnitName]:
        """Find the idle units that the stop of these may set off."""
        return []

    def to_catch_up(self, triggers: Sequence[Stopped]) -> list[UnitName]:
        """Find the units to run once, without which these triggers would never fire again."""
        return []

    def sleepers(self, units: Sequence[UnitName]) -> list[Sleeper]:
        """Find what `wake` would bring up. It never fails: what cannot be read stands as one that may be a model."""
        return []

    def find_live(self, units: Sequence[UnitName]) -> dict[str, UnitName]:
        """Find, by cgroup, those that run and can be killed without harm. It is cheap enough for every poll."""
        return {}

    def wake(self, units: Sequence[UnitName]) -> None:
        """Start whatever runs these, if that is down and can be started. It may bring up others of its own."""
        return

    def disable_restarts(self, saved: SavedPolicy) -> None:
        """Keep the runtime from starting it again by itself."""
        return

    def enable_restarts(self, saved: SavedPolicy) -> None:
        """Undo `disable_restarts` just before its start, while a change can do it no harm."""
        return

    def must_stop_for(self, saved: SavedPolicy) -> bool:
        """Tell whether it runs, and could not safely get this policy back while it does."""
        return False

    def prepare_boot(self, unit: UnitName) -> None:
        """Have a boot start it, if that could not safely be set once it runs."""
        return

    def put_back_policy(self, saved: SavedPolicy, may_wake: bool) -> None:
        """Undo `disable_restarts`. Only with `may_wake` may it start the runtime for that."""
        return

    def stays_down_with(self, saved: SavedPolicy) -> bool:
        """Tell whether, once it is stopped and has this policy back, a boot would leave it down."""
        return True

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        """Tell whether a boot starts it. None where that is not the unit's own to set."""
        return None

    def check_can_boot(self, unit: UnitName) -> None:
        """Raise ReadError unless a boot could start it."""
        return

    def set_boot(self, unit: UnitName, starts: bool) -> None:
        """Set whether a boot starts it. Nothing starts or stops now."""
        return
