"""What a runtime plans to stop and to start, as a record keeps it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .units import ServingUnit, UnitName

HOST = "host"
OWN, ELSEWHERE = "own", "elsewhere"  # A GPU process is in its unit's cgroup, or may be the unit's though it is in none.
Sizes = Mapping[str, int]  # Bytes of the HOST's memory and, by UUID, of each discrete GPU's.
_NO_SIZES: Sizes = {}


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
    listed: bool = False  # It is a serving unit, or a listed target or socket stands for it.
    seen: Sizes = _NO_SIZES  # What its own processes were seen to hold.
    pulled: bool = False  # It stops whenever nothing needs it, so it comes back with what does.
    fires: str | None = None  # The service of a timer that was due to fire again.
    scripted: bool = False  # A command of its entry starts it.
    runs: tuple[Stopped, ...] = ()  # The listed containers that it starts, as far as they were running.
    revived: bool = False  # It was down, and is started all the same, so nothing shows that it ever fitted.
    ends: tuple[UnitName, ...] = ()  # The unlisted containers that it has started. Only its start brings them back.
    gpu_use: str | None = None  # OWN or ELSEWHERE, if it had a GPU process.
    on_demand: bool = False  # It is known as a server that loads its model at the first request.

    @property
    def in_stop_order(self) -> list[UnitName]:
        """List the unit, and then the containers that its stop may have left."""
        return [self.unit, *(run.unit for run in reversed(self.runs)), *self.ends]


def with_their_containers(units: Iterable[Stopped]) -> list[Stopped]:
    return [each for stopped in units for each in (stopped, *stopped.runs)]


class SavedPolicy(NamedTuple):
    """A container's own restart policy, while the record has it set to `no`."""

    unit: UnitName
    id: str
    policy: str
    made_as: str | None = None  # The start of Compose's hash of its service.


class Service(NamedTuple):
    """A container that Compose made, with what it takes to make it again."""

    unit: UnitName
    project: str
    name: str
    image: str  # As its file names it.
    image_id: str
    folder: str
    files: tuple[str, ...]
    env_files: tuple[str, ...]
    checksum: int = 0  # Of what its files said.
    replicas: int = 1
    siblings: tuple[str, ...] | None = None  # The services that had containers before the upgrade.
    needs: tuple[str, ...] = ()  # Those that it depended on, at any depth.


class Upgrade(NamedTuple):
    """What makes changed files take effect, in either direction."""

    files: tuple[str, ...] = ()  # Those that the host has saved.
    reloads: tuple[UnitName, ...] = ()  # One unit of each manager that must read its files again.
    services: tuple[Service, ...] = ()


class CutoverPlan(NamedTuple):
    """What a cutover puts in the place of the serving units."""

    id: str  # The token that the pair began it under.
    serving: tuple[ServingUnit, ...] = ()
    units: tuple[Stopped, ...] = ()  # Those, and the dependents that carry on; in start order.
    retiring: tuple[UnitName, ...] = ()
    pulled_in: tuple[UnitName, ...] = ()
    were_disabled: tuple[UnitName, ...] = ()  # A body may change these two, and a rollback puts them back.
    were_enabled: tuple[UnitName, ...] = ()
    upgrade: Upgrade | None = None
    model: str | None = None  # The one that a switch goes to, of which a member may have no entry.

    @property
    def is_in_place(self) -> bool:
        """Whether the workloads are their own successors."""
        return not (self.serving or self.model)

    def is_new(self, unit: UnitName) -> bool:
        return any(entry.unit == unit.entry for entry in self.serving)

    @property
    def new(self) -> list[UnitName]:
        """`serving`, with a Compose project as its containers."""
        return [stopped.unit for stopped in self.units if self.is_new(stopped.unit)]


class StopPlan(NamedTuple):
    units: tuple[Stopped, ...] = ()  # In start order.
    keep_down: tuple[UnitName, ...] = ()  # Down now, and brought up by one of those.
    still_starting: tuple[UnitName, ...] = ()  # Until they are up, their stop would not end what they start.
    saved_policies: tuple[SavedPolicy, ...] = ()


class StartEffects(NamedTuple):
    """What the start of one unit would do to others."""

    starts: tuple[UnitName, ...] = ()
    stops: tuple[UnitName, ...] = ()
    at_boot: bool = False  # Every boot starts it, however it was left.
    obstacle: str | None = None  # Why it cannot be started, such as "is masked".


class StartPlan(NamedTuple):
    units: tuple[UnitName, ...] = ()  # Those that are not running.
    pulled_in: tuple[UnitName, ...] = ()  # All that would come up with them.
