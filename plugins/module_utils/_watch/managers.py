"""What the watcher asks of systemd and the container engines, and what it tells them. Each call may hang."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from .._core.errors import ReadError
from .._os.processes import parse_cgroup
from .._os.system import System
from .._workloads.containers.attached import describe, engine_at, find_attached, read_clients
from .._workloads.containers.cgroups import BUILD_STEP, container_cgroups, container_id_of
from .._workloads.containers.container import NO_RESTART, Container
from .._workloads.containers.owners import owner_of, read_commands
from .._workloads.systemd.systemctl import manager_of
from .._workloads.units import DOCKER, DOWN_STATES, SYSTEMD, UnitName, by_manager, engine_of
from .serving import Identities, Named, Service, Up
from .work import CONTAINER, SERVICE, Cgroup

_TO_ANSWER = 30.0
_BEGAN = "InactiveExitTimestampMonotonic"
_BRINGS_UP = ("Wants", "Requires", "BindsTo", "Upholds", "Triggers", "ConsistsOf")
# Most units want one of these, which have brought up their own long before.
_OF_THE_BOOT = ("sysinit.target", "basic.target", "multi-user.target", "default.target", "graphical.target")


def identify(system: System, listed: Sequence[UnitName], containers: Collection[str]) -> Identities:
    """Find the listed units with all that they bring up, and name the containers of these cgroups."""
    known = Identities()
    for user, names in by_manager(unit for unit in listed if unit.runtime == SYSTEMD).items():
        known = _with_units(system, known, user, names)
    return known._replace(containers=dict(_named(system, listed, containers)))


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
        services = [UnitName("*.service", user) for user in dict.fromkeys((None, uid))]
        engine = engine_at(system, cgroup.path)
        if any(each.policy != NO_RESTART for each in engine.inspect([container.id])):
            engine.run("stop", "-t", "0", "--", container.id, timeout=_TO_ANSWER)
        elif is_back and (
            owner := owner_of(name, container._replace(project=None), read_commands(system, services, _TO_ANSWER))
        ):
            manager_of(system, owner.user, _TO_ANSWER).run(["stop", "--no-block"], [owner.name])


def _with_units(system: System, known: Identities, user: str | None, names: Sequence[str]) -> Identities:
    """Add these units of one manager, and all that their start brings up."""
    account = system.account(user) if user else None
    uid, waiting = str(account.uid) if account else None, {name: UnitName(name, user) for name in names}
    services, up = dict(known.services), dict(known.up)
    while waiting:
        services.update({(name, uid): unit for name, unit in waiting.items()})
        answers, found = [], {}
        with contextlib.suppress(ReadError):  # A user's manager may be down.
            answers = manager_of(system, user, _TO_ANSWER).show(list(waiting), ("Type", _BEGAN, *_BRINGS_UP))
        for (name, unit), answer in zip(waiting.items(), answers):
            services.setdefault((answer["Id"], uid), unit)
            if name == unit.name and unit.kind == "service" and answer["ActiveState"] not in DOWN_STATES:
                up[unit] = Up(int(answer.get(_BEGAN) or 0) / 1e6, answer.get("Type") == "oneshot")
            found.update({each: unit for key in _BRINGS_UP for each in answer.get(key, "").split()})
        waiting = {name: unit for name, unit in found.items() if _is_followed(name, uid, services)}
    return known._replace(services=services, up=up)


def _is_followed(name: str, uid: str | None, services: Collection[Service]) -> bool:
    return (
        name.endswith((".service", ".target", ".socket")) and name not in _OF_THE_BOOT and (name, uid) not in services
    )


def _named(system: System, listed: Sequence[UnitName], cgroups: Collection[str]) -> Iterator[tuple[str, Named]]:
    if not cgroups:
        return
    commands = read_commands(system, [unit for unit in listed if unit.kind == "service"], _TO_ANSWER)
    clients = _cgroups_of_clients(system)
    for cgroup in cgroups:
        container = _container(system, cgroup)
        if container is None:
            yield cgroup, Named((container_id_of(cgroup) or "")[:12], None, clients.get(cgroup))
            continue
        own = (
            unit for unit in listed if unit.is_container and any(map(unit.names, (container.name, container.project)))
        )
        name = UnitName(container.name, runtime=engine_of(cgroup)[0] or DOCKER)
        yield cgroup, Named(container.name, next(own, None) or owner_of(name, container, commands), clients.get(cgroup))


def _cgroups_of_clients(system: System) -> dict[str, str]:
    """Give the cgroup of the client, such as `docker run`, of each container that has one."""
    clients, present, found = read_clients(system, ()), container_cgroups(system), {}
    homes = {each: parse_cgroup(system.read_optional(f"/proc/{each.pid}/cgroup")) for each in clients}
    for home in filter(None, set(homes.values())):
        own = [each._replace(is_own=homes[each] == home) for each in clients]
        with contextlib.suppress(ReadError):
            tied = find_attached(system, present, own, asks=True)
            found.update({cgroup: home for cgroup in tied if not container_id_of(home)})
    return found


def _container(system: System, cgroup: str) -> Container | None:
    container_id = container_id_of(cgroup) or BUILD_STEP
    is_known_kind = engine_of(cgroup)[0] and container_id != BUILD_STEP
    return describe(system, cgroup, container_id, asks=True) if is_known_kind else None
