"""Putting the command on a host."""

from __future__ import annotations

import grp
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.coerce import stripped
from .._core.errors import OptionError, ReadError, Refused
from .._core.options import NOTIFY_OPTIONS, Options
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.interpreter import trusted_python
from .._os.machine import PRIVATE, PUBLIC, Machine
from .._vacate.options import parse_pair, parse_vacate_options
from .._watch.options import parse_watch_options
from . import member_socket
from .bundle import bundle, is_same_bundle
from .completion import COMPLETION, SCRIPT
from .main import main
from .member_socket import PROGRAM, UNIT_FILES
from .members import MEMBERS, Members, encode_members, read_members
from .saved import SAVED_OPTIONS, SETTINGS, VACATING, VACATING_OPTIONS, WORKLOADS, encode_saved

GROUP_OPTIONS: Options = {"group": {"type": "str"}, "group_may_vacate": {"type": "bool"}}
INSTALL_OPTIONS: Options = {**NOTIFY_OPTIONS, **SAVED_OPTIONS, **VACATING_OPTIONS, **GROUP_OPTIONS}
_FILES = (WORKLOADS, VACATING, SETTINGS, PROGRAM, COMPLETION, MEMBERS, *UNIT_FILES)
_MODES = {PROGRAM: 0o755, WORKLOADS: PRIVATE, VACATING: PRIVATE}


def install(machine: Machine, options: Mapping[str, Any], present: bool, check_mode: bool) -> dict[str, Any]:
    parse_settings(options).policy.check_treaty(parse_request({**options, "exclusive": True}).treaty)
    parse_watch_options(options)
    parse_vacate_options(options)
    parse_pair(options, None)
    members = _members(machine, options) if present else None
    warnings: list[str] = []
    wanted: dict[str, bytes | None] = dict.fromkeys(_FILES)
    if present:
        wanted.update(encode_saved(options))
        wanted.update({PROGRAM: _program(machine, options, warnings), COMPLETION: SCRIPT})
    if members:
        wanted.update({MEMBERS: encode_members(members), **UNIT_FILES})
    diff = {"before": machine.read_optional(SETTINGS), "after": (wanted[SETTINGS] or b"").decode()}
    try:
        stale = {path: data for path, data in wanted.items() if not _is_in_place(path, data)}
        changes = bool(stale or (members and not member_socket.is_listening(machine)))
        if changes and not check_mode:
            _put_in_place(machine, stale, members)
    except (OSError, ReadError) as error:
        raise Refused(f"The command could not be {'installed' if present else 'removed'}: {error}.") from None
    return {"changed": changes, "path": PROGRAM, "diff": diff, "warnings": warnings}


def _members(machine: Machine, options: Mapping[str, Any]) -> Members | None:
    """Find who is to use it without sudo. A caller that says nothing of that, as the role metrics, changes nothing."""
    group = stripped(options["group"])
    if group is None and options["group_may_vacate"] is None:
        return read_members(machine)
    if group is None:
        if options["group_may_vacate"]:
            raise OptionError("cli_group_may_vacate", "needs cli_group, which names the group")
        return None
    try:
        grp.getgrnam(group)
    except (KeyError, ValueError):
        raise OptionError("cli_group", f"this host has no group {group!r}; make it first") from None
    return Members(group, bool(options["group_may_vacate"]))


def _program(machine: Machine, options: Mapping[str, Any], warnings: list[str]) -> bytes:
    python = trusted_python(machine, warnings)
    if python != machine.python and options["gpu_source"] == "nvml":
        warnings.append(
            f"The command runs on {python}, which root alone owns. gpu_source is nvml, so that needs pynvml."
        )
    return f"#!{python} -I\n".encode() + bundle(main, compiled=True)


def _put_in_place(machine: Machine, stale: Mapping[str, bytes | None], members: Members | None) -> None:
    machine.check_root()
    if not members:
        member_socket.stop_listening(machine)
    for path, data in stale.items():
        if data is None:
            machine.remove(path)
        else:
            machine.write(path, data, _MODES.get(path, PUBLIC))
    if members and not member_socket.is_listening(machine):
        member_socket.listen(machine)


def _is_in_place(path: str, data: bytes | None) -> bool:
    found = Path(path).read_bytes() if Path(path).exists() else None
    return found == data or bool(path == PROGRAM and found and data and is_same_bundle(found, data))
