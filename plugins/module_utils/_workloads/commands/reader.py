"""Asking a command workload whether it runs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..._core.errors import Failure, ReadError
from ..._core.spelling import either
from ..._os.accounts import account_of, environment_of, identity_of
from ..._os.system import System
from ..systemd.reader import lingers
from ..units import ACTIVE, INACTIVE, Definition, Definitions, ServingUnit, UnitName, UnitReading, blank_unit

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
_FOR_DOWN = {"curl": 7, "wget": 4, "systemctl": 3}  # With these codes they too say that nothing runs.


class Unclear(ReadError):
    """The running command has ended with a code that is neither yes nor no."""


def read_units(
    system: System, entries: Sequence[ServingUnit], _listed: object, definitions: Definitions, timeout: float
) -> UnitReading:
    (entry,) = entries
    unit, definition = blank_unit(entry.unit), definitions.get(entry.unit, Definition())
    if entry.optional and definition.running and not is_installed(system, definition, definition.running[0]):
        return UnitReading({entry.unit: (unit._replace(exists=False),)})
    try:
        state = ACTIVE if is_running(system, entry.unit, definition, timeout) else INACTIVE
    except Unclear as error:  # While a record is open, the collection knows that it has stopped the workload.
        return UnitReading({entry.unit: (unit,)}, absent=(Failure(error.cause, False),))
    return UnitReading({entry.unit: (unit._replace(state=state),)})


def is_running(system: System, unit: UnitName, definition: Definition, timeout: float) -> bool:
    if not definition.running:
        raise ReadError(f"the commands of {unit} are not known; add its entry to gpufleet_workloads", permanent=True)
    try:
        code = system.run_with(definition.running, timeout, **surroundings(system, definition)).code
    except ReadError as error:
        raise ReadError(f"the running command of {unit} gave no answer: {error}", error.permanent) from None
    if code not in (0, 1, _FOR_DOWN.get(os.path.basename(definition.running[0]))):
        raise Unclear(f"the running command of {unit} exited {code}, where 0 is running and 1 is stopped")
    return code == 0


def surroundings(system: System, definition: Definition) -> dict[str, Any]:
    """Give Popen's arguments. They are the same whoever calls, so that what works for a play works for the host too."""
    account = account_of(system, definition.user)
    if system.uid() not in (0, account.uid):
        raise ReadError(f"it runs as {account.name}; {either('use become', 'use sudo')}", permanent=True)
    env = {**environment_of(account, {}), "PATH": f"{_PATH}:{account.home}/.local/bin", "LANG": "C.UTF-8"}
    if not lingers(system, account.name):
        env.pop("XDG_RUNTIME_DIR", None)  # It goes at the user's last logout, with whatever was started through it.
    folder = definition.chdir or (account.home if system.exists(account.home) else "/")
    return {"env": {**env, **dict(definition.env)}, "cwd": folder, **identity_of(account)}


def is_installed(system: System, definition: Definition, program: str) -> bool:
    if system.account(definition.user or "0") is None:
        return False
    around = surroundings(system, definition)
    folders = (
        [""] if program.startswith("/") else [around["cwd"]] if "/" in program else around["env"]["PATH"].split(":")
    )
    paths = [f"{folder}/{program}" for folder in folders]
    return any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths)
