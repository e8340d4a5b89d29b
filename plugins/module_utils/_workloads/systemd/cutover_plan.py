"""What a cutover retires and what it starts, and whether old and new can be kept apart."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..._core.errors import Refused
from ..plans import CutoverPlan
from ..units import UnitName
from .graph import CONFLICTS, PULLS, STOPS, Graph, closure, is_vital, neighbours
from .stop_plan import as_stopped, in_start_order, to_keep_down

_PULLED_BY = ("RequiredBy", "BoundBy", "WantedBy", "UpheldBy", "TriggeredBy")


def plan_cutover(
    plan: CutoverPlan,
    helpers: Collection[UnitName],
    graph: Graph,
    serving: Sequence[UnitName],
    enablement: Mapping[UnitName, str],
    lingering: Collection[str],
) -> CutoverPlan:
    """Plan the cutover. The new units replace all of the serving units, and one that is among both stays."""
    new = [entry.unit for entry in plan.serving]
    retiring = [unit for unit in serving if unit not in new and graph[unit].load == "loaded"]
    for unit in new:
        _check_new(graph, unit, retiring, lingering)
    for unit in retiring:
        _check_old(graph, unit, retiring, enablement[unit])
    # A watchdog's run that was under way belongs to its timer, and is not carried over.
    left_out = (*new, *retiring, *ousted(graph, new, retiring))
    carried = {
        stopped.unit: stopped
        for stopped in plan.units
        if stopped.unit not in left_out and not (stopped.start_last and stopped.unit.kind == "service")
    }
    fresh = {unit: as_stopped(graph, unit, new, new)._replace(steady=not graph[unit].runs_once) for unit in new}
    # What came up only for the old units' sake is not expected back.
    units = {**fresh, **{unit: stopped for unit, stopped in carried.items() if not stopped.pulled}}
    return plan._replace(
        units=tuple(units[unit] for unit in in_start_order(graph, [unit for unit in units if unit in graph])),
        retiring=tuple(retiring),
        pulled_in=tuple(unit for unit in to_keep_down(graph, new) if unit not in (*units, *helpers)),
        were_disabled=tuple(unit for unit in new if enablement[unit] in ("disabled", "linked")),
        were_enabled=tuple(unit for unit in serving if enablement[unit] == "enabled"),
    )


def ousted(graph: Graph, new: Sequence[UnitName], retiring: Collection[UnitName]) -> list[UnitName]:
    """The units that cannot run beside the new ones, and so come back only with a rollback."""
    conflicting = [unit for unit in neighbours(graph, closure(graph, new, *PULLS), *CONFLICTS) if unit not in retiring]
    return closure(graph, conflicting, *STOPS)


def _check_new(graph: Graph, unit: UnitName, retiring: Collection[UnitName], lingering: Collection[str]) -> None:
    pulled = [each for each in closure(graph, [unit], *PULLS, "Triggers") if each in retiring]
    if pulled:
        raise Refused(
            f"Unit {unit} would start {pulled[0]}, which is being retired. List it in cutover_units to keep it."
        )
    if is_vital(unit) or graph[unit].transient or graph[unit].refuses_start or graph[unit].refuses_stop:
        raise Refused(f"Unit {unit} of cutover_units cannot be started and stopped at will, so it cannot be tried.")
    if unit.user and unit.user not in lingering:
        raise Refused(f"Unit {unit} would stop when its user logs out. Run loginctl enable-linger {unit.user}.")


def _check_old(graph: Graph, unit: UnitName, retiring: Collection[UnitName], enablement: str) -> None:
    if enablement == "generated":
        raise Refused(f"Unit {unit} is made by a generator and cannot be disabled, so it would start again at boot.")
    for other in neighbours(graph, [unit], *_PULLED_BY):
        # A target pulls a unit in through the links that disabling it removes, though systemd remembers them.
        by_link = other.kind == "target" and enablement != "static"
        if graph[other].running and other not in retiring and not by_link:
            raise Refused(
                f"Unit {other} would start {unit} again after the cutover. "
                "Remove that dependency, or list it in gpufleet_units so that it is retired too."
            )
