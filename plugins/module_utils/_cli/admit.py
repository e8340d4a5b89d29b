"""gpufleet admit"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from .._core.coerce import plain
from .._core.options import HOST_OPTIONS, OCCUPANCY_OPTIONS, POLICY_OPTIONS, REQUEST_OPTIONS, Options
from .._core.quantities import parse_duration
from .._gate.admission import judge, judge_ownership
from .._gate.host import read_host
from .._gate.reading import Reading
from .._gate.verdict import MEMORY_SHORT, NOT_OWNER, NOT_READ, OCCUPIED, OVERLOADED, QUEUED, Verdict
from .._options.request import Request, parse_request
from .._options.settings import Settings, parse_settings
from .._os.system import System
from .console import Progress, report, shown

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
            verdict = judge(_read(system, settings), settings, request)
        else:
            verdict = judge_ownership(settings, request)
        left = end - system.uptime()
        if last_wait or not verdict.admitted:
            last_wait = _log(system, verdict, request, left > 0, last_wait)
        if not verdict.waiting_may_help or left <= 0:
            report(plain(verdict), options["json"], shown(f"{verdict.verdict}: {verdict.msg}"))
            return 0 if verdict.admitted else _EXIT_CODES[verdict.verdict]
        progress.show(verdict, system.uptime())
        time.sleep(min(_PAUSE, left))


def _read(system: System, settings: Settings) -> Reading:
    if settings.slurm_node is None:
        return read_host(system, settings, with_past=False)
    from .._slurm.reader import read_with_slurm  # Here, so that a gate without Slurm starts quickly.

    return read_with_slurm(system, settings, with_past=False)


def _log(system: System, verdict: Verdict, request: Request, waits: bool, last_wait: str | None) -> str:
    from .._gate import events  # Here, since a gate that admits at once logs nothing.

    if event := events.of_answer(verdict, request, waits, last_wait):
        system.log(event.entry())
    return events.wait_key(verdict.msg)
