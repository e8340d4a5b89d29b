"""Docker and Podman as a runtime: what a vacate and a cutover would do to containers, and whether it can be undone."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..._core.errors import ReadError, Refused
from ..._core.figures import NOTABLE
from ..._os.cgroups import read_cgroup
from ..._os.processes import host_memory
from ..plans import CutoverPlan, SavedPolicy, Stopped, StopPlan
from ..runtime import Runtime, Sleeper
from ..systemd.boot import BootLinks
from ..systemd.reader import lingers
from ..tools import Tools
from ..units import DEACTIVATING, DOCKER, INACTIVE, WHOLE_PROJECT, Unit, UnitName, as_entry, engine_of
from .cgroups import BUILD_STEP, container_cgroups
from .compose import Compose
from .container import ALWAYS, NO_RESTART, RESTARTING, UNLESS_STOPPED, Container
from .control import by_engine
from .copies import Copies
from .engine import DAEMON, Engine, NoAnswer, read_config
from .launchers import foreground_script, makes_it_anew, watching_script
from .model_copies import ModelCopies
from .preparing import Preparer
from .reader import is_listed_as, member
from .visitors import find_server, from_exec


class Containers(Compose, Runtime):
    """The runtime of containers. See Runtime for what each method does."""

    has_health_checks = has_engine = True
    grace_for_intruders = 0.0  # A container that has only just started has nothing to finish, and is taking memory.

    def __init__(self, tools: Tools) -> None:
        super().__init__(tools)
        self.copies = Copies(self)
        self.preparer = Preparer(self, self.copies)
        self.model_copies = ModelCopies(self, self.copies, self.preparer)
        self._met: dict[str, Container | None] = {}  # The containers that are not looked for, by cgroup.

    def plan_stop(
        self, serving: Sequence[UnitName], recorded: Collection[UnitName], to_start: Sequence[UnitName]
    ) -> StopPlan:
        """Plan the stop. The policy of one that is stopped is saved too, since its engine may start it."""
        found = {unit: answer for own in by_engine(serving) for unit, answer in self.look_at_all(own).items()}
        steps = {(each.project, step) for each, _is_up in found.values() if each for step in each.awaits_end_of}
        fresh, policies = [], []
        along = self._joined_to({unit: each for unit, (each, is_up) in found.items() if each and is_up}, recorded)
        found.update({unit: (container, True) for unit, container in along.items()})
        for unit in (*serving, *along):
            container, is_up = found[unit]
            if not is_up and unit not in recorded:
                self._without_engine(unit, container)
            if container is None or not is_up or unit.project == WHOLE_PROJECT:
                continue
            for each in self.matches(unit) if unit.is_pattern else [container]:
                policies += self._policy_to_save(unit, each) if each.policy != NO_RESTART else []
            if container.state != INACTIVE and unit not in recorded:
                self._check_stop(unit, container)
                runs_once = (container.project, container.service) in steps
                steady = not runs_once and container.state != RESTARTING and container.health != "unhealthy"
                fresh.append(
                    Stopped(unit, steady=steady, listed=unit not in along, scripted=bool(self.definition(unit).start))
                )
        for unit in to_start:
            self._check_start(unit)
        listed = {container.id for container, _is_up in found.values() if container}
        engines = [own[0] for own in by_engine(serving) if found[own[0]][0] and found[own[0]][1]]
        return StopPlan(tuple(fresh), tuple(self._stopped_sleepers(engines, listed)), saved_policies=tuple(policies))

    def _joined_to(
        self, listed: Mapping[UnitName, Container], recorded: Collection[UnitName]
    ) -> dict[UnitName, Container]:
        """Find the unlisted containers that use the network of one that is to stop. Its next start makes a new one."""
        going = {unit: each for unit, each in listed.items() if each.state != INACTIVE and unit not in recorded}
        found = {}
        for own in by_engine(going):
            with self.engine(own[0]) as engine:
                running, user = engine.running(), engine.account and own[0].user
            known = {word for unit in own for word in (going[unit].id, going[unit].name)}
            ids = {each.id for each in listed.values()}
            for each in sorted(running, key=lambda each: each.created):
                if each.id not in ids and known & {*each.joins}:
                    found[UnitName(each.name, user, own[0].runtime)] = each
                    known |= {each.id, each.name}
        return found

    def _stopped_sleepers(self, one_of_each_engine: Sequence[UnitName], listed: Collection[str]) -> Iterator[UnitName]:
        """List the unlisted stopped containers that Docker starts when it starts itself.

        One of these may be the last model, and a restart of Docker would start it under the restore.
        """
        for unit in one_of_each_engine:
            with self.engine(unit) as engine:
                found = [each for each in engine.sleepers() if each.id not in listed]
            yield from (UnitName(each.name, engine.account and unit.user, unit.runtime) for each in found)

    def sleepers(self, units: Sequence[UnitName]) -> list[Sleeper]:
        return [each for own in by_engine(units) if own[0].runtime == DOCKER for each in self._would_start(own[0])]

    def _would_start(self, unit: UnitName) -> list[Sleeper]:
        with contextlib.suppress(ReadError):  # An engine that is stopping will be started again.
            if self.look(unit)[1]:
                return []
        try:
            with self.engine(unit) as engine:
                every, user = engine.on_disk(), engine.account and unit.user
        except NoAnswer:
            return []  # It runs, so nothing will start it.
        except ReadError:
            return [Sleeper(UnitName("of unknown name", unit.user, DOCKER))]
        asking_tells = any(each.asks_for_gpu for each in every)
        return [
            Sleeper(
                unit=UnitName(each.name, user, DOCKER),
                project=each.project,
                may_be_a_model=each.asks_for_gpu or not asking_tells,
                was_stopped=each.was_stopped,
                last_run=each.last_run,
            )
            for each in sorted(every, key=lambda each: each.name)
            if each.starts_with_docker
        ]

    def find_live(self, units: Sequence[UnitName]) -> dict[str, UnitName]:
        cgroups, found = container_cgroups(self.machine), {}
        for own in by_engine(units):
            with contextlib.suppress(ReadError), self.engine(own[0]) as engine:
                home = engine.name, str(engine.account.uid) if engine.account else None
                for cgroup in (each for each in cgroups if cgroups[each] != BUILD_STEP and engine_of(each) == home):
                    container = self._meet(engine, cgroup, cgroups[cgroup])
                    for unit in own:
                        if container and is_listed_as(unit, container, self.definition(unit).services):
                            found[cgroup] = member(unit, container)
        self._met = {cgroup: each for cgroup, each in self._met.items() if cgroup in cgroups and cgroup not in found}
        return {cgroup: unit for cgroup, unit in found.items() if read_cgroup(self.machine, cgroup)}

    def _meet(self, engine: Engine, cgroup: str, container_id: str) -> Container | None:
        """Find out whose cgroup this is, once its start has ended. Docker's files tell even while it is starting."""
        if cgroup not in self._met and read_cgroup(self.machine, cgroup):
            self._met[cgroup] = None  # An engine that does not answer is not asked at every poll.
            container = read_config(self.machine, container_id, engine.account) if engine.name == DOCKER else None
            if container is None:
                engine.check_up()
                container = next(iter(engine.inspect([container_id])), None)
            if container and not container.pid:
                del self._met[cgroup]
            else:
                self._met[cgroup] = container
        return self._met.get(cgroup)

    def _without_engine(self, unit: UnitName, container: Container | None) -> None:
        engine = unit.runtime.title()
        if container:
            raise Refused(f"{unit.title} runs on while {engine} is down, so it cannot be stopped. Start {engine}.")
        self.warnings.append(
            f"{engine} is down, so the restart policy of {unit} cannot be changed: starting {engine} may start it."
        )

    def _policy_to_save(self, unit: UnitName, container: Container) -> list[SavedPolicy]:
        if self.can_set_policy(unit):
            return [SavedPolicy(unit, container.id, container.policy, container.made_as)]
        self.warnings.append(f"Podman before 5.1 cannot change a restart policy, so a reboot may start {unit}.")
        return []

    def _check_stop(self, unit: UnitName, container: Container) -> None:
        if container.swarm_service:
            raise Refused(
                f"{unit.title} is a task of the swarm service {container.swarm_service}, which would start another in "
                "its place. List commands that scale the service; gpufleet.admission.discover prints them."
            )
        if container.unit and not self.definition(unit).start:
            owner = as_entry(UnitName(container.unit, unit.user))
            raise Refused(f"{unit.title} is run by {container.unit}, which would not leave it down. List {owner}.")
        if container.auto_remove and not self.definition(unit).start:
            raise Refused(f"{unit.title} was made with --rm, so its stop would remove it. {_needs_start(unit)}")
        if container.state == DEACTIVATING:
            raise Refused(
                f"{unit.title} is {container.status}, so there is no telling whether it should come back. "
                "Try again once it has settled."
            )
        self._check_start(unit)

    def _check_start(self, unit: UnitName) -> None:
        self.scripts(unit).check()
        with self.engine(unit) as engine:
            if engine.account and not lingers(self.machine, engine.account.name):
                raise Refused(
                    f"{unit.title} could not be started again once its user logs out. "
                    f"Run loginctl enable-linger {engine.account.name}."
                )

    def check_comes_back(self, unit: Unit, on_gpus: Collection[int], tolerated: Collection[int]) -> None:
        container = None if self.definition(unit.key).start else self.look(unit.key)[0]
        if container is None or unit.cgroup is None:
            return
        visitors = from_exec(self.machine, container, read_cgroup(self.machine, unit.cgroup))
        with self.engine(unit.key) as engine:
            if server := find_server(engine, container, [pid for pid in visitors if pid not in tolerated], on_gpus):
                raise Refused(
                    f"{unit.key.title} has {server} that came from {unit.runtime} exec or from a prompt, "
                    f"so starting the container would not bring it back. {_needs_start(unit.key)}"
                )
        if pid := next((pid for pid in visitors if (host_memory(self.machine, pid) or 0) > NOTABLE), None):
            self.warnings.append(
                f"{unit.key.title} has a process (pid {pid}) that is not its own command's, and will not come back."
            )
        if script := watching_script(self.machine, container) or foreground_script(self.machine, container):
            self.warnings.append(
                f"The script {script.name} (pid {script.pid}) watches {unit.key}, and may end with it. Only the "
                "container comes back, unless its entry has that script as its start."
            )
        if self.wants_copy(unit.key):
            self.copies.check(unit.key, container)

    def start_text(self, unit: UnitName) -> str | None:
        return self.scripts(unit).start_text() if self.definition(unit).start else None

    def keep_copy(self, unit: UnitName, launcher: str | None, for_upgrade: bool) -> None:
        def needs_files(container: Container) -> bool:
            return launcher is None or not (unit.is_pattern or makes_it_anew(container, launcher))

        self.copies.keep(unit, needs_files, for_upgrade)

    def keep_copy_of_stopped(self, unit: UnitName) -> None:
        self.copies.keep_stopped(unit)

    def prepare_start(self, unit: UnitName, launcher: str | None, may_remake: bool) -> None:
        if unit.is_pattern:
            self.retire_stopped_matches(unit)
        self.preparer.prepare(unit, launcher, may_remake)

    def try_another_way(self, unit: UnitName, launcher: str | None, may_remake: bool) -> bool:
        return self.preparer.try_another_way(unit, launcher, may_remake)

    def clear_away(self) -> None:
        self.preparer.clear_away()
        self.copies.drop()

    def runs_commands_at_stop(self, unit: UnitName) -> bool:
        return bool(self.definition(unit).stop)

    def advice_on_stop(self, unit: UnitName) -> str | None:
        return "give its entry a stop command" if self.definition(unit).start else None

    def plan_cutover(
        self, plan: CutoverPlan, serving: Sequence[UnitName], helpers: Collection[UnitName]
    ) -> tuple[CutoverPlan, list[str]]:
        new: list[UnitName] = []
        for entry in plan.serving:
            own = [unit for unit in serving if unit.entry == entry.unit and unit.project != WHOLE_PROJECT]
            if not own:
                raise Refused(
                    f"{entry.unit.title} of cutover_workloads has no container that the cutover could start. "
                    "Create it first; or, if a listed unit runs it, list only that unit."
                )
            new += own
        retiring = tuple(unit for unit in serving if unit not in new)
        if old := next(
            (unit for unit in retiring if self.starts_at_boot(unit) and not self.can_set_policy(unit)), None
        ):
            raise Refused(f"{old.title} would start again at boot: Podman before 5.1 cannot change a restart policy.")
        units = tuple(Stopped(unit, listed=True, scripted=bool(self.definition(unit).start)) for unit in new)
        warnings = [text for unit in new for text in self._why_not_at_boot(unit)]
        return plan._replace(units=units, retiring=retiring, were_disabled=tuple(new)), warnings

    def _why_not_at_boot(self, unit: UnitName) -> Iterator[str]:
        container = self.look(unit)[0]
        if container is None or self.starts_at_boot(unit) is None:
            yield f"{unit.title} will not start at boot, unless something of yours starts it."
            return
        if container.policy not in (NO_RESTART, ALWAYS, UNLESS_STOPPED if unit.runtime == DOCKER else ALWAYS):
            yield f"{unit.title} has the restart policy {container.policy}, so a boot may not start it."
        with self.engine(unit) as engine:
            name = DAEMON if engine.name == DOCKER else "podman-restart.service"
            service = UnitName(name, engine.account and engine.account.name)
        if BootLinks(self.machine).starts_at_boot(service) is False:
            yield f"{unit.title} will not start at boot until {service} is enabled."


def _needs_start(unit: UnitName) -> str:
    entry = as_entry(unit._replace(project=None), "start: [/path/to/its/launcher]")
    return f"List it with the command that starts it: {entry}. Where a peer's command starts it, that is [/bin/true]."
