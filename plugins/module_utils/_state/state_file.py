"""The form that all state files share: JSON with a version and a checksum, on the disk and in memory."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from .._core.errors import ReadError
from .._os.system import System
from .codec import Codec, Migration

FOLDER = "/var/lib/gpufleet"
RUN_FOLDER = "/run/gpufleet"

Content = TypeVar("Content")


class StateFile(Generic[Content]):
    """A state file in two copies, of which the higher revision counts. Either one being damaged makes it unread.

    The codec is that of the newest version. The first migration leads from version 1 to version 2, and so on.
    """

    def __init__(
        self, name: str, codec: Codec, empty: Content, way_out: str, migrations: Sequence[Migration] = ()
    ) -> None:
        self.on_disk, self.in_memory = f"{FOLDER}/{name}", f"{RUN_FOLDER}/{name}"
        self._codec, self._migrations = codec, migrations
        self._empty, self._way_out = empty, way_out

    def read(self, system: System) -> Content:
        # In this order, a copy that moves to the disk between the two reads is not missed.
        first, second = (_text_of(system, path) for path in (self.in_memory, self.on_disk))
        texts = {self.in_memory: first} if first == second else {self.in_memory: first, self.on_disk: second}
        copies: list[Any] = [self._empty if text is None else self.decode(text, path) for path, text in texts.items()]
        newest: Content = max(copies, key=lambda content: content.revision)
        return newest

    def decode(self, text: str, path: str) -> Content:
        try:
            file = json.loads(text)
            version, data = file["version"], file.get("state")
            if version > 1 + len(self._migrations):
                way_out = "use the release of the collection that wrote it"
                raise ReadError(f"{path} has the newer format {version}; {way_out}", permanent=True)
            if version >= 1 and data and file["crc32"] == _checksum(data):
                for migration in self._migrations[version - 1 :]:
                    data = migration.up(data)
                content: Content = self._codec.read(data)
                return content
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            pass
        raise ReadError(f"{path} is damaged; {self._way_out}", permanent=True)

    def encode(self, content: Content, version: int = 1) -> bytes:
        data = self._codec.write(content)
        for migration in reversed(self._migrations[version - 1 :]):
            data = migration.down(data)
        return json.dumps({"version": version, "crc32": _checksum(data), "state": data}, indent=1).encode() + b"\n"


def _text_of(system: System, path: str) -> str | None:
    try:
        return system.read(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ReadError(f"{path} could not be read: {error.strerror}", permanent=True) from None


def _checksum(data: Any) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True, separators=(",", ":")).encode())
