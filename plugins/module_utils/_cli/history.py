"""gpufleet history"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.options import Options
from .._os.system import System
from .._report.history import HISTORY_OPTIONS, history_lines, merged, parse_window
from .._report.journal import read_history
from .console import report

HISTORY_FLAGS: Options = HISTORY_OPTIONS


def history(options: Mapping[str, Any]) -> int:
    system = System()
    window, found = parse_window(options, system.clock()), read_history(system, options)
    facts = merged({os.uname().nodename: found}, window)
    report(facts, options["json"], "\n".join(history_lines(facts)))
    return 0
