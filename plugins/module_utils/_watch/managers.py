"""What the watcher asks of systemd and the container engines, and what it tells them. Each call may hang."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from .._core.errors import ReadError
from .._os.system import System
from .._workloads.containers.cgroups import BUILD_STEP, container_id_of
from .._workloads.containers.container import NO_RESTART, Container
from .._workloads.containers.engine import Engine, read_config
from .._workloads.containers.owners import owner_of, read_commands
from .._workloads.systemd.systemctl import manager_of
from .._workloads.units import DOCKER, DOWN_STATES, SYSTEMD, UnitName, by_manager, engine_of
from .serving import Identities, Named, Service
from .work import CONTAINER, SERVICE, Cgroup

_TO_ANSWER = 30.0
_BRINGS_UP = ("Wants", "Requires", "BindsTo", "Upholds", "Triggers", "ConsistsOf")
# Most units want one of these, which have brought up their own long before.
_OF_THE_BOOT = ("sysinit.target", "basic.target", "multi-user.target", "default.target", "graphical.target")


def identify(system: System, listed: Sequence[UnitName], containers: Collection[str]) -> Identities:
    """Find the listed units with all that they bring up, and name the containers of these cgroups."""
    services: dict[Service, UnitName] = {}
    up, wrappers = [], []
    for user, names in by_manager(unit for unit in listed if unit.runtime == SYSTEMD).items():
        account = system.account(user) if user else None
        uid, waiting = account and str(account.uid), {name: UnitName(name, user) for name in names}
        services.update({(name, uid): unit for name, unit in waiting.items()})
        with contextlib.suppress(ReadError):  # A user's manager may be down.
            while waiting:
                answers = manager_of(system, user, _TO_ANSWER).show(list(waiting), ("Type", *_BRINGS_UP))
                found = {}
                for (name, unit), answer in zip(waiting.items(), answers):
                    services.setdefault((answer["Id"], uid), unit)
                    if name == unit.name and unit.kind == "service" and answer["ActiveState"] not in DOWN_STATES:
                        up.append(unit)
                        wrappers += [unit] if answer.get("Type") == "oneshot" or answer["SubState"] == "exited" else []
                    found.update({each: unit for key in _BRINGS_UP for each in answer.get(key, "").split()})
                waiting = {name: unit for name, unit in found.items() if _is_followed(name, uid, services)}
                services.update({(name, uid): unit for name, unit in waiting.items()})
    return Identities(services, dict(_named(system, listed, containers)), tuple(up), tuple(wrappers))


def keep_down(system: System, cgroup: Cgroup, is_back: bool) -> None:
    """Tell whoever would start it again that it is to stop. No policy and no unit is changed.

    A nightly timer may well succeed tomorrow, so triggers are stopped only once the service `is_back`.
    """
    uid = engine_of(cgroup.path)[1]
    if cgroup.kind == SERVICE:
        manager = manager_of(system, uid, _TO_ANSWER)
        triggers = manager.show([cgroup.unit], ["TriggeredBy"])[0].get("TriggeredBy", "").split() if is_back else []
        manager.run(["stop", "--no-block"], [*triggers, cgroup.unit])
    elif cgroup.kind == CONTAINER and (container := _container(system, cgroup.path)):
        name = UnitName(container.name, runtime=engine_of(cgroup.path)[0] or DOCKER)
        services = [UnitName("*.service", user) for user in {None, uid}]
        if owner := owner_of(name, container._replace(project=None), read_commands(system, services, _TO_ANSWER)):
            manager_of(system, owner.user, _TO_ANSWER).run(["stop", "--no-block"], [owner.name])
        engine = _engine(system, cgroup.path)
        if any(each.policy != NO_RESTART for each in engine.inspect([container.id])):
            engine.run("stop", "-t", "0", "--", container.id)


def _is_followed(name: str, uid: str | None, services: Collection[Service]) -> bool:
    return (
        name.endswith((".service", ".target", ".socket")) and name not in _OF_THE_BOOT and (name, uid) not in services
    )


def _named(system: System, listed: Sequence[UnitName], cgroups: Collection[str]) -> Iterator[tuple[str, Named]]:
    units = [unit for unit in listed if unit.kind == "service"]
    commands = read_commands(system, units, _TO_ANSWER) if cgroups else {}
    for cgroup in cgroups:
        container = _container(system, cgroup)
        if container is None:
            yield cgroup, Named((container_id_of(cgroup) or "")[:12], None)
            continue
        own = (unit for unit in listed if unit.is_container and unit.name in (container.name, container.project))
        name = UnitName(container.name, runtime=engine_of(cgroup)[0] or DOCKER)
        yield cgroup, Named(container.name, next(own, None) or owner_of(name, container, commands))


def _container(system: System, cgroup: str) -> Container | None:
    """Describe the container, from Docker's own file if that is there, since its daemon may hang."""
    (name, uid), container_id = engine_of(cgroup), container_id_of(cgroup) or BUILD_STEP
    if name is None or container_id == BUILD_STEP:
        return None
    if name == DOCKER and (found := read_config(system, container_id, system.account(uid) if uid else None)):
        return found
    return next(iter(_engine(system, cgroup).inspect([container_id])), None)


def _engine(system: System, cgroup: str) -> Engine:
    name, uid = engine_of(cgroup)
    engine = Engine(system, name or DOCKER, uid, _TO_ANSWER)
    engine.check_up()
    return engine
