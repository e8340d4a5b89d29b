"""The files that a cutover's body will change: saved at the claim, and put back by a rollback.

A rollback puts back each file's bytes, owner and mode, and deletes those that did not exist before. A link is saved
with its target.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
from collections.abc import Sequence

from .._core.errors import ReadError, Refused
from .._core.quantities import MIB
from .._os.machine import PRIVATE, File, Machine

_LARGEST = 16 * MIB


def read_files(machine: Machine, paths: Sequence[str]) -> dict[str, File | None]:
    """Read the files, and for a link also what it leads to, since a body may change either."""
    found = {}
    for path in paths:
        folder, name = os.path.split(os.path.normpath(path))
        own, target = os.path.join(machine.real_path(folder), name), machine.real_path(path)
        try:
            found[own] = machine.read_file(own, _LARGEST)
            if target not in (own, os.devnull) and not machine.exists(f"{target}/."):  # A folder is not saved.
                found[target] = machine.read_file(target, _LARGEST)
        except OSError as error:
            raise Refused(f"{path} of cutover_files cannot be saved: {error.strerror}. Nothing was stopped.") from None
    return found


def save_files(machine: Machine, paths: Sequence[str], store: str) -> None:
    """Save the files for root alone, since an environment file can hold secrets."""
    files = {
        path: file and {**file._asdict(), "data": base64.b64encode(file.data).decode()}
        for path, file in read_files(machine, paths).items()
    }
    try:
        machine.write(store, json.dumps({"version": 1, "files": files}).encode(), PRIVATE)
    except OSError as error:
        raise Refused(f"The cutover's files could not be saved: {error.strerror}. Nothing was stopped.") from None


def put_back(machine: Machine, store: str) -> None:
    """Put the saved files back. It can be called again, and raises ReadError unless all are as they were."""
    try:
        files = {
            path: each and File(base64.b64decode(each["data"]), each["mode"], tuple(each["owner"]))
            for path, each in json.loads(machine.read(store))["files"].items()
        }
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        raise ReadError(f"the saved files in {store} cannot be read") from None
    for path, file in files.items():
        try:
            _put_back(machine, path, file)
        except OSError as error:
            raise ReadError(f"{path} could not be put back: {error.strerror}") from None


def _put_back(machine: Machine, path: str, file: File | None) -> None:
    folder = os.path.dirname(path)
    if machine.real_path(folder) != folder:
        raise ReadError(f"{path} could not be put back, since {folder} now leads elsewhere")
    with contextlib.suppress(OSError):
        if machine.read_file(path, _LARGEST) == file:
            return
    if file and file.mode is not None:
        machine.write(path, file.data, file.mode, file.owner)
        return
    machine.remove(path)
    if file:
        machine.link(os.fsdecode(file.data), path, file.owner)
