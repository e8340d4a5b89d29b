"""gpufleet status"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.options import HOST_OPTIONS, POLICY_OPTIONS, Options
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.system import System
from .._report.fleet import fleet_facts
from .._report.occupancy import read_occupancy
from .._report.table import host_lines
from .console import report

STATUS_FLAGS: Options = {"need_memory": {"type": "raw"}, **HOST_OPTIONS, **POLICY_OPTIONS}


def status(options: Mapping[str, Any]) -> int:
    need = options.get("need_memory")
    settings, request = parse_settings(options), parse_request({"need_memory": need})
    fact = read_occupancy(System(), settings, request)
    results = {os.uname().nodename: {"ansible_facts": {"host_occupancy": fact}}}
    report(
        fact,
        options["json"],
        "\n".join(host_lines(fleet_facts(results, None if need is None else request.need_memory))),
    )
    return 0
