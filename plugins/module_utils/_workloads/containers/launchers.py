"""What launches containers: a script, a unit or a swapper. This only reads."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..._core.errors import ReadError
from ..._core.figures import Process
from ..._os.cgroups import read_cgroup
from ..._os.lineage import all_pids, has_terminal, name_of, parent_of, words_of
from ..._os.processes import container_of, parse_cgroup
from ..._os.system import System
from ..units import DOCKER, Unit, UnitName, engine_of
from .attached import describe, find_attached, leading_options, read_clients
from .cgroups import cgroup_of, container_cgroups
from .container import Container
from .owners import Commands, mentions, owner_of, scripts_in

_ENGINE = r"\b(?:docker|podman)(?: container)? "
_INTERPRETER = r"(ba|da|z)?sh|busybox|python[0-9.]*"


class Script(NamedTuple):
    """A script that runs on the host."""

    pid: int
    name: str
    user: str | None
    has_terminal: bool = False  # Somebody has started it on this host, and no peer's launcher.


def makes_it_anew(container: Container, launcher: str) -> bool:
    """Tell whether this launcher makes a new container, or expects the one that was stopped. `launcher` is its text."""
    if container.auto_remove:
        return True
    if container.project:
        return bool(re.search(r"compose (.* )?down\b", launcher))
    if re.search(f"{_ENGINE}(run|create) ", launcher) and re.search(f"{_ENGINE}rm ", launcher):
        return True
    if re.search(f"{_ENGINE}(re)?start ", launcher) or only_execs(launcher):
        return False
    return bool(re.search(f"{_ENGINE}(run|create) ", launcher)) or container.is_as_launched


def needs_a_terminal(launcher: str) -> bool:
    """Tell whether each `docker run` in it is attached to a terminal, which nothing in it provides."""
    lines = re.findall(r"\bdocker(?: container)? run ([^\n;&|]*)", launcher)
    flags = [{name for name, _value in leading_options(line.split())[0]} for line in lines]
    is_attached = all(it & {"i", "interactive"} and it & {"t", "tty"} and not it & {"d", "detach"} for it in flags)
    may_differ = re.search(r"\b(tmux|screen|script|unbuffer|expect|ssh)\b", launcher) or any(
        re.search(r" (-d|--detach)\b|^\S*\$", line) for line in lines
    )
    return bool(lines) and is_attached and not may_differ


def lists_containers(launcher: str) -> bool:
    return bool(re.search(f"{_ENGINE}(ps|ls|list)\\b", launcher))


def only_execs(launcher: str) -> bool:
    """Tell whether it starts a server in the container, and leaves the container's own start to somebody else."""
    return set(re.findall(f"{_ENGINE}(exec|run|create|start|restart|compose) ", launcher)) == {"exec"}


def launched_by(
    system: System, units: Sequence[Unit], processes: Sequence[Process], commands: Commands
) -> dict[UnitName, UnitName | None]:
    """Name the containers of these processes, each with the unit that has launched it, if that is one of these."""
    present, found = container_cgroups(system), {}
    cgroups = [cgroup for cgroup in present if engine_of(cgroup)[0] and any(it.within(cgroup) for it in processes)]
    attached = {unit.key: _attached_to(system, unit, present) for unit in units}
    for cgroup in cgroups:
        engine, uid = engine_of(cgroup)
        account = system.account(uid) if uid else None
        with contextlib.suppress(ReadError):
            container = describe(system, cgroup, present[cgroup], asks=True)
            name = UnitName(container.name, account and account.name, engine or DOCKER)
            found[name] = next(
                (key for key in attached if cgroup in attached[key]), owner_of(name, container, commands)
            )
    return found


def _attached_to(system: System, unit: Unit, present: dict[str, str]) -> Collection[str]:
    pids = [pid for cgroup in unit.cgroups for pid in read_cgroup(system, cgroup)]
    with contextlib.suppress(ReadError):
        return find_attached(system, present, read_clients(system, pids), asks=True)
    return ()


def foreground_script(system: System, container: Container) -> Script | None:
    """Find the script whose `run` is attached to the container. Such a one often removes it when it ends."""
    cgroup = cgroup_of(system, container.id, container.pid)
    with contextlib.suppress(ReadError):
        clients = [each._replace(is_own=True) for each in read_clients(system, ())]
        if cgroup and (client := find_attached(system, {cgroup: container.id}, clients, asks=True).get(cgroup)):
            parent = parent_of(system, client.pid)
            while name_of(system, parent) == "sudo":
                parent = parent_of(system, parent)
            return _script(system, parent) if _text_of(system, parent) else None
    return None


def watching_script(system: System, container: Container) -> Script | None:
    """Find a script that names the container and waits, as a launcher's own watchdog does."""
    for pid in all_pids(system):
        text = _text_of(system, pid)
        if mentions(text, container.name) and re.search(_ENGINE, text) and re.search(r"\b(while|until|wait)\b", text):
            return _script(system, pid)
    return None


def _text_of(system: System, pid: int) -> str:
    """Give what an interpreter outside any container runs. A shell at its prompt has nothing."""
    try:
        program, folder = (system.read_link(f"/proc/{pid}/{name}") for name in ("exe", "cwd"))
    except OSError:
        return ""
    cgroup = parse_cgroup(system.read_optional(f"/proc/{pid}/cgroup")) or ""
    if not re.fullmatch(_INTERPRETER, os.path.basename(program).removesuffix(" (deleted)")) or container_of(cgroup):
        return ""
    words = [word for word in words_of(system, pid)[1:] if not word.startswith("-")]
    return "\n".join([*words, *scripts_in(system, words[:1], folder)])


def _script(system: System, pid: int) -> Script:
    uid = re.search(r"(?m)^Uid:\s+([0-9]+)", system.read_optional(f"/proc/{pid}/status"))
    account = system.account(uid[1]) if uid else None
    return Script(pid, name_of(system, pid), account and account.name, has_terminal(system, pid))
