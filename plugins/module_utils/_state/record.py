"""A host's vacate record, as a state machine, and the state file that holds it.

    vacate:   claimed -> stopping -> vacated -------------------------> restoring -> started -> closed
    cutover:  claimed -> stopping -> vacated -> trying -> committing -> restoring -> started -> closed

Each phase is saved before the work that it names begins, so whoever finds a record knows what may
have been done. From every phase the way on is to restore. Committing swaps the record's units for their
successors, so the same restore rolls back before it and forward after it.

What the restore must do besides starting the units is listed in `undo`, also before the work that it undoes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._core.figures import Moment
from .._workloads.plans import CutoverPlan, Footprint, SavedPolicy, Sizes, Stopped
from .._workloads.units import ServingUnit, UnitName
from . import undo_steps

CLAIMED = "claimed"  # The restore is armed, and nothing has been stopped.
STOPPING = "stopping"  # Any recorded unit may be down.
VACATED = "vacated"  # The host was read as vacant, and is the caller's.
TRYING = "trying"  # The successors may be up, and nothing about them is permanent.
COMMITTING = "committing"  # The successors are the units now, and there is no way back.
RESTORING = "restoring"  # The body's work is being ended, and the units started.
STARTED = "started"  # The units are up; the probe and the triggers remain.

_NEXT = {
    CLAIMED: (STOPPING, RESTORING),
    STOPPING: (VACATED, RESTORING),
    VACATED: (STOPPING, TRYING, COMMITTING, RESTORING),
    TRYING: (COMMITTING, RESTORING),
    COMMITTING: (RESTORING,),
    RESTORING: (STARTED,),
    STARTED: (RESTORING,),
}

# Who began a restore. Only the first is the vacate's own ending. The last is the host, for a claim that has lapsed.
ITS_CALLER, OPERATOR, DEADLINE, BOOT, NO_STOP = "bracket", "operator", "deadline", "boot", "no_stop"

FOR_JOBS = "queue-"  # The token of a vacate begins so if it lasts as long as the jobs with --vacate do.

OUTCOMES_KEPT = 10
TOKENS_KEPT = 1000


class Levels(NamedTuple):
    """What was available around the stop. The rise is the size of what was stopped, whoever held it and however."""

    before: Sizes
    attributed: Sizes  # What the units' own processes were seen to hold.
    unaccounted: int | None  # Of the host's memory, before the stop.
    vacant: Sizes | None = None  # None unless the host came vacant.


class UnattributedProcess(NamedTuple):
    """A GPU process that was in no recorded unit. It may be a container that one of them started."""

    pid: int
    cgroup: str | None
    footprint: Footprint


class CutoverAttempt(NamedTuple):
    """A cutover that was tried here. A pair is split where only some members have committed it."""

    id: str
    start_order: tuple[str, ...]
    serving: tuple[ServingUnit, ...]
    committed: bool
    model: str | None = None


class Fence(NamedTuple):
    """While it stands, nothing but the collection can start these units."""

    units: tuple[UnitName, ...] = ()  # Empty until it is first raised.
    lifted_in: str | None = None  # A boot. In any other it stands again, until the memory guard has passed.
    sweeps: bool = False  # The record's own stop is over, so whatever is up was started by somebody else.
    lead: float = 0  # How long before `due` the host lifts it, for a peer that starts first.
    grown_at: tuple[int, ...] = ()  # How many units it had each time that it was raised around more.

    @property
    def parts(self) -> list[tuple[UnitName, ...]]:
        """The units, in the groups in which they were fenced."""
        return [self.units[low:high] for low, high in zip((0, *self.grown_at), (*self.grown_at, None))]


class Reboot(NamedTuple):
    """The deadline of a record that outlasts a reboot, on the two clocks that another boot has."""

    clock: float
    since_boot: float


class DrainProgress(NamedTuple):
    """How far the member is on its way out of service."""

    until: float  # The uptime at which the drain's timeout ends.
    has_begun: bool = False  # `begin` has succeeded.
    is_over: bool = False  # There is nothing more to wait for.


class Record(NamedTuple):
    token: str
    subject: str | None
    holder: str | None
    start_order: tuple[str, ...]  # The members of the pair.
    opened_at: str
    opened_boot: str
    boot: str  # The boot that `due` and `ready_by` count from.
    due: float  # The uptime at which the host takes over.
    deadline_at: str
    phase: str = CLAIMED
    undo: tuple[str, ...] = ()  # The undo steps that it owes, in order.
    units: tuple[Stopped, ...] = ()  # In start order.
    outside_processes: tuple[UnattributedProcess, ...] = ()
    margin: int = 0  # Kept free beside the units' footprint.
    keep_down: tuple[UnitName, ...] = ()  # Down before, and pulled in by a recorded unit.
    helpers: tuple[UnitName, ...] = ()  # Started for the body.
    had_outage: bool = False  # Something was stopped here, or had to be started.
    succession: CutoverPlan | None = None
    committed: bool = False
    restored_by: str | None = None
    ready_by: float | None = None
    problem: str | None = None
    culprits: tuple[UnitName, ...] = ()  # Whose logs explain the problem.
    format: int = 2  # Of the file. A record keeps the one that it was opened in, and format 1 has none of these:
    opened_uptime: float | None = None
    stopped_uptime: float | None = None
    levels: Levels | None = None
    starting: bool = False  # The restore has found room for the whole set, and begun to start it.
    saved_policies: tuple[SavedPolicy, ...] = ()
    reason: str | None = None
    is_hold: bool = False  # Its holder's own work passes without the token.
    is_open: bool = False  # Everybody's does.
    stopped_clock: float | None = None
    cleared: bool = False  # A cutover has found room for the successors.
    fence: Fence | None = None
    reboot: Reboot | None = None
    drain: DrainProgress | None = None
    planned: tuple[str, ...] | None = None  # The keys of its restore plan. None if an older release has opened it.
    stop_by: float | None = None  # The uptime at which a claim that no stop has followed is withdrawn.
    rollback_done: int = 0  # How many of the rollback's commands have succeeded.
    obstacle: tuple[str, ...] = ()  # What the problem is about: its kind, and then whom it blames.
    bystanders: tuple[int, ...] = ()  # Small GPU processes that have outlived the stop of a restart.
    failure: str | None = None  # Why the way down, or a trial, failed here. Unlike `problem`, it stays.
    started_clock: float | None = None  # When the latest start began.
    time_to_ready: float | None = None  # From then on.

    def owing(self, *steps: str) -> Record:
        return self._replace(undo=tuple(step for step in undo_steps.IN_ORDER if step in (*self.undo, *steps)))

    def no_longer_owing(self, *steps: str) -> Record:
        return self._replace(undo=tuple(step for step in self.undo if step not in steps))

    def has_lapsed(self, now: Moment) -> bool:
        """Whether its caller should have come to the stop by now."""
        return self.phase == CLAIMED and self.stop_by is not None and now.uptime >= self.stop_by

    def moved(self, phase: str, **changes: Any) -> Record:
        if phase != self.phase and phase not in _NEXT[self.phase]:
            raise ValueError(f"a record cannot go from {self.phase} to {phase}")
        return self._replace(phase=phase, **changes)

    def admits(self, caller: str | None) -> bool:
        """Tell whether it is a hold that lets this caller's work pass without the token."""
        return self.is_hold and (self.is_open or bool(caller and caller == self.holder))

    def is_vacated_for(self, token: str | None) -> bool:
        return self.token == token and self.phase == VACATED

    def seconds_left(self, now: Moment) -> float:
        if now.boot == self.boot:
            return max(0.0, self.due - now.uptime)
        if self.reboot and self.phase == VACATED:
            return max(0.0, min(self.reboot.clock - now.clock, now.booted_at + self.reboot.since_boot - now.uptime))
        return 0.0

    def in_this_boot(self, now: Moment) -> Record:
        """Bring the record into this boot. After a reboot nothing that is up has been started by this record."""
        if now.boot == self.boot:
            return self
        due = now.uptime + self.seconds_left(now)
        return self._replace(boot=now.boot, due=due, ready_by=None).with_fence(sweeps=True)

    def is_fenced(self, boot: str) -> bool:
        return bool(self.fence and self.fence.units and self.fence.lifted_in != boot)

    def is_swept(self, boot: str) -> bool:
        """Whether the fence stops whatever it finds up."""
        return bool(self.fence and self.is_fenced(boot) and (self.fence.sweeps or self.boot != boot))

    def with_fence(self, **changes: Any) -> Record:
        return self._replace(fence=self.fence and self.fence._replace(**changes))

    def downtime(self, now: Moment) -> float | None:
        """The seconds since the stop."""
        if self.stopped_uptime is None or not self.units:
            return None
        if self.opened_boot == now.boot:
            return round(now.uptime - self.stopped_uptime, 1)
        return self.stopped_clock and round(max(0, now.clock - self.stopped_clock), 1)

    def ready_at(self, clock: float) -> Record:
        """Note how long the start has taken, unless that is known."""
        if self.started_clock is None or self.time_to_ready is not None:
            return self
        return self._replace(time_to_ready=round(max(0, clock - self.started_clock), 1))

    @property
    def kind(self) -> str:
        return "hold" if self.is_hold else "cutover" if self.succession else "vacate"

    @property
    def names(self) -> list[str]:
        return [each.unit.short_name for each in self.units]


class Outcome(NamedTuple):
    token: str
    result: str  # restored, withdrawn, abandoned, cut_over or rolled_back
    by: str
    subject: str | None
    holder: str | None
    opened_at: str
    closed_at: str
    units: tuple[UnitName, ...]


class StartTime(NamedTuple):
    workloads: tuple[str, ...]
    seconds: float


class WatchdogNotes(NamedTuple):
    restarts: tuple[float, ...] = ()  # By the wall clock.
    has_given_up: bool = False
    told: str | None = None  # The trouble that the owner has heard of, without its figures.
    taken_in: str | None = None  # A boot. Until this uptime in it, a watchdog is at work on the pair:
    taken_until: float = 0
    loaded_in: str | None = None  # A boot. What had started by this uptime in it was seen to be past loading:
    loaded_by: float = 0


class State(NamedTuple):
    revision: int = 0
    record: Record | None = None
    outcomes: tuple[Outcome, ...] = ()  # The newest first.
    closed: tuple[str, ...] = ()
    cutovers: tuple[CutoverAttempt, ...] = ()  # The last that was committed, and those tried since.
    serving: tuple[ServingUnit, ...] = ()  # Cut over to, whatever the inventory says.
    retired: tuple[UnitName, ...] = ()  # Cut over from, and so free to be absent.
    model: str | None = None  # The last that was switched to, or seen to serve.
    start_times: tuple[StartTime, ...] = ()  # The newest first.
    watchdog: WatchdogNotes = WatchdogNotes()

    @property
    def committed(self) -> str | None:
        return next((attempt.id for attempt in self.cutovers if attempt.committed), None)

    def attempts_with(self, attempt: CutoverAttempt) -> tuple[CutoverAttempt, ...]:
        """Add the attempt to those that are kept.

        A trial never displaces the committed attempt, or a second failed cutover would hide a split.
        """
        if attempt.committed:
            return (attempt,)
        tried = [attempt, *(each for each in self.cutovers if not each.committed and each.id != attempt.id)]
        return (*tried[:OUTCOMES_KEPT], *(each for each in self.cutovers if each.committed))

    def closing(self, outcome: Outcome) -> State:
        outcomes, closed = (outcome, *self.outcomes), (outcome.token, *self.closed)
        return self._replace(record=None, outcomes=outcomes[:OUTCOMES_KEPT], closed=closed[:TOKENS_KEPT])
