"""The vacate that the queue opens for a job with --vacate, and that every such job shares until none is left."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from ..._core.quantities import gib, span
from ..._os.machine import PRIVATE, Machine
from ..._state.record import FOR_JOBS
from ..._state.record_file import VACATES
from ..._state.state_file import RUN_FOLDER
from ..._vacate import steps
from ..._vacate.alone import Alone, VacateCode
from ..._vacate.dispatcher import Result

_OPEN, _LAST = f"{RUN_FOLDER}/queue.outage", f"{RUN_FOLDER}/queue.restored"


class Unwanted(Exception):
    """No job waits for the stop any more."""


class Outage:
    """What it knows is in a file, for the process that follows one that has been killed."""

    def __init__(self, machine: Machine, code: VacateCode) -> None:
        self._machine, self._code = machine, code
        stored = json.loads(machine.read_optional(_OPEN) or "{}")
        self.token: str = stored.get("token") or _new_token()
        self._options: Mapping[str, Any] | None = stored.get("options")
        self.warnings: list[str] = []
        self.stopped: str | None = None  # What the stop has said.

    @property
    def is_open(self) -> bool:
        return self._options is not None

    @property
    def takes_jobs(self) -> bool:
        record = VACATES.read(self._machine).record if self.is_open else None
        return bool(record and record.is_vacated_for(self.token) and record.seconds_left(self._machine.moment()))

    def claim(self, options: Mapping[str, Any], need: int, wait: float, last_wait: str | None) -> Result:
        """Claim the host. A refusal is only looked for first, so that a job that waits does not log it each time."""
        alone = Alone(self._machine, options, self._code, self.token)
        if why := why_not(alone, need):
            return {"done": False, "msg": why, "waits_for": last_wait}
        result = alone.ask(steps.CLAIM, wait=wait, waited=0, last_wait=last_wait)
        if result["done"]:
            self._options, self.warnings = options, alone.warnings
            with contextlib.suppress(OSError):  # The deadline remains.
                self._machine.write(_OPEN, json.dumps({"token": self.token, "options": options}).encode(), PRIVATE)
        return result

    def stop(self, is_wanted: Callable[[], bool]) -> str | None:
        """Drain and stop what serves. Returns why that has failed, if it has."""

        def check(_msg: str = "") -> None:
            if not is_wanted():
                raise Unwanted

        alone = Alone(self._machine, self._options or {}, self._code, self.token, check)
        with contextlib.suppress(Unwanted):
            for state in (steps.DRAIN, steps.STOP):
                check()
                if not (result := alone.take(state))["done"]:
                    return str(result["msg"])
            self.stopped = result["msg"]
            self.warnings += [each for each in alone.warnings if each not in self.warnings]
        return None

    def close(self) -> str:
        """Bring back what was stopped, and say how that went. After a failure the host goes on trying by itself."""
        alone = Alone(self._machine, self._options or {}, self._code, self.token)
        result = alone.take(steps.RESTORE)
        downtime = "" if result["downtime"] is None else f" Downtime: {span(round(result['downtime']))}."
        is_back = result["phase"] in (None, "closed")
        msg = result["msg"] + (downtime if is_back else " The host tries again; sudo gpufleet restore shows the log.")
        last = {"token": self.token, "restored": is_back, "msg": msg, "warnings": alone.warnings}
        with contextlib.suppress(OSError):
            self._machine.write(_LAST, json.dumps(last).encode(), PRIVATE)
        self._machine.remove(_OPEN)
        self.token, self._options, self.stopped, self.warnings = _new_token(), None, None, []
        return str(msg)


def why_not(alone: Alone, need: int) -> str | None:
    """Say what keeps the host from being vacated for this need, unless that is only something to wait for."""
    check = alone.ask(steps.CHECK, check_mode=True)
    if not (check["done"] or check.get("is_busy")):
        return str(check["msg"])
    if (room := check.get("room")) is not None and need > room:
        return f"The job needs {gib(need)}, and a stop would leave room for {gib(room)} at most. Nothing was stopped."
    return None


def ending_of(machine: Machine, token: str) -> dict[str, Any] | None:
    """Say how the outage with this token has ended, if it has."""
    last: dict[str, Any] = json.loads(machine.read_optional(_LAST) or "{}")
    return last if last.get("token") == token else None


def _new_token() -> str:
    return f"{FOR_JOBS}{os.urandom(6).hex()}"
