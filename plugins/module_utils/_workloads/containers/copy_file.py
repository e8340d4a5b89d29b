"""What is saved of a container before its stop. The files are root's alone, since its variables can hold secrets."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._os.machine import PRIVATE, Machine
from ..units import OWN_CONTAINER, UnitName
from .container import HELPER, Container, parse_inspect

FOLDER = "/var/lib/gpufleet"
OF_THE_RECORD, OF_A_MODEL = "copy", "model"


class Copy(NamedTuple):
    unit: UnitName  # Under the container's own name.
    described: Mapping[str, Any]  # All that `inspect` said.
    networks: Sequence[Mapping[str, Any]]  # Likewise, of those that somebody has made.
    image: str  # The id of the image to make it from.
    has_files: bool = False
    deleted: Sequence[str] = ()  # The paths of its image that it has removed.
    changed: Sequence[str] = ()  # And those that it has changed, perhaps from a file to a folder.
    remade: str | None = None  # The id of the container that was made from this copy.
    volumes: Mapping[str, str] = {}  # When each was made, by name.
    is_partial: bool = False  # It lacks some of the files that the container had written.
    goes_with: str | None = None  # The workload in whose Compose project it ran on, if it is none itself.
    links: Mapping[str, Any] = {}  # The layers and volumes whose files get hard links.
    has_links: bool = False  # All of those have been made.
    series: str = OF_THE_RECORD  # How the names of its files and its tag begin.
    saved_at: str | None = None  # Only a model's has it.

    @property
    def container(self) -> Container:
        return parse_inspect(json.dumps([self.described]))[0]

    @property
    def id(self) -> str:
        return str(self.described["Id"])

    @property
    def helper(self) -> str:
        """Name the helper. The container's name is no part of that, since scripts search `ps` for it."""
        return f"{HELPER}-{self.id[:12]}"

    @property
    def tag(self) -> str:
        return f"{OWN_CONTAINER}{self.series}:{self.id[:12]}"

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.series}-{self.id[:12]}.json"

    @property
    def archive(self) -> str:
        return f"{FOLDER}/{self.series}-{self.id[:12]}.tar"


def save_copy(machine: Machine, copy: Copy) -> Copy:
    machine.write(copy.path, json.dumps({"version": 1, "copy": copy._asdict()}).encode(), PRIVATE)
    return copy


def load_copies(machine: Machine, series: str = OF_THE_RECORD) -> list[Copy]:
    """Read the copies. One that is damaged is passed over, since it must not keep the others down."""
    copies = []
    for path in files_named(machine, rf"{series}-\w+\.json"):
        with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
            data = json.loads(machine.read(path))["copy"]
            copies.append(Copy(**{**data, "unit": UnitName(*data["unit"])}))
    return copies


def files_named(machine: Machine, pattern: str) -> list[str]:
    names = machine.list_dir(FOLDER) if machine.exists(FOLDER) else ()
    return [f"{FOLDER}/{name}" for name in sorted(names) if re.fullmatch(pattern, name)]
