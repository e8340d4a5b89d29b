"""gpufleet status"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.options import HOST_OPTIONS, POLICY_OPTIONS, Options
from .._gate.admission import judge_occupancy
from .._gate.host import read_host
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.system import System
from .._report.facts import occupancy_fact
from .._report.table import status_table
from .console import report

STATUS_FLAGS: Options = {"need_memory": {"type": "raw"}, **HOST_OPTIONS, **POLICY_OPTIONS}


def status(options: Mapping[str, Any]) -> int:
    need = options.get("need_memory")
    settings, request = parse_settings(options), parse_request({"need_memory": need})
    reading = read_host(System(), settings)
    fact = occupancy_fact(reading, judge_occupancy(reading, settings, request))
    results = {os.uname().nodename: {"ansible_facts": {"host_occupancy": fact}}}
    lines = status_table(results, None if need is None else request.need_memory)[:-2]  # Less the fleet's summary.
    report(fact, options["json"], "\n".join(line.rstrip() for line in lines))
    return 0
