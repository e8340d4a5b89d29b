"""How a member is taken out of service before the stop, and put back."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core.coerce import as_argv, as_list, as_mapping, check_keys, decoded, stripped
from ..._core.errors import OptionError
from ..._core.quantities import parse_timeout
from ..probe_options import Probe, parse_nested_probe

_CALL_TIME = 60.0
CALL_KEYS = ("url", "method", "body", "headers", "validate_certs", "argv", "timeout")
_IDLE_KEYS = ("url", "headers", "validate_certs", "metrics", "argv")
_FORMS = "a list of commands or of requests: [[/opt/lb, drain, pair-a], {url: URL, method: POST}]"


class DrainOptions(NamedTuple):
    begin: tuple[Probe, ...]
    idle: Probe | None
    gauges: tuple[str, ...]  # Where these are given, they take the place of the known ones.
    timeout: float
    stops_anyway: bool
    end: tuple[Probe, ...]

    @property
    def page(self) -> Probe | None:
        """The request for the server's metrics."""
        return self.idle if self.idle and self.idle.url else None


def parse_drain(value: object) -> DrainOptions | None:
    given = as_mapping("drain", value, "{idle: {url: URL}}", secret=True)
    if not given:
        return None
    check_keys("drain", given, (), ("begin", "idle", "metrics", "timeout", "on_timeout", "end"))
    begin, end = _calls("drain.begin", given.get("begin")), _calls("drain.end", given.get("end"))
    if begin and not end:
        raise OptionError("drain.end", "is needed, or nothing would put back what begin takes out of service")
    asked = as_mapping("drain.idle", given.get("idle"), "{url: URL}", secret=True)
    if not (end or asked):
        raise OptionError("drain", "needs idle, or begin and end")
    on_timeout = (stripped(given.get("on_timeout")) or "refuse").lower()
    if on_timeout not in ("refuse", "stop"):
        raise OptionError("drain.on_timeout", f"{given['on_timeout']!r} is not refuse or stop")
    idle = parse_nested_probe("drain.idle", asked, _IDLE_KEYS) if asked else None
    gauges = _gauges(asked.get("metrics") or given.get("metrics"))
    if gauges and not (idle and idle.url):
        raise OptionError("drain.idle", "needs a url, since metrics names the gauges of a page")
    timeout = parse_timeout("drain.timeout", "10m" if given.get("timeout") is None else given["timeout"])
    return DrainOptions(begin, idle, gauges, timeout, on_timeout == "stop", end)


def _gauges(value: object) -> tuple[str, ...]:
    names = tuple(map(str, as_list("drain.idle.metrics", value)))
    if wrong := [name for name in names if not re.fullmatch(r"[A-Za-z_:][\w:]*", name, re.ASCII)]:
        raise OptionError("drain.idle.metrics", f"{wrong[0]!r} is not the name of a gauge; leave out its labels")
    return names


def listed_calls(option: str, value: object) -> list[Any]:
    value = decoded(option, value) or []
    items = [value] if isinstance(value, Mapping) else value
    if not isinstance(items, list) or not all(isinstance(item, (list, Mapping)) for item in items):
        raise OptionError(option, f"must be {_FORMS}")
    return items


def _calls(option: str, value: object) -> tuple[Probe, ...]:
    return tuple(parse_call(option, item) for item in listed_calls(option, value))


def parse_call(option: str, item: object) -> Probe:
    if not isinstance(item, Mapping):
        return Probe(_CALL_TIME, as_argv(option, item))
    call = parse_nested_probe(option, {"timeout": _CALL_TIME, **item}, CALL_KEYS)
    method = stripped(item.get("method"))
    if call is None or (method and not (call.url and re.fullmatch("[A-Za-z]+", method))):
        raise OptionError(f"{option}.method", "goes with url, and is a word such as POST")
    return call._replace(method=method and method.upper())
