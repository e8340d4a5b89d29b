"""Moments on the wall clock, as people read and type them. All are in UTC."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timezone

from .errors import OptionError
from .quantities import parse_duration


def timestamp(clock: float) -> str:
    return datetime.fromtimestamp(clock, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(option: str, value: object, now: float) -> float:
    """Parse a time, from how long ago it was or from a date and time."""
    text = str(value).strip().removesuffix(" ago")
    if re.fullmatch(r"[0-9.]+", text):
        raise OptionError(option, f"{value!r} has no unit; write {text}h or {text}d")
    with contextlib.suppress(OptionError):
        return max(0.0, now - parse_duration(option, text))
    try:
        moment = datetime.fromisoformat(re.sub(r"(?i) ?(z|utc)$", "+00:00", text))
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp())
    except (ValueError, OverflowError):
        forms = "a duration such as 12h or 7d, nor a time in UTC such as 2026-01-31 or 2026-01-31T22:00"
        raise OptionError(option, f"{value!r} is not {forms}") from None
