"""systemd as a runtime: it reads the dependencies that a plan is drawn from."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._core.errors import Refused
from ..containers.owners import read_commands
from ..plans import CutoverPlan, StartEffects, StartPlan, Stopped, StopPlan, Upgrade
from ..runtime import Runtime
from ..tools import Tools
from ..units import UnitName, is_up
from .boot import BootLinks
from .control import Control
from .cutover_plan import ousted, plan_cutover
from .graph import PULLS, Graph, closure
from .graph_reader import read_graph, related
from .reader import lingers
from .reloads import managers_to_reload, reload_managers
from .stop_plan import plan_stop, to_keep_down
from .systemctl import manager_of, show_units

_HANDLERS = ("OnFailure", "OnSuccess")


class Systemd(Control, BootLinks, Runtime):
    """The runtime of systemd units. See Runtime for what each method does."""

    is_up_once_started = True

    def __init__(self, tools: Tools) -> None:
        super().__init__(tools.machine)
        self._timeout = tools.read_timeout

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        serving = self._askable(serving)
        graph = read_graph(self._machine, [*serving, *to_start], self._timeout)
        fresh = plan_stop(graph, serving, self._lingering(graph), recorded, to_start)
        starting = (unit for unit, node in graph.items() if node.is_wrapper and node.state == "activating")
        return StopPlan(tuple(fresh), tuple(to_keep_down(graph, [each.unit for each in fresh])), tuple(starting))

    def own_names(self, units: Sequence[UnitName]) -> dict[UnitName, UnitName]:
        return {unit: status.own_name for unit, status in self.status(units, strict=False).items()}

    def start_effects(self, units: Sequence[UnitName]) -> dict[UnitName, StartEffects]:
        graph = read_graph(self._machine, self._askable(units), self._timeout)
        lingering, effects = self._lingering(graph), {}
        for unit in units:
            if unit not in graph or (unit.user and unit.user not in lingering):
                effects[unit] = StartEffects(obstacle=f"needs loginctl enable-linger {unit.user}")
            else:
                starts, load = closure(graph, [unit], *PULLS, "Triggers"), graph[unit].load
                stops, obstacle = ousted(graph, starts, ()), None if load == "loaded" else f"is {load}"
                effects[unit] = StartEffects(tuple(starts), tuple(stops), bool(self.starts_at_boot(unit)), obstacle)
        return effects

    def plan_start(self, units: Sequence[UnitName], kept_down: Collection[UnitName]) -> StartPlan:
        graph, status = read_graph(self._machine, units, self._timeout), self.status(units, strict=True)
        for unit in units:
            if graph[unit].load != "loaded":
                raise Refused(f"Unit {unit} of start_units is {graph[unit].load}.")
            pulled = [status[unit].own_name, *closure(graph, [unit], *PULLS)]
            if other := next((other for other in pulled if other in kept_down), None):
                raise Refused(f"Unit {unit} of start_units would start {other}, which the vacate keeps down.")
        idle = [unit for unit in units if not graph[unit].running]
        return StartPlan(tuple(idle), tuple(to_keep_down(graph, idle)))

    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        serving, new = self._askable(serving), [entry.unit for entry in plan.serving]
        graph = read_graph(self._machine, [*serving, *(each.unit for each in plan.units)], self._timeout)
        enablement = {unit: self.enablement(unit) for unit in serving}
        whole = plan_cutover(plan, helpers, graph, serving, enablement, self._lingering(graph))
        for unit in new:
            if other := next((other for other in self.enabled_along_with(unit) if other in whole.retiring), None):
                raise Refused(f"Unit {unit} has Also={other.name}, which would enable a unit that is being retired.")
        static = [unit for unit in new if enablement[unit] == "static"]
        left_down = [each.unit for each in plan.units if each.unit in ousted(graph, new, whole.retiring)]
        return whole, [
            *(f"Unit {unit} has no [Install] section, so it will not start at boot by itself." for unit in static),
            *(
                f"Unit {unit} conflicts with the new workloads, so only a rollback starts it again."
                for unit in left_down
            ),
        ]

    def plan_upgrade(self, units: Sequence[Stopped], files: Sequence[str], undoes: bool) -> Upgrade:
        return Upgrade(reloads=managers_to_reload(self._machine, [each.unit for each in units], files))

    def upgrade(self, plan: Upgrade, back: bool, timeout: float | None) -> None:
        reload_managers(self._machine, plan.reloads)

    def runs_commands_at_stop(self, unit: UnitName) -> bool:
        """Tell whether its stop runs commands. They are not parsed, since they can hold secrets and line breaks."""
        verb = ["show", "--value", "--property=ExecStop,ExecStopPost,OnFailure,OnSuccess"]
        return bool(manager_of(self._machine, unit.user, self._timeout).call(verb, [unit.name]).strip())

    def start_text(self, unit: UnitName) -> str:
        return read_commands(self._machine, [unit], self._timeout).get(unit, "")

    def advice_on_stop(self, unit: UnitName) -> str:
        return "give it an ExecStop="

    def started_by_stop(self, units: Sequence[UnitName]) -> list[UnitName]:
        answers = show_units(self._machine, units, _HANDLERS, self._timeout).items()
        handlers = [other for unit, answer in answers for kind in _HANDLERS for other in related(unit, answer, kind)]
        running = [unit for unit, answer in self.look(handlers).items() if is_up(answer["ActiveState"])]
        return [unit for unit in handlers if unit not in running]

    def in_the_way(self, units: Sequence[Stopped]) -> dict[UnitName, str]:
        """Find the services that must start over, since systemd will not start a socket while its service runs."""
        services = {each.unit: each.unit._replace(name=each.feeds) for each in units if each.feeds}
        up = [socket for socket, answer in self.look(services).items() if is_up(answer["ActiveState"])]
        return {service: "lost its socket" for socket, service in services.items() if socket not in up}

    def to_catch_up(self, triggers: Sequence[Stopped]) -> list[UnitName]:
        """Find the services of elapsed timers. A timer that counts from its service's last run has lost that time."""
        services = {each.unit: each.unit._replace(name=each.fires) for each in triggers if each.fires}
        return [services[timer] for timer, answer in self.look(services).items() if answer["SubState"] == "elapsed"]

    def _askable(self, units: Sequence[UnitName]) -> list[UnitName]:
        """Pick the units whose manager can be asked. A user with no manager has nothing running."""
        awake = self.look(unit for unit in units if unit.user)
        return [unit for unit in units if unit.user is None or unit in awake]

    def _lingering(self, graph: Graph) -> set[str]:
        return {user for user in {unit.user for unit in graph} if user and lingers(self._machine, user)}
