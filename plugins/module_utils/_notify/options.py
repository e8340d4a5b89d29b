"""Whom a host tells of what, as people type it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import as_list, check_keys, decoded, stripped
from .._core.errors import OptionError
from .._vacate.drain.options import CALL_KEYS, parse_call
from .._vacate.probe_options import Probe

ROLLBACK, EVERYTHING = "rollback", "all"
NEED_A_PERSON = (
    "restore_blocked", "ended", "fence", ROLLBACK, "watchdog_restart", "watchdog_gave_up", "watchdog_stuck",
)  # fmt: skip
_OTHERS = """
    admitted body_ended cancelled cannot_end cutover drain drained failed granted hold in_service job_ended parked
    refused released restore resumed skipped unclean_boot vacate waiting would_end
"""
EVENTS = tuple(sorted((*NEED_A_PERSON, *_OTHERS.split())))


class Receiver(NamedTuple):
    call: Probe
    events: tuple[str, ...] = NEED_A_PERSON
    is_text: bool = False  # Otherwise it gets JSON.
    twins: int = 0  # How many before it differ from it only in their headers or their format.

    @property
    def key(self) -> str:
        """What tells it from the others, whatever its place in the list. A corrected header does not change it."""
        own = self.call.url, self.call.argv, self.call.body, self.events, self.twins
        return hashlib.sha256(repr(own).encode()).hexdigest()


def parse_notify(value: object) -> tuple[Receiver, ...]:
    receivers = list(map(_receiver, as_calls(value)))
    keys = [each.key for each in receivers]
    return tuple(each._replace(twins=keys[:at].count(each.key)) for at, each in enumerate(receivers))


def as_calls(value: object) -> list[Any]:
    """List the calls. A URL by itself stands for a request to it."""
    value = decoded("notify", value)
    items = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(item, (list, Mapping, str)) for item in items):
        raise OptionError("notify", "is a list of URLs, of commands, or of mappings such as {url: URL, format: text}")
    return [{"url": item} if isinstance(item, str) else item for item in items]


def _receiver(item: Any) -> Receiver:
    if not isinstance(item, Mapping):
        return Receiver(parse_call("notify", item))
    check_keys("notify", item, (), (*CALL_KEYS, "events", "format"))
    form = (stripped(item.get("format")) or "json").lower()
    if form not in ("json", "text"):
        raise OptionError("notify.format", f"{form!r} is not json or text")
    if item.get("body") is not None and (form == "text" or not isinstance(item["body"], Mapping)):
        raise OptionError("notify.body", "is a mapping of more keys for the JSON, such as {chat_id: 7}")
    events = tuple(map(str, as_list("notify.events", item.get("events")))) or NEED_A_PERSON
    if unknown := [name for name in events if name not in (*EVENTS, EVERYTHING)]:
        raise OptionError("notify.events", f"{unknown[0]!r} is not {EVERYTHING} or one of {', '.join(EVENTS)}")
    call = parse_call("notify", {key: value for key, value in item.items() if key in CALL_KEYS})
    return Receiver(call, EVENTS if EVERYTHING in events else events, form == "text")
