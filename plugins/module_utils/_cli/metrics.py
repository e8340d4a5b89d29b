"""gpufleet metrics"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._core.options import HOST_OPTIONS, POLICY_OPTIONS, Options
from .._gate.verdict import NOT_READ
from .._options.request import Request
from .._options.settings import parse_settings
from .._os.machine import PUBLIC, Machine
from .._report.fleet import unread_fact
from .._report.metrics import metrics_text
from .._report.occupancy import read_occupancy
from .._report.probing import host_probes
from .console import warn, write
from .saved import read_probes, read_saved

METRICS_FLAGS: Options = {"dest": {"type": "str"}, **HOST_OPTIONS, **POLICY_OPTIONS}


def metrics(options: Mapping[str, Any]) -> int:
    """Export the host's metrics. A host that cannot be read still exports, even without its settings."""
    machine = Machine()
    if options["json"]:
        raise OptionError("--json", "is not a flag of metrics; gpufleet status --json has the same facts")
    dest = os.path.abspath(options["dest"]) if "dest" in options else None
    if dest and os.path.isdir(dest):
        raise OptionError("dest", f"{dest} is a folder; name a file, such as gpufleet.prom")
    parse_settings(options)
    try:
        settings = parse_settings({**read_saved(machine), **options})
        probes = host_probes(machine, settings, read_probes(machine))
        fact: Mapping[str, Any] = read_occupancy(machine, settings, Request(), probes)
    except (OptionError, ReadError) as error:
        fact = unread_fact(NOT_READ, str(error))
    if fact["cause"]:
        warn(f"Could not read this host: {fact['cause']}.")
    text = metrics_text(fact, machine.clock()).encode()
    if dest is None:
        write(1, text)
        return 0
    try:
        machine.write(dest, text, PUBLIC)
    except OSError as error:
        raise Refused(f"{dest} could not be written: {error.strerror}.") from None
    return 0
