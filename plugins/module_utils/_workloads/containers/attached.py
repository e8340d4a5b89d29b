"""Tying a container to the job or the body whose client, such as `docker run`, is attached to it.

An engine does not record who asked for a container. So the evidence is the command lines of the clients that are alive.
Those can hold secrets, and only the names in them are kept.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..._core.errors import ReadError
from ..._os.cgroups import read_cgroup
from ..._os.lineage import all_pids, name_of, parent_of, start_time, words_of
from ..._os.system import System
from ..units import DOCKER, PODMAN, UnitName, engine_of
from .cgroups import BUILD_STEP
from .container import ALWAYS, NO_RESTART, Container
from .engine import Engine, read_config
from .owners import owner_of, read_commands

_TO_ANSWER = 3.0
_PROGRAMS = {DOCKER: [DOCKER], PODMAN: [PODMAN], "docker-compose": [DOCKER, "compose"]}
_GROUPS = ("container", "image", "builder", "buildx", "compose")
# The options that take no value. Every other one does.
SWITCHES = (
    "all-resources|build|compatibility|debug|detach|disable-content-trust|dry-run|env-host|help|http-proxy|init|"
    "interactive|no-deps|no-healthcheck|no-hostname|no-hosts|no-tty|no-TTY|oom-kill-disable|passwd|privileged|"
    "publish-all|quiet|quiet-build|quiet-pull|read-only|read-only-tmpfs|remote|remove-orphans|replace|rm|rmi|rootfs|"
    "service-ports|sig-proxy|syslog|tls|tls-verify|tlsverify|transient-store|tty|unsetenv-all|use-aliases|"
    "use-api-socket|[dDiPqtT]"
)
_MADE_UP_NAME = r"[a-z]+_[a-z]+[0-9]*"  # What an engine calls a container that was given no name.
_NO_MATCH, _BY_KIND, _BY_NAME = range(3)


class Order(NamedTuple):
    """What a client has asked its engine for, and now waits for."""

    engine: str
    name: str | None = None
    image: str | None = None
    service: str | None = None  # Of `compose run`.
    is_build: bool = False
    restarts: bool = False  # It has asked for a restart policy.


class Client(NamedTuple):
    pid: int
    since: int  # Its start time, in the kernel's ticks.
    order: Order
    is_own: bool  # It is a process of the job or the body.


def has_engine(system: System) -> bool:
    return any(system.which(name) or system.exists(f"/snap/bin/{name}") for name in (DOCKER, PODMAN))


def parse_order(argv: Sequence[str]) -> Order | None:
    """Parse a client's command line. It gives None unless the client stays attached to something on this host."""
    engine, *verbs = _PROGRAMS.get(argv[0].rpartition("/")[2], [""]) if argv else [""]
    words = list(argv[1:])
    while engine and (not verbs or verbs[-1] in _GROUPS):
        options, words = _split_options(words, SWITCHES)
        if not words or not (options.get("host") or options.get("H") or "unix:").startswith("unix:"):
            return None
        verbs.append(words.pop(0))
    if not engine:
        return None
    verb, is_compose = verbs[-1], "compose" in verbs
    if verb in ("build", "bake") or (is_compose and verb == "up" and "--build" in words):
        return Order(engine, is_build=True)
    options, words = _split_options(words, f"{SWITCHES}|a|attach" if verb == "start" else SWITCHES)
    on = {name for name, value in options.items() if value.lower() not in ("false", "f", "0")}
    if verb == "start" and words and on & {"a", "attach", "i", "interactive"}:
        return Order(engine, name=words[0])
    if verb != "run" or not words or on & {"d", "detach"}:
        return None
    if is_compose:
        return Order(engine, options.get("name"), service=words[0])
    return Order(engine, options.get("name"), words[0], restarts=options.get("restart", NO_RESTART) != NO_RESTART)


def _split_options(words: Sequence[str], switches: str) -> tuple[dict[str, str], list[str]]:
    options, rest = leading_options(words, switches)
    return dict(options), rest


def leading_options(words: Sequence[str], switches: str = SWITCHES) -> tuple[list[tuple[str, str]], list[str]]:
    """Give the name and the value of each leading option, and the words that follow them."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
        else:
            while word[2:3] not in ("", "=") and re.fullmatch(switches, word[1]):  # As in -it.
                options.append((word[1], ""))
                word = f"-{word[2:]}"
            name, has_value, value = word[1:2], word[2:], word[2:].removeprefix("=")
        options.append((name, value if has_value or re.fullmatch(switches, name) or not rest else rest.pop(0)))
    return options, rest


def read_clients(system: System, own: Collection[int]) -> list[Client]:
    """Read all of the host's attached clients. `own` has the processes of the job or the body."""
    found, parents = {}, {}
    for pid in (pid for pid in all_pids(system) if name_of(system, pid) in _PROGRAMS):
        order, since = parse_order(words_of(system, pid)), start_time(system, pid)
        if order and since:
            found[pid], parents[pid] = Client(pid, int(since), order, pid in own), parent_of(system, pid)
    # Docker runs Compose as its child, and a rootless Podman runs itself. Each such pair is one client.
    return [client for pid, client in found.items() if parents[pid] not in found]


def first_process(system: System, cgroup: str) -> tuple[int, int] | None:
    """Give the start time and the PID of the oldest process in the cgroup."""
    return min(((int(at), pid) for pid in read_cgroup(system, cgroup) if (at := start_time(system, pid))), default=None)


def find_attached(
    system: System, present: Mapping[str, str], clients: Sequence[Client], asks: bool
) -> dict[str, Client]:
    """Find the containers and build steps that own clients are attached to, by their cgroups.

    `present` is from `container_cgroups`. It raises ReadError if a container that matters cannot be described.
    """
    own = [client for client in clients if client.is_own]
    engines = {client.order.engine for client in own if not client.order.is_build}
    since = min((client.since for client in clients), default=0)
    started = {}
    for cgroup, container_id in present.items() if own else ():
        first = first_process(system, cgroup) if container_id == BUILD_STEP or engine_of(cgroup)[0] in engines else None
        if first and first[0] >= since:
            container = None if container_id == BUILD_STEP else _as_ordered(system, cgroup, container_id, asks)
            started[cgroup] = first[0], container
    return tie(started, clients)


def tie(started: Mapping[str, tuple[int, Container | None]], clients: Sequence[Client]) -> dict[str, Client]:
    """Give the own client of each cgroup that has one. A cgroup has a start time, and a container unless it is a step.

    A client has one container. So the oldest go first, and a client that has found its own is no match for a later one.
    """
    free, tied = sorted(clients, key=lambda client: client.since), {}
    for cgroup, (since, container) in sorted(started.items(), key=lambda item: item[1][0]):
        engine = engine_of(cgroup)[0] if container else DOCKER
        scores = {each: _score(each.order, container) for each in free if each.since <= since}
        scores = {each: score for each, score in scores.items() if score and each.order.engine == engine}
        best = [each for each, score in scores.items() if score == max(scores.values())]
        if len({each.is_own for each in best}) == 1:
            if container:
                free.remove(best[0])
            if best[0].is_own:
                tied[cgroup] = best[0]
    return tied


def _score(order: Order, container: Container | None) -> int:
    if container is None:
        return _BY_KIND if order.is_build else _NO_MATCH
    if order.name:
        is_started = not (order.image or order.service)  # `start` also takes an id, and a container of any kind.
        is_id = is_started and re.fullmatch("[0-9a-f]{4,}", order.name) and container.id.startswith(order.name)
        is_named = order.name.lstrip("/") == container.name and (is_started or container.is_attached)
        return _BY_NAME if is_id or is_named else _NO_MATCH
    if order.service:
        is_alike = container.one_off and container.service == order.service
    else:
        is_alike = container.image == order.image and bool(re.fullmatch(_MADE_UP_NAME, container.name))
    return _BY_KIND if is_alike and container.is_attached else _NO_MATCH


def _as_ordered(system: System, cgroup: str, container_id: str, asks: bool) -> Container:
    """Describe the container. Podman says how it was asked for only by keeping its maker's command line."""
    container = describe(system, cgroup, container_id, asks)
    if engine_of(cgroup)[0] != PODMAN:
        return container
    form = "--format={{json .Config.CreateCommand}}"
    done = engine_at(system, cgroup).run("container", "inspect", form, "--", container_id)
    with contextlib.suppress(TypeError, ValueError):
        if order := parse_order([PODMAN, *json.loads(done.stdout)[1:]]):
            return container._replace(image=order.image or "", is_attached=True)
    return container._replace(is_attached=False)


def describe(system: System, cgroup: str, container_id: str, asks: bool) -> Container:
    """Describe the container from Docker's own file or, if `asks` allows, by asking its engine."""
    name, uid = engine_of(cgroup)
    account = system.account(uid) if uid else None
    if name == DOCKER and (container := read_config(system, container_id, account)):
        return container
    if asks and (found := engine_at(system, cgroup).inspect([container_id])):
        return found[0]
    raise ReadError(f"container {container_id} has no name yet")


def engine_at(system: System, cgroup: str) -> Engine:
    name, uid = engine_of(cgroup)
    engine = Engine(system, name or DOCKER, uid, _TO_ANSWER)
    engine.check_up()
    return engine


def is_listed(system: System, cgroup: str, container: Container, listed: Iterable[UnitName], asks: bool) -> bool:
    """Tell whether it is a listed workload's. Where a unit is listed, only systemd can say so."""
    units = list(listed)
    names = (container.name, container.project)
    if any(unit.is_container and unit.names(name) for unit in units for name in names):
        return True
    services = [unit for unit in units if unit.kind == "service"]
    if services and not asks:
        raise ReadError(f"a listed unit may run container {container.name}")
    name = UnitName(container.name, runtime=engine_of(cgroup)[0] or DOCKER)
    return owner_of(name, container, read_commands(system, services, _TO_ANSWER)) is not None


def leave_down(system: System, cgroup: str, container_id: str, owner: str, warn: Callable[[str], object]) -> None:
    """Have the engine stop a killed container, if its restart policy would bring it back."""
    engine = engine_at(system, cgroup)
    for container in (each for each in engine.inspect([container_id]) if each.policy != NO_RESTART):
        changed = ""
        if container.policy == ALWAYS:  # Under the others a stop holds.
            engine.run("update", f"--restart={NO_RESTART}", "--", container.id)
            changed = ", and its restart policy went from always to no"
        warn(f"Container {container.name} was stopped with {owner}{changed}.")
        engine.call("stop", "-t", "0", "--", container.id)
