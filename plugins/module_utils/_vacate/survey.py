"""Reading what a vacate would stop, and what would make it fail. Nothing here changes the host."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Busy, Refused
from .._gate.host import read_host
from .._gate.reading import Reading
from .._gate.verdict import NOT_READ
from .._leases.ledger import Ledger
from .._options.settings import Settings
from .._os.cgroups import read_cgroup
from .._os.lineage import with_descendants
from .._workloads.systemd.graph import PULLS, closure
from .._workloads.systemd.graph_reader import read_graph, runs_something_at_stop
from .._workloads.systemd.reader import lingers
from .._workloads.systemd.stop_plan import plan_stop, to_keep_down
from .._workloads.systemd.systemctl import show_units
from .._workloads.units import UnitName
from .context import VacateContext
from .memory.footprint import with_footprints, with_lower_levels
from .preflight import Stop, find_obstacle, judge_vacancy, reach_of
from .record import CLAIMED, Record


class Survey:
    """The host as it is now. `record` has every running unit that would go down, and never fewer than it had."""

    def __init__(
        self, context: VacateContext, settings: Settings, record: Record, successors: Sequence[UnitName] = ()
    ) -> None:
        self._context, self._machine, self._settings = context, context.machine, settings
        self._reading = read_if_fit(context, settings, record.token)
        listed = [unit.key for unit in self._reading.units if unit.key not in record.helpers]
        # A user with no manager has nothing running, and nobody to ask.
        awake = context.systemd.look(unit for unit in listed if unit.user)
        self.serving = [unit for unit in listed if unit.user is None or unit in awake]
        helpers = context.asked.start_units
        self.graph = read_graph(self._machine, [*self.serving, *helpers], settings.read_timeout)
        users = {unit.user for unit in self.graph if unit.user}
        self.lingering = {user for user in users if lingers(self._machine, user)}
        self.record = self._completed(record, [*helpers, *successors])

    def check(self, peers_reach: int) -> int:
        """Raises Busy if the host would not come vacant. Returns how far the stop may reach on the peers after it."""
        timeout, going = self._settings.read_timeout, {each.unit for each in self.record.units}
        services = [unit for unit in self._reading.units if unit.key in going and unit.key.kind == "service"]
        pids = [pid for unit in services if unit.cgroup for pid in read_cgroup(self._machine, unit.cgroup)]
        stop = Stop(
            services,
            listed=[each.unit for each in self.record.units if each.listed],
            with_commands=[unit.key for unit in services if runs_something_at_stop(self._machine, unit.key, timeout)],
            descendants=with_descendants(self._machine, pids),
        )
        if obstacle := find_obstacle(stop, self.graph, self._reading, self._settings, peers_reach):
            raise Busy(obstacle, waits_unasked=True)
        return max(peers_reach, reach_of(stop, self._reading))

    def _completed(self, record: Record, to_start: Sequence[UnitName]) -> Record:
        known = {stopped.unit for stopped in record.units}
        fresh = plan_stop(self.graph, self.serving, self.lingering, {*known, *record.helpers}, to_start)
        names = [stopped.unit for stopped in fresh]
        if not set(names) <= set(self.serving):
            self._reading = read_if_fit(self._context, self._settings.also_reading(names), record.token)
        if record.phase == CLAIMED:
            record = with_lower_levels(record, self._reading)
        # A member with no unit of its own is measured too, since its peer may stop and start a worker on it.
        if not (fresh or (record.start_order[1:] and record.phase == CLAIMED)):
            return record
        keep_down = [unit for unit in to_keep_down(self.graph, names) if unit not in known]
        keep_down += [unit for unit in record.keep_down if unit not in (*names, *keep_down)]
        return with_footprints(record, fresh, self._reading, self._settings)._replace(keep_down=tuple(keep_down))


def read_if_fit(context: VacateContext, settings: Settings, token: str) -> Reading:
    """Refuses now whatever would refuse even on an empty host."""
    reading = read_host(context.machine, settings)
    check_leases(reading.ledger, token)
    emptied = reading._replace(units=(), gpu_processes=reading.gpu_processes and ())
    verdict = judge_vacancy(emptied, settings, context.request)
    if verdict.verdict == NOT_READ or not (verdict.admitted or verdict.waiting_may_help):
        raise Refused(verdict.msg)
    return reading


def check_leases(ledger: Ledger, token: str) -> None:
    for lease in (lease for lease in ledger.leases if lease.token != token):
        raise Busy(
            f"The lease {lease.name} of {lease.holder} is held here, so nothing was stopped. "
            "Wait for it to end, as vacate_wait does; a lease for the body belongs inside the vacate.",
            waits_unasked=False,
        )


def idle_helpers(context: VacateContext, settings: Settings, record: Record) -> tuple[list[UnitName], list[UnitName]]:
    """Those of start_units that are not running, and what they bring up. The rest is not the vacate's to stop."""
    helpers = context.asked.start_units
    graph = read_graph(context.machine, helpers, settings.read_timeout)
    names = show_units(context.machine, helpers, (), settings.read_timeout)
    serving = {*(stopped.unit for stopped in record.units), *(entry.unit for entry in settings.units)}
    for unit in helpers:
        if graph[unit].load != "loaded":
            raise Refused(f"Unit {unit} of start_units is {graph[unit].load}.")
        pulled = [unit._replace(name=names[unit]["Id"]), *closure(graph, [unit], *PULLS)]
        for other in (other for other in pulled if other in serving):
            raise Refused(f"Unit {unit} of start_units would start {other}, which the vacate keeps down.")
    idle = [unit for unit in helpers if not graph[unit].running]
    return idle, to_keep_down(graph, idle)
