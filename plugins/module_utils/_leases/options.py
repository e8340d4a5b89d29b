"""The options of a lease, beyond those of a gate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError
from .._core.options import Options, with_defaults
from .._core.quantities import parse_timeout
from .._options.request import Booking, Request, parse_name, parse_request, parse_token

BOOKING_OPTIONS: Options = {
    "name": {"type": "str"},
    "label": {"type": "str"},
    "preempt": {"type": "bool", "default": False},
    "partial": {"type": "bool", "default": False},
    "entry": {"type": "str"},
    "polled": {"type": "bool", "default": False},
}

TTL_OPTIONS: Options = {
    "ttl": {"type": "raw", "default": "4h"},
}

TERMS = ("need_memory", "need_gpu_memory", "gpu_ids", "exclusive", "resources", "priority", "treaty")


def parse_booking(given: Mapping[str, Any], job: str | None = None, floor: int = 0) -> Request:
    """Parse a request for a lease. A job's lease has no time of its own, and lasts as long as the job."""
    options = with_defaults(given, BOOKING_OPTIONS, TTL_OPTIONS)
    entry = parse_token("entry", options["entry"]) or job
    name = parse_name("name", options["name"]) or (job and f"job-{entry}")
    if not name:
        raise OptionError("name", "is needed, to renew and release the lease by")
    request = parse_request(given)
    if not request.holder:
        raise OptionError("holder", "is needed where there is no subject")
    booking = Booking(
        name=name,
        entry=entry,
        label=parse_name("label", options["label"]),
        ttl=0 if job else parse_timeout("ttl", options["ttl"]),
        preempt=options["preempt"],
        partial=options["partial"],
        bare=bool(given.get("bare")),
        job=job,
        floor=floor,
        keeps_down=bool(given.get("vacate")),
        last_wait=given.get("last_wait"),
    )
    return request._replace(booking=booking)
