"""The state file's place and format. The rules for changing it are in `_act/store`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from typing import Any

from .._model.errors import ReadError
from .._model.record import Footprint, Loose, Mark, Outcome, Record, State, Stopped, Succession
from .._model.shapes import plain
from .._model.units import ServingUnit, UnitName
from .system import System

FOLDER = "/var/lib/gpufleet"
RUN_FOLDER = "/run/gpufleet"
ON_DISK = f"{FOLDER}/vacate.json"
IN_MEMORY = f"{RUN_FOLDER}/vacate.json"  # Newer than the disk's, while the disk cannot be written.
VERSION = 1


def read_state(system: System) -> State:
    # In this order, a copy that moves to the disk between the two reads is not missed.
    copies = [_read(system, path) for path in (IN_MEMORY, ON_DISK)]
    return max(copies, key=lambda state: state.revision)


def encode(state: State) -> bytes:
    data = plain(state)
    return json.dumps({"version": VERSION, "crc32": _checksum(data), "state": data}, indent=1).encode() + b"\n"


def decode(text: str, path: str) -> State:
    try:
        file = json.loads(text)
        if file["version"] > VERSION:
            way_out = "use the release of the collection that wrote it"
            raise ReadError(f"{path} has the newer format {file['version']}; {way_out}", lasting=True)
        if file["version"] == VERSION and file["state"] and file["crc32"] == _checksum(file["state"]):
            return _state(file["state"])
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise ReadError(f"{path} is damaged; move it aside, and check that the serving units are as they should be", True)


def _read(system: System, path: str) -> State:
    try:
        return decode(system.read(path), path)
    except FileNotFoundError:
        return State()
    except OSError as error:
        raise ReadError(f"{path} could not be read: {error.strerror}", lasting=True) from None


def _checksum(data: Any) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True, separators=(",", ":")).encode())


Shape = Callable[[Any], Any]


def _one(kind: Callable[..., Any], **nested: Shape) -> Shape:
    """The inverse of `plain` for one type, given the shapes of those of its fields that are not plain."""
    return lambda data: (
        None if data is None else kind(**{**data, **{name: shape(data[name]) for name, shape in nested.items()}})
    )


def _each(shape: Shape) -> Shape:
    return lambda data: tuple(map(shape, data))


_name = _one(UnitName)
_names = _each(_name)
_serving = _each(_one(ServingUnit, unit=_name))
_footprint = _one(Footprint, gpus=_each(tuple))
_stopped = _each(_one(Stopped, unit=_name, footprint=_footprint))
_record = _one(
    Record,
    start_order=tuple,
    units=_stopped,
    loose=_each(_one(Loose, footprint=_footprint)),
    keep_down=_names,
    helpers=_names,
    culprits=_names,
    succession=_one(
        Succession,
        serving=_serving,
        units=_stopped,
        retiring=_names,
        pulled_in=_names,
        were_disabled=_names,
        were_enabled=_names,
    ),
)
_state: Callable[[Any], State] = _one(
    State,
    record=_record,
    outcomes=_each(_one(Outcome, units=_names)),
    closed=tuple,
    cutovers=_each(_one(Mark, start_order=tuple, serving=_serving)),
    serving=_serving,
    retired=_names,
)
