"""Keeping the jobs of an earlier boot back, until the workloads that start at boot have started."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ..._core.errors import OptionError, ReadError
from ..._gate.host import read_host
from ..._options.settings import parse_settings
from ..._os.machine import Machine
from ..._state.record_file import VACATES
from ..._workloads.systemd.systemctl import manager_of
from .requests import QueuedJob, read_request

_LONGEST, _TO_ANSWER = 600.0, 15.0


class BootWait:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._until = machine, machine.uptime() + _LONGEST

    def why(self, jobs: Sequence[QueuedJob]) -> str | None:
        """Say what is waited for. An open record keeps its workloads down, and decides for itself who passes."""
        boot = self._machine.boot_id()
        older = [job for job in jobs if job.boot != boot]
        if not older or self._machine.uptime() >= self._until or VACATES.read(self._machine).record:
            return None
        if system_state(self._machine) in ("initializing", "starting"):
            return "The host is booting, and its workloads come first."
        # A user's unit, a timer or cron can start one after the boot is over.
        if late := self._still_down(max(older, key=lambda job: job.queued)):
            return f"The host has booted, and {', '.join(late)}, which served before, may yet start."
        self._until = 0
        return None

    def _still_down(self, job: QueuedJob) -> list[str]:
        with contextlib.suppress(OptionError):
            if job.served and (request := read_request(self._machine, job.id)):
                units = read_host(self._machine, parse_settings(request.options)).units
                return sorted({*job.served} - {str(unit.key) for unit in units if unit.running})
        return []


def system_state(machine: Machine) -> str:
    try:
        return manager_of(machine, None, _TO_ANSWER).run(["is-system-running"], []).stdout.strip()
    except ReadError:
        return "unknown"
