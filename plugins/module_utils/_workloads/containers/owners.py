"""Which systemd unit runs a container. Its processes are not in that unit's cgroup, so the unit's commands tell."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping

from ..._core.errors import ReadError
from ..._os.cgroups import read_cgroup
from ..._os.system import System
from ..systemd.systemctl import manager_of
from ..units import DOCKER, PODMAN, UnitName, by_manager
from .container import Container

Commands = Mapping[UnitName, str]  # They can hold secrets, so they are only ever searched.
_PROPERTIES = "Id,ExecStart,WorkingDirectory,ControlGroup,ActiveState,Transient"
_CLIENTS = (DOCKER, PODMAN, "docker-compose", "podman-compose")


def read_commands(system: System, units: Iterable[UnitName], timeout: float) -> Commands:
    """What each service starts, and in which folder. A name may be a pattern."""
    found = {}
    for user, names in by_manager(unit for unit in units if unit.kind == "service").items():
        with contextlib.suppress(ReadError):  # The reader of those units reports it.
            manager = manager_of(system, user, timeout)
            account = system.account(user) if user else None
            text = manager.call(["show", "--all", f"--property={_PROPERTIES}"], names)
            for block in text.split("\n\n"):
                if name := re.search(r"(?m)^Id=(.+)$", block):
                    found[UnitName(name[1], account and account.name)] = "\n".join([block, *_clients(system, block)])
    return found


def _clients(system: System, block: str) -> list[str]:
    """The engine's commands that wait in the unit's cgroup, as a wrapper script leaves them."""
    cgroup = re.search(r"(?m)^ControlGroup=(/.+)$", block)
    pids = read_cgroup(system, cgroup[1]) if cgroup and "\nId=user@" not in f"\n{block}" else []
    clients = [pid for pid in pids if system.read_optional(f"/proc/{pid}/comm").strip() in _CLIENTS]
    return [system.read_optional(f"/proc/{pid}/cmdline").replace("\0", " ") for pid in clients]


def owner_of(name: UnitName, container: Container | None, commands: Commands) -> UnitName | None:
    """Find the unit that runs the container. `container` is None for one that does not exist just now."""
    project = container.project if container else name.project and name.name
    for unit, text in commands.items():
        if container and container.unit == unit.name:
            return unit
        if project and _brings_up(text, project, container and container.folder):
            return unit
        word = re.escape(name.name)
        if re.search(
            rf"\b{name.runtime} (.* )?((run|create) (.* )?--name[= ]|start (-\S+ )*)[\"']?{word}(?![\w.-])", text
        ):
            return unit
    return None


def services_named(text: str, services: Iterable[str]) -> list[str]:
    """Pick the services that a unit's `compose up` names. If it names none, it starts them all."""
    words = " ".join(re.findall(r"compose (?:[^;\n]* )?(?:up|start) ([^;\n]*)", text))
    return [service for service in services if mentions(words, service)]


def mentions(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])", text))


def _brings_up(text: str, project: str, folder: str | None) -> bool:
    is_named = any(mentions(text, word) for word in (project, folder) if word)
    return is_named and bool(re.search(r"compose (.* )?(up|start)\b", text))
