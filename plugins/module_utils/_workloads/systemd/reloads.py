"""The one reason for a daemon-reload: a cutover changes a unit's own file."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._os.machine import Machine
from ..runtime import ANSWER_TIME, SETTLE_TIMEOUT
from ..units import UnitName
from .systemctl import manager_of, show_units

_PATHS = ("FragmentPath", "SourcePath", "DropInPaths")
_OF_USERS = r"/systemd/user(\.control)?/|/\.config/containers/systemd/|/containers/systemd/users/"
_OF_THE_SYSTEM = r"/systemd/system(\.control)?/|/containers/systemd/"
_EVERY_MANAGER_HAS = "default.target"


def managers_to_reload(machine: Machine, units: Sequence[UnitName], files: Sequence[str]) -> tuple[UnitName, ...]:
    """Find the managers that must reload for these files.

    It goes by the folder, since a drop-in may not exist yet, and by what systemd has loaded, since a file may be
    linked.
    """
    users: list[str | None] = []
    for path in files:
        if re.search(_OF_USERS, path):
            users += [unit.user for unit in units if unit.user]
        elif re.search(_OF_THE_SYSTEM, path):
            users.append(None)
    real = set(map(machine.real_path, files))
    for unit, answer in show_units(machine, units if files else (), _PATHS, ANSWER_TIME).items():
        if real & {machine.real_path(path) for name in _PATHS for path in answer.get(name, "").split()}:
            users.append(unit.user)
    return tuple(UnitName(_EVERY_MANAGER_HAS, user) for user in dict.fromkeys(users))


def reload_managers(machine: Machine, of: Sequence[UnitName]) -> None:
    for unit in of:
        manager_of(machine, unit.user, SETTLE_TIMEOUT).call(["daemon-reload"], [])
