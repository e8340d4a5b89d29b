"""The form that all state files share: JSON with a version and a checksum, on the disk and in memory."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._model.errors import ReadError
from .._model.shapes import plain
from .system import System

FOLDER = "/var/lib/gpufleet"
RUN_FOLDER = "/run/gpufleet"
VERSION = 1

Shape = Callable[[Any], Any]
Content = TypeVar("Content")


class StateFile(Generic[Content]):
    """Of its two copies the one with the higher revision counts. Either one being damaged makes it unread."""

    def __init__(self, name: str, shape: Shape, empty: Content, way_out: str) -> None:
        self.on_disk, self.in_memory = f"{FOLDER}/{name}", f"{RUN_FOLDER}/{name}"
        self._shape: Callable[[Any], Content] = shape
        self._empty, self._way_out = empty, way_out

    def read(self, system: System) -> Content:
        # In this order, a copy that moves to the disk between the two reads is not missed.
        copies: list[Any] = [self._read(system, path) for path in (self.in_memory, self.on_disk)]
        newest: Content = max(copies, key=lambda content: content.revision)
        return newest

    def decode(self, text: str, path: str) -> Content:
        try:
            file = json.loads(text)
            if file["version"] > VERSION:
                way_out = "use the release of the collection that wrote it"
                raise ReadError(f"{path} has the newer format {file['version']}; {way_out}", lasting=True)
            if file["version"] == VERSION and file["state"] and file["crc32"] == _checksum(file["state"]):
                return self._shape(file["state"])
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            pass
        raise ReadError(f"{path} is damaged; {self._way_out}", lasting=True)

    def _read(self, system: System, path: str) -> Content:
        try:
            return self.decode(system.read(path), path)
        except FileNotFoundError:
            return self._empty
        except OSError as error:
            raise ReadError(f"{path} could not be read: {error.strerror}", lasting=True) from None


def encode(content: object) -> bytes:
    data = plain(content)
    return json.dumps({"version": VERSION, "crc32": _checksum(data), "state": data}, indent=1).encode() + b"\n"


def _checksum(data: Any) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True, separators=(",", ":")).encode())


def one(kind: Callable[..., Any], **nested: Shape) -> Shape:
    """The inverse of `plain` for one type, given the shapes of those of its fields that are not plain."""
    return lambda data: (
        None if data is None else kind(**{**data, **{name: shape(data[name]) for name, shape in nested.items()}})
    )


def each(shape: Shape) -> Shape:
    return lambda data: tuple(map(shape, data))
