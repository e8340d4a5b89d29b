r"""A host's vacate record, as a state machine, and the state file that holds it.

    claimed -> stopping <-> vacated
        \          |          /
         +---> restoring <---+
                  ^ |
                  | v
                started -> (closed)

Each phase is saved before the work that it names begins, so whoever finds a record knows what may
have been done. From every phase the way on is to restore.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .units import UnitName

CLAIMED = "claimed"  # The restore is armed, and nothing has been stopped.
STOPPING = "stopping"  # Any recorded unit may be down.
VACATED = "vacated"  # The host was read as vacant, and is the bracket's.
RESTORING = "restoring"  # The bracket's work is being ended, and the units started.
STARTED = "started"  # The units are up; the probe and the triggers remain.

_NEXT = {
    CLAIMED: (STOPPING, RESTORING),
    STOPPING: (VACATED, RESTORING),
    VACATED: (STOPPING, RESTORING),
    RESTORING: (STARTED,),
    STARTED: (RESTORING,),
}

# Who began a restore. Only the first is the bracket's own ending.
BRACKET, OPERATOR, DEADLINE, BOOT = "bracket", "operator", "deadline", "boot"

OUTCOMES_KEPT = 10
TOKENS_KEPT = 1000


class Footprint(NamedTuple):
    host: int = 0  # With what is on unified GPUs.
    gpus: tuple[tuple[str, int], ...] = ()  # By UUID, on discrete ones.


class Stopped(NamedTuple):
    """A unit that goes down, and how it comes back."""

    unit: UnitName
    stop_first: bool = False  # It would start the others again.
    start_last: bool = False  # It waits for the probe.
    steady: bool = True  # It was staying active, so it must again.
    feeds: str | None = None  # A socket's service.
    footprint: Footprint = Footprint()
    unexplained: bool = False  # A serving unit whose GPU processes, if it has any, live outside its cgroup.


class Loose(NamedTuple):
    """A GPU process that was in no recorded unit. It may be a container that one of them started."""

    pid: int
    cgroup: str | None
    footprint: Footprint


@dataclass(frozen=True)
class Record:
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
    units: tuple[Stopped, ...] = ()  # In start order.
    loose: tuple[Loose, ...] = ()
    margin: int = 0  # Kept free beside the units' footprint.
    keep_down: tuple[UnitName, ...] = ()  # Down before, and pulled in by a recorded unit.
    helpers: tuple[UnitName, ...] = ()  # Started for the body.
    has_work: bool = False  # The body's helpers and cleanup have yet to be seen to.
    disturbed: bool = False  # Something was stopped here, or had to be started.
    restored_by: str | None = None
    ready_by: float | None = None
    problem: str | None = None
    culprits: tuple[UnitName, ...] = ()  # Whose logs explain the problem.

    def moved(self, phase: str, **changes: Any) -> Record:
        if phase != self.phase and phase not in _NEXT[self.phase]:
            raise ValueError(f"a record cannot go from {self.phase} to {phase}")
        return replace(self, phase=phase, **changes)

    def seconds_left(self, boot: str, uptime: float) -> float:
        return max(0.0, self.due - uptime) if boot == self.boot else 0.0

    @property
    def names(self) -> list[str]:
        return [stopped.unit.name for stopped in self.units]


class Outcome(NamedTuple):
    token: str
    result: str  # restored, withdrawn or abandoned
    by: str
    subject: str | None
    holder: str | None
    opened_at: str
    closed_at: str
    units: tuple[UnitName, ...]


class State(NamedTuple):
    revision: int = 0
    record: Record | None = None
    outcomes: tuple[Outcome, ...] = ()  # The newest first.
    closed: tuple[str, ...] = ()

    def closing(self, outcome: Outcome) -> State:
        outcomes, closed = (outcome, *self.outcomes), (outcome.token, *self.closed)
        return self._replace(record=None, outcomes=outcomes[:OUTCOMES_KEPT], closed=closed[:TOKENS_KEPT])


def state_from(data: Mapping[str, Any]) -> State:
    """The inverse of `plain`. Data of another shape raises KeyError, TypeError or ValueError."""
    outcomes = tuple(Outcome(**{**each, "units": _names(each["units"])}) for each in data["outcomes"])
    record = None if data["record"] is None else _record(data["record"])
    return State(int(data["revision"]), record, outcomes, tuple(data["closed"]))


def _record(data: Mapping[str, Any]) -> Record:
    if data["phase"] not in _NEXT:
        raise ValueError(data["phase"])
    nested: dict[str, Any] = {name: _names(data[name]) for name in ("keep_down", "helpers", "culprits")}
    nested["units"] = tuple(Stopped(**{**_sized(each), "unit": UnitName(**each["unit"])}) for each in data["units"])
    nested["loose"] = tuple(Loose(**_sized(each)) for each in data["loose"])
    return Record(**{**data, **nested, "start_order": tuple(data["start_order"])})


def _sized(data: Mapping[str, Any]) -> dict[str, Any]:
    footprint = data["footprint"]
    return {**data, "footprint": Footprint(footprint["host"], tuple((uuid, size) for uuid, size in footprint["gpus"]))}


def _names(data: list[Mapping[str, Any]]) -> tuple[UnitName, ...]:
    return tuple(UnitName(**each) for each in data)
