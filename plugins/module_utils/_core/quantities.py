"""Sizes and durations: from what people type to bytes and seconds, and back for messages."""

from __future__ import annotations

import re

from .errors import OptionError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20}"
_SECONDS = {
    word: seconds
    for seconds, words in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for word in words.split()
}


def _typed(option: str, value: object, example: str) -> str:
    """The value as lower-case text, once the mistakes common to all quantities are ruled out."""
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise OptionError(option, f"{value!r} is not {example}")
    text = str(value).strip().lower()
    if text.startswith("-"):
        raise OptionError(option, f"{value!r} is negative")
    if re.search(r"[0-9],[0-9]", text):
        raise OptionError(option, f"{value!r} is ambiguous: write it without a comma, and decimals with a point")
    return text


def parse_size(option: str, value: object) -> int:
    """Parse a size into bytes. Every suffix is binary, and a fraction of a byte rounds up."""
    example = "a size such as 48GiB or 512MiB"
    match = re.fullmatch(rf"({_NUMBER})\s*(b|[kmgtp](?:i?b|i)?)?", _typed(option, value, example))
    if not match:
        raise OptionError(option, f"{value!r} is not {example}")
    number, suffix = match.groups()
    whole, _point, decimals = number.partition(".")
    scale = 1 << 10 * "bkmgtp".index((suffix or "b")[0])
    size: int = -(-int(whole + decimals) * scale // 10 ** len(decimals))
    if not suffix and 0 < size < MIB:
        raise OptionError(option, f"{value!r} is ambiguous: a bare number is bytes; add a unit, as in {number}GiB")
    return size


def parse_duration(option: str, value: object) -> float:
    """Parse a duration into seconds, from a bare number of them or from parts such as `1h30m`."""
    example = "a duration such as 90s, 30m or 1h30m"
    text = _typed(option, value, example)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    if re.fullmatch(rf"(?:{part})+(?:{_NUMBER})", text):
        raise OptionError(option, f"{value!r} is ambiguous: its last number has no unit")
    parts = re.findall(part, text) if re.fullmatch(rf"(?:{part})+", text) else []
    if not parts or any(unit not in _SECONDS for _number, unit in parts):
        raise OptionError(option, f"{value!r} is not {example}")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def parse_timeout(option: str, value: object) -> float:
    """A duration in which something has to happen, so zero makes no sense."""
    seconds = parse_duration(option, value)
    if seconds == 0:
        raise OptionError(option, "must be longer than 0")
    return seconds


def parse_ratio(option: str, value: object) -> float:
    example = "a number such as 1.5"
    text = _typed(option, value, example)
    if not re.fullmatch(_NUMBER, text):
        raise OptionError(option, f"{value!r} is not {example}")
    return float(text)


def parse_count(option: str, value: object) -> int:
    example = "a whole number"
    text = _typed(option, value, example)
    if not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise OptionError(option, f"{value!r} is not {example}")
    return int(text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def gib(size: int) -> str:
    return "under 0.1 GiB" if 0 < size < GIB / 20 else f"{size / GIB:.1f} GiB"


def span(seconds: float) -> str:
    """A duration in the form that `parse_duration` reads."""
    if 0 < seconds < 1:
        return f"{seconds:.1g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if count) or "0s"
