"""What each runtime is made with."""

from __future__ import annotations

from typing import NamedTuple

from .._os.machine import Machine
from .units import Definitions


class Tools(NamedTuple):
    machine: Machine
    read_timeout: float
    definitions: Definitions
    warnings: list[str]
    keeps_copies: bool = True  # Where an entry does not say.
