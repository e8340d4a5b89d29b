"""gpufleet admit"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from .._core.coerce import plain
from .._core.options import HOST_OPTIONS, OCCUPANCY_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS, Options
from .._core.quantities import parse_duration
from .._core.text import printable
from .._gate import events
from .._gate.admission import judge, judge_ownership
from .._gate.verdict import MEMORY_SHORT, NOT_OWNER, NOT_READ, OCCUPIED, OVERLOADED, QUEUED
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.system import System
from .._slurm.reader import read_with_slurm
from .console import Progress, report

ADMIT_FLAGS: Options = {
    **REQUEST_OPTIONS,
    "wait": {"type": "raw"},
    **OCCUPANCY_OPTIONS,
    **HOST_OPTIONS,
    **POLICY_OPTIONS,
}

_EXIT_CODES = {QUEUED: 1, OVERLOADED: 2, MEMORY_SHORT: 3, OCCUPIED: 5, NOT_READ: 6, NOT_OWNER: 7}
_PAUSE = 2.0


def admit(options: Mapping[str, Any]) -> int:
    system, progress = System(), Progress()
    settings, request = parse_settings(options), parse_request(options)
    request = request._replace(
        holder=request.holder or options["caller"], caller=options.get("holder") or options["caller"]
    )
    end = system.uptime() + parse_duration("wait", options.get("wait", 0))
    last_wait = None
    while True:
        if options.get("occupancy", True):
            verdict = judge(read_with_slurm(system, settings), settings, request)
        else:
            verdict = judge_ownership(settings, request)
        left = end - system.uptime()
        if event := events.of_answer(verdict, request, left > 0, last_wait):
            system.log(event.entry())
        last_wait = events.waiting_for(plain(verdict))
        if not verdict.waiting_may_help or left <= 0:
            report(plain(verdict), options["json"], printable(f"{verdict.verdict}: {verdict.msg}"))
            return 0 if verdict.admitted else _EXIT_CODES[verdict.verdict]
        progress.show(verdict, system.uptime())
        time.sleep(min(_PAUSE, left))
