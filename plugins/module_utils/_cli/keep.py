"""The entry point of the code that a record pins on its host."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .._act.keeper import Keeper
from .._act.machine import Machine


def main(arguments: Sequence[str]) -> int:
    if len(arguments) != 2 or arguments[0] != "keep":
        sys.stderr.write("usage: keep TOKEN\nsystemd runs this; to restore now, use gpufleet.admission.restore.\n")
        return 4
    Keeper(Machine(), arguments[1], _log).run()
    return 0


def _log(line: str) -> None:
    sys.stderr.write(line + "\n")
