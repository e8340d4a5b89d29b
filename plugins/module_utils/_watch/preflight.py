"""What is checked before the watcher is kept on for good."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.errors import Refused
from .._gate.host import read_host
from .._options.settings import parse_settings
from .._os.system import System


def check_workloads(system: System, options: Mapping[str, Any]) -> None:
    """Refuse a mistyped name, with which the real model would be ended as it loads. Other work has a gate for this."""
    reading = read_host(system, parse_settings(options)._replace(gpu_check="none"))
    if cause := next((each.cause for each in reading.failures if each.permanent), None):
        raise Refused(f"Nothing was installed, since the watcher must know which models to spare: {cause}.")
