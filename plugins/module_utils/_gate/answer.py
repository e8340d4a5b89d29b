"""One run of a gate: read, judge, and log a refusal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._core import options as groups
from .._core.coerce import plain
from .._core.quantities import parse_duration
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.system import System
from . import events
from .admission import judge, judge_ownership
from .host import read_host

ADMIT_OPTIONS = (
    groups.HOST_OPTIONS,
    groups.POLICY_OPTIONS,
    groups.REQUEST_OPTIONS,
    groups.CALLER_OPTIONS,
    groups.GATE_OPTIONS,
    groups.OCCUPANCY_OPTIONS,
)


def admit(options: Mapping[str, Any], check_mode: bool, read: Callable[..., Any] = read_host) -> dict[str, Any]:
    system, settings, request = System(), parse_settings(options), parse_request(options)
    waits = parse_duration("wait", options["wait"]) > 0
    if options["occupancy"]:
        verdict = judge(read(system, settings), settings, request)
    else:
        verdict = judge_ownership(settings, request)
    if not check_mode and (event := events.of_answer(verdict, request, waits, options["last_wait"])):
        system.log(event.entry())
    return {**plain(verdict), "failed": not verdict.admitted and options["on_refusal"] == "fail"}
