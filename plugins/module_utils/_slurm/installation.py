"""Where Slurm is installed, as the running slurmd shows it. It gives a health check neither PATH nor SLURM_CONF."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from .._os.lineage import all_pids, name_of, words_of
from .._os.system import System


class Installation(NamedTuple):
    folder: str | None = None  # Of the commands.
    conf: str | None = None  # None where it has the one that was compiled in.


def find_installation(system: System) -> Installation:
    """Go by a slurmd of root's alone, since anybody can give a program that name."""
    for pid in (pid for pid in all_pids(system) if name_of(system, pid) == "slurmd"):
        with contextlib.suppress(OSError):
            if re.search(r"(?m)^Uid:(\s+0){4}$", system.read(f"/proc/{pid}/status")):
                program = system.read_link(f"/proc/{pid}/exe")
                flags = re.findall("\0-f\0?(/[^\0]+)", "\0".join(words_of(system, pid)))
                variables = re.findall("(?:^|\0)SLURM_CONF=(/[^\0]+)", system.read(f"/proc/{pid}/environ"))
                return Installation(os.path.normpath(f"{program}/../../bin"), next(iter(flags + variables), None))
    return Installation()
