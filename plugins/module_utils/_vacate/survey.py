"""Reading what a vacate would stop, and what would make it fail. Nothing here changes the host."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Refused
from .._gate.host import read_host
from .._gate.occupants import is_tolerated, processes_of
from .._gate.reading import Reading
from .._gate.verdict import NOT_READ
from .._options.settings import Settings
from .._os.cgroups import read_cgroup
from .._os.lineage import with_descendants
from .._state.ledger import Ledger
from .._state.record import CLAIMED, Record
from .._workloads.plans import StartPlan, Stopped, with_their_containers
from .._workloads.units import UnitName, only_units
from .context import VacateContext
from .errors import Busy
from .memory.footprint import with_footprints, with_lower_levels
from .preflight import Stop, find_obstacle, judge_vacancy, scope_of
from .proof import with_gpu_use


class Survey:
    """The host as it is now. `record` has every running unit that would go down, and never fewer than it had."""

    def __init__(
        self, context: VacateContext, settings: Settings, record: Record, successors: Sequence[UnitName] = ()
    ) -> None:
        self._context, self._machine, self._settings = context, context.machine, settings
        self.reading = read_if_fit(context, settings, record.token)
        # The pinned code of a record in format 1 could bring back nothing but units.
        units = [unit for unit in self.reading.units if record.format > 1 or only_units([unit.key])]
        self.serving = [unit.key for unit in units if unit.key not in record.helpers]
        # A container that a unit runs has its policy saved like any other, but it is the unit that is recorded.
        self._runs = {unit.key: tuple(each.key for each in unit.runs) for unit in units if record.format > 1}
        inner = [each for runs in self._runs.values() for each in runs]
        known = {*(each.unit for each in with_their_containers(record.units)), *record.helpers, *inner}
        to_start = [*context.asked.start_units, *successors]
        self._plan = context.workloads.plan_stop([*self.serving, *inner], known, to_start)
        for unit in (unit for unit in units if any(each.unit == unit.key for each in self._plan.units)):
            own = processes_of(self.reading, *unit.cgroups)
            tolerated = [each.pid for each in own if is_tolerated(each, settings)]
            context.workloads.of(unit.key).check_comes_back(unit, [each.pid for each in own], tolerated)
        self.other_containers: list[UnitName] = []  # They are on the GPU and go down too, but nothing shows with whom.
        self.record = self._completed(record)

    def check(self, peers_stop_scope: int) -> int:
        """Check that the host would come vacant, or raise Busy. Returns how far the stop may reach on later peers."""
        workloads, going = self._context.workloads, {each.unit for each in self.record.units}
        sleeper = next((unit.key for unit in self.reading.units if unit.starts_with_engine), None)
        if sleeper and not (self._context.asked.fence or self._context.asked.revive):
            msg = f"{sleeper.title} starts with its engine, which is down, and the fence is off. Start the engine."
            raise Busy(msg, sleeper.label)
        services = [unit for unit in self.reading.units if unit.key in going and unit.key.is_program]
        pids = [pid for unit in services for cgroup in unit.cgroups for pid in read_cgroup(self._machine, cgroup)]
        launched = {container.name for each in self.record.units for container in each.ends}
        ending = [each.pid for each in self.reading.gpu_processes or () if each.container_name in launched]
        stop = Stop(
            services,
            listed=[each.unit for each in self.record.units if each.listed],
            with_commands=[unit.key for unit in services if workloads.of(unit.key).runs_commands_at_stop(unit.key)],
            descendants={*with_descendants(self._machine, pids), *ending},
            still_starting=self._plan.still_starting,
            advice={unit.key: workloads.of(unit.key).advice_on_stop(unit.key) for unit in services},
            is_restart=self._context.asked.revive,
        )
        if obstacle := find_obstacle(stop, self.reading, self._settings, peers_stop_scope):
            raise obstacle
        return max(peers_stop_scope, scope_of(stop, self.reading))

    def _completed(self, record: Record) -> Record:
        known = {stopped.unit for stopped in record.units}
        inner = self._context.workloads.status(
            [unit for each in self._plan.units for unit in self._runs.get(each.unit, ())], strict=True
        )
        running = {
            unit: Stopped(unit, steady=not status.trouble and status.health != "unhealthy")
            for unit, status in inner.items()
            if not status.is_down
        }
        fresh = [
            each._replace(runs=tuple(running[unit] for unit in self._runs.get(each.unit, ()) if unit in running))
            for each in self._plan.units
        ]
        fresh = self._with_launched(fresh) if record.planned is not None else fresh
        launched = [container for each in fresh for container in each.ends]
        policies = self._context.workloads.plan_stop(launched, launched, ()).saved_policies if launched else ()
        # Each is saved once, or a second look would save `no`.
        saved_ids = {saved.id for saved in record.saved_policies}
        record = record._replace(
            saved_policies=(
                *record.saved_policies,
                *(saved for saved in (*self._plan.saved_policies, *policies) if saved.id not in saved_ids),
            )
        )
        names = [stopped.unit for stopped in fresh]
        if not set(names) <= set(self.serving):
            self.reading = read_if_fit(self._context, self._settings.also_reading(names), record.token)
        if record.phase == CLAIMED:
            record = with_lower_levels(record, self.reading)
        # A member with no unit of its own is measured too, since its peer may stop and start a worker on it.
        if not (fresh or (record.start_order[1:] and record.phase == CLAIMED)):
            return record
        keep_down = [unit for unit in (*self._plan.keep_down, *inner) if unit not in (*known, *running)]
        keep_down += [unit for unit in record.keep_down if unit not in (*names, *keep_down)]
        if record.planned is not None:
            fresh = with_gpu_use(self._machine, fresh, self.reading, self._settings)
        return with_footprints(record, fresh, self.reading, self._settings)._replace(keep_down=tuple(keep_down))

    def _with_launched(self, fresh: Sequence[Stopped]) -> list[Stopped]:
        """Give each the unlisted containers that it has put on the GPU, since its own stop may leave them running."""
        units = [unit for unit in self.reading.units if any(each.unit == unit.key for each in fresh)]
        listed = {each.container for unit in self.reading.units for each in (unit, *unit.runs)}
        more = [cgroup for unit in self.reading.units for cgroup in unit.more_cgroups]
        processes = [each for each in self.reading.gpu_processes or () if not is_tolerated(each, self._settings)]
        unlisted = [each for each in processes if each.container not in listed and not each.within(*more)]
        inside = {each.container_name for each in unlisted if any(each.within(*unit.cgroups) for unit in units)}
        found = self._context.workloads.launched_by(units, unlisted) if units else {}
        owners = {container: owner for container, owner in found.items() if owner and container.name not in inside}
        self.other_containers = [container for container in found if container not in owners]
        return [each._replace(ends=tuple(it for it, owner in owners.items() if owner == each.unit)) for each in fresh]


def read_if_fit(context: VacateContext, settings: Settings, token: str) -> Reading:
    """Read the host, and refuse now whatever would refuse even on an empty host."""
    reading = read_host(context.machine, settings)
    check_leases(reading.ledger, token)
    emptied = reading._replace(units=(), gpu_processes=reading.gpu_processes and ())
    verdict = judge_vacancy(emptied, settings, context.request)
    if verdict.verdict == NOT_READ or not (verdict.admitted or verdict.waiting_may_help):
        raise Refused(verdict.msg)
    return reading


def check_leases(ledger: Ledger, token: str) -> None:
    lease = next((lease for lease in ledger.leases if lease.token != token), None)
    if lease is None:
        return
    if lease.jobs and not lease.expires:
        text = f"Nothing was stopped, since {lease.title} runs here. Wait for it to end, as vacate_wait does, "
        raise Busy(f"{text}or end it with gpufleet cancel {lease.jobs[0].id}.", f"lease {lease.name}")
    raise Busy(
        f"The lease {lease.name} of {lease.holder} is held here, so nothing was stopped. "
        "Wait for it to end, as vacate_wait does; a lease for the body belongs inside the vacate.",
        f"lease {lease.name}",
    )


def plan_helpers(context: VacateContext, settings: Settings, record: Record) -> StartPlan:
    """Plan to start the start_units that are down, and what they bring up. The rest is not the vacate's to stop."""
    serving = {*(stopped.unit for stopped in record.units), *(entry.unit for entry in settings.units)}
    return context.workloads.plan_start(context.asked.start_units, serving)
