"""Which units go down with the serving units, and whether all of that can be undone."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._core.errors import Refused
from ..plans import Stopped
from ..units import DEACTIVATING, UnitName
from .graph import CONFLICTS, NEEDED_BY, PULLS, STOPS, Graph, closure, is_vital, neighbours

_WAKERS = ("timer", "path")
_ALONG = "would stop along with the serving units"


def plan_stop(
    graph: Graph,
    serving: Sequence[UnitName],
    lingering: Collection[str],
    recorded: Collection[UnitName] = (),
    to_start: Sequence[UnitName] = (),
) -> list[Stopped]:
    """The running units that will go down and are not yet recorded, in start order. Refuses an unsafe stop.

    `to_start` has the units that the vacate will start besides. What they conflict with goes down too.
    """
    # A watchdog's timer is listed among the serving units; a run of it that is under way must end too.
    watchdogs = neighbours(graph, [unit for unit in serving if unit.kind in _WAKERS], "Triggers")
    going = _going_down(graph, [*serving, *watchdogs])
    displaced = [unit for unit in displaced_by(graph, [*going, *to_start]) if unit not in going]
    if displaced:
        going = list(dict.fromkeys((*going, *_going_down(graph, [*serving, *watchdogs, *displaced]))))
    fresh = [unit for unit in going if unit not in recorded]
    for unit in sorted(fresh, key=lambda unit: not is_vital(unit)):
        obstacle = _obstacle(graph, unit, going, lingering)
        if obstacle:
            how = "conflicts with a unit that the vacate starts" if unit in displaced else _ALONG
            along = "" if unit in serving else f", which {how},"
            raise Refused(f"Unit {unit}{along} {obstacle}.")
    watching = [unit for unit in watchdogs if unit not in serving]
    parts = closure(graph, [unit for unit in serving if unit.kind not in ("service", *_WAKERS)], *STOPS)
    return [
        as_stopped(graph, unit, going, [*serving, *parts], unit in watching) for unit in in_start_order(graph, fresh)
    ]


def displaced_by(graph: Graph, units: Sequence[UnitName]) -> list[UnitName]:
    """The running units that systemd stops, for a conflict, when these start."""
    return [unit for unit in neighbours(graph, closure(graph, units, *PULLS), *CONFLICTS) if graph[unit].running]


def to_keep_down(graph: Graph, going: Sequence[UnitName]) -> list[UnitName]:
    """What is down now and would come up with these, and can be stopped again without taking a running unit along."""
    return [
        unit
        for unit in closure(graph, going, *PULLS)
        if graph[unit].load == "loaded"
        and not (is_vital(unit) or graph[unit].runs_once)
        and not any(graph[each].running for each in closure(graph, [unit], *STOPS))
    ]


def _going_down(graph: Graph, seeds: Sequence[UnitName]) -> list[UnitName]:
    stop = [unit for unit in seeds if graph[unit].running]
    while True:
        going = [unit for unit in closure(graph, stop, *STOPS) if graph[unit].running]
        # Whatever is down, or will be, and would pull a serving unit up when it is triggered.
        pullers = closure(graph, [*seeds, *going], *STOPS, "WantedBy")
        dormant = [unit for unit in pullers if unit in going or not graph[unit].running]
        triggers = [unit for unit in neighbours(graph, dormant, "TriggeredBy") if graph[unit].running]
        unneeded = [unit for unit in neighbours(graph, going, *PULLS) if _is_unneeded(graph, unit, going)]
        if {*triggers, *unneeded} <= set(going):
            return going
        stop += [*triggers, *unneeded]


def _is_unneeded(graph: Graph, unit: UnitName, going: Collection[UnitName]) -> bool:
    """Whether StopWhenUnneeded= will stop it once these are down."""
    needing = [each for each in neighbours(graph, [unit], *NEEDED_BY) if graph[each].running]
    return graph[unit].stops_unneeded and graph[unit].running and all(each in going for each in needing)


def _obstacle(graph: Graph, unit: UnitName, going: Collection[UnitName], lingering: Collection[str]) -> str | None:
    node = graph[unit]
    upholders = [each for each in neighbours(graph, [unit], "UpheldBy") if graph[each].running and each not in going]
    if is_vital(unit):
        return "is one that the host needs to stay up and reachable"
    if node.transient:
        return "is transient, so once stopped it could not be started again. Give it a unit file"
    if node.load != "loaded":
        return f"is running but {node.load}, so it could not be started again"
    if (node.refuses_stop or node.refuses_start) and not node.stops_unneeded:
        return f"sets RefuseManual{'Stop' if node.refuses_stop else 'Start'}=, so it cannot be stopped and brought back"
    if unit.user and unit.user not in lingering:
        return f"could not be started again once its user logs out. Run loginctl enable-linger {unit.user}"
    if upholders:
        return f"would not stay down, because {upholders[0]} upholds it. List that unit in gpufleet_units too"
    if node.state == DEACTIVATING:
        return "is deactivating, so there is no telling whether it should come back. Try again once it has settled"
    return None


def as_stopped(
    graph: Graph, unit: UnitName, going: Collection[UnitName], serving: Collection[UnitName], is_watchdog: bool = False
) -> Stopped:
    node, triggered = graph[unit], neighbours(graph, [unit], "Triggers")
    fed = [each.name for each in triggered if unit.kind == "socket" and each in going]
    is_due = unit.kind == "timer" and node.sub_state != "elapsed"
    fired = [each.name for each in triggered if is_due and each not in serving]
    return Stopped(
        unit,
        stop_first=unit.is_trigger or is_watchdog or bool(node.edges.get("Upholds")),
        start_last=unit.kind in _WAKERS or is_watchdog or node.runs_once,
        steady=not node.runs_once and not node.sub_state.startswith("auto-restart"),
        feeds=fed[0] if fed else None,
        listed=unit in serving,
        pulled=node.stops_unneeded and any(each in going for each in neighbours(graph, [unit], *NEEDED_BY)),
        fires=fired[0] if fired else None,
    )


def in_start_order(graph: Graph, units: Sequence[UnitName]) -> list[UnitName]:
    """The given order, but with each unit behind those that it is After=.

    systemd honours that only among jobs that it already has, and each start is a job of its own.
    """
    order: list[UnitName] = []
    seen: set[UnitName] = set()

    def place(unit: UnitName) -> None:
        if unit not in seen:
            seen.add(unit)
            for earlier in (each for each in units if each in graph[unit].edges.get("After", ())):
                if unit not in closure(graph, [earlier], "After"):  # In a cycle the given order holds.
                    place(earlier)
            order.append(unit)

    for unit in units:
        place(unit)
    return order
