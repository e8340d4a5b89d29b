"""What happened on a host, as entries for its journal. Nothing in one may be a secret or a process's arguments."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import plain
from .._core.quantities import gib
from .._core.text import printable
from .._options.request import Request
from .verdict import Verdict

IDENTIFIER = "gpufleet"
REFUSED, WAITING, ADMITTED = "refused", "waiting", "admitted"  # Anybody may run a gate, and so log these.
_LONGEST = 1000
_WARNING, _NOTICE = 4, 5


class Event(NamedTuple):
    event: str
    msg: str
    who: str | None
    subject: str | None = None
    reason: str | None = None
    details: Mapping[str, Any] = {}
    is_trouble: bool = False

    def entry(self) -> bytes:
        """Encode it in journald's own protocol. No value has a newline, so none can pass for another field."""
        own = {f"GPUFLEET_{name.upper()}": getattr(self, name) for name in ("event", "msg", "who", "subject", "reason")}
        fields = {
            "SYSLOG_IDENTIFIER": IDENTIFIER,
            "PRIORITY": _WARNING if self.is_trouble else _NOTICE,
            "MESSAGE": f"{self.event}{f' ({self.who})' if self.who else ''}: {self.msg}",
            **own,
        }
        lines = [f"{name}={printable(value)[:_LONGEST]}" for name, value in fields.items() if value]
        details = {name: value for name, value in self.details.items() if value is not None}
        return "\n".join([*lines, f"GPUFLEET_DETAILS={json.dumps(details)}\n"]).encode()


def waiting_for(verdict: Mapping[str, Any]) -> str:
    """Name what keeps a request back, without any figure. A wait logs an entry when this changes.

    It takes a verdict as a result has it, so that the controller and the host come to the same name.
    """
    occupants = filter(None, (verdict["occupant"], *verdict["others"]))
    words = [*verdict["reasons"], verdict["reason"], *(lease["name"] for lease in verdict["holders"])]
    words += [f"{each['kind']}:{each['pid'] if each['kind'] == 'process' else each['name']}" for each in occupants]
    return " ".join(filter(None, words))


def of_answer(verdict: Verdict, request: Request, waits: bool, last_wait: str | None) -> Event | None:
    """Make the entry, if any, for a gate or an ungranted request. `last_wait` is what it last waited for."""
    if verdict.admitted:
        return of_request(ADMITTED, request, verdict) if last_wait else None
    if not (waits and verdict.waiting_may_help):
        return of_request(REFUSED, request, verdict)
    return None if waiting_for(plain(verdict)) == last_wait else of_request(WAITING, request, verdict)


def of_request(event: str, request: Request, verdict: Verdict) -> Event:
    booking, need = request.booking, request.need_memory + request.need_gpu_memory
    what = f"{'Job' if booking.job else 'Lease'} {booking.name}" if booking else "Gate"
    details = {name: getattr(verdict, name) for name in ("verdict", "available", "promised", "headroom", "position")}
    details.update(need_memory=request.need_memory, need_gpu_memory=request.need_gpu_memory, holder=request.holder)
    details.update(name=booking and booking.name, job=booking and booking.job)
    details.update(occupant=verdict.occupant and verdict.occupant.name)
    msg = f"{what}{f' for {gib(need)}' if need else ''}: {verdict.msg}"
    who = request.caller or request.holder
    return Event(event, msg, who, request.subject, booking.label if booking else None, details, event == REFUSED)
