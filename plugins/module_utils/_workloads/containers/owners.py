"""Which systemd unit runs a container. Its processes are not in that unit's cgroup, so the unit's commands tell.

The collection connects a unit and a container through the unit's commands, the scripts that those name, or a `docker`
or `podman` command that waits in the unit's cgroup. An unlisted GPU container that it can connect to a listed workload
in that way, such as a swapper's model, is stopped with that workload, and only that workload's start brings it back.

- The container's memory counts as the unit's, and the vacate records only the unit.
- The vacate stops the unit, and then stops the container if it still runs.
- The restore starts the unit. If the container ran before and the unit has not started it within 30 seconds, the
  restore starts it. If the container was stopped before, the restore stops it again.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from ..._core.errors import ReadError
from ..._core.quantities import KIB
from ..._os.cgroups import read_cgroup
from ..._os.lineage import name_of, words_of
from ..._os.system import System
from ..systemd.systemctl import manager_of
from ..units import DOCKER, PODMAN, UnitName, by_manager
from .container import Container

Commands = Mapping[UnitName, str]  # They can hold secrets, so they are only ever searched.
_PROPERTIES = "Id,ExecStartPre,ExecStart,ExecStop,WorkingDirectory,ControlGroup,ActiveState,Transient"
_CLIENTS = (DOCKER, PODMAN, "docker-compose", "podman-compose")
_LONGEST_SCRIPT = 64 * KIB
_VALUE = r"""[= ]+["']?([^\s"';&|)]+)"""


def read_commands(system: System, units: Iterable[UnitName], timeout: float) -> Commands:
    """Read what each service runs and in which folder, with its scripts. A name may be a pattern."""
    found = {}
    for user, names in by_manager(unit for unit in units if unit.kind == "service").items():
        with contextlib.suppress(ReadError):  # The reader of those units reports it.
            manager = manager_of(system, user, timeout)
            account = system.account(user) if user else None
            text = manager.call(["show", "--all", f"--property={_PROPERTIES}"], names)
            for block in text.split("\n\n"):
                if name := re.search(r"(?m)^Id=(.+)$", block):
                    words = " ".join(re.findall(r"argv\[\]=(.*?) ; ignore_errors=", block, re.DOTALL)).split()
                    parts = [block, *_clients(system, block), *scripts_in(system, words)]
                    found[UnitName(name[1], account and account.name)] = "\n".join(parts)
    return found


def scripts_in(system: System, words: Iterable[str], folder: str = "") -> Iterator[str]:
    """Read the scripts that a command's words name, each with its plain variables filled in and without comments."""
    for path in dict.fromkeys(os.path.join(folder, word) for word in words if "\0" not in word):
        if path.startswith("/") and os.path.isfile(path) and 0 < os.path.getsize(path) <= _LONGEST_SCRIPT:
            text = system.read_optional(path)
            if "\0" not in text:
                yield _filled_in(text, os.path.dirname(path))


def _filled_in(script: str, folder: str) -> str:
    text = re.sub(r"(?m)^\s*#.*$", "", script).replace("\\\n", " ")
    text = re.sub(r"""\$\(dirname (-- )?"?\$(0|\{BASH_SOURCE(\[0\])?\})"?\)""", lambda _match: folder, text)
    values = dict(re.findall(r"""(?:^|[\s;])(\w+)=["']?(?:\$\{\w+:?-)?([\w./-]+)""", text))
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda match: values.get(match[1] or match[2], match[0]), text)


def _clients(system: System, block: str) -> list[str]:
    """The engine's commands that wait in the unit's cgroup, as a wrapper script leaves them."""
    cgroup = re.search(r"(?m)^ControlGroup=(/.+)$", block)
    pids = read_cgroup(system, cgroup[1]) if cgroup and "\nId=user@" not in f"\n{block}" else []
    return [" ".join(words_of(system, pid)) for pid in pids if name_of(system, pid) in _CLIENTS]


def owner_of(name: UnitName, container: Container | None, commands: Commands) -> UnitName | None:
    """Find the unit that runs the container. `container` is None for one that does not exist just now."""
    project = container.project if container else name.project and name.name
    word = re.escape(container.name if container else name.name)
    starts_it = rf"\b{name.runtime} (.* )?((run|create) (.* )?--name[= ]|start (-\S+ )*)[\"']?{word}(?![\w.-])"
    for unit, text in commands.items():
        if container and container.unit == unit.name:
            return unit
        if (project and _brings_up(text, project, container and container.folder)) or re.search(starts_it, text):
            return unit
    return None


def services_named(text: str, services: Iterable[str]) -> list[str]:
    """Pick the services that a unit's `compose up` names. If it names none, it starts them all."""
    words = " ".join(re.findall(r"compose (?:[^;\n]* )?(?:up|start) ([^;\n]*)", text))
    return [service for service in services if mentions(words, service)]


def mentions(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])", text))


def _brings_up(text: str, project: str, folder: str | None) -> bool:
    """Tell whether a `compose up` in the text is of this project: by the name that it gives, or else by its folder."""
    here = "".join(re.findall(r"(?m)^WorkingDirectory=[!-]*(/.*)$", text)[:1]) or "/"
    for step in re.finditer(rf"\bcd{_VALUE}|compose ([^;\n]* )?(?:up|start)\b", text):
        if step[1]:
            here = os.path.join(here, step[1])
            continue
        flags = f" {step[2] or ''}"
        names = re.findall(f" (?:-p|--project-name){_VALUE}", flags) or re.findall(
            f"COMPOSE_PROJECT_NAME{_VALUE}", text
        )
        files = [os.path.dirname(path) for path in re.findall(f" (?:-f|--file){_VALUE}", flags) if "$" not in path]
        own = os.path.normpath(os.path.join(here, *[*re.findall(f" --project-directory{_VALUE}", flags), *files][:1]))
        if names and "$" not in names[0]:
            is_ours = names[0] == project
        else:
            is_ours = (
                os.path.realpath(own) == os.path.realpath(folder)
                if folder
                else os.path.basename(own).lower() == project
            )
        if is_ours:
            return True
    return False
