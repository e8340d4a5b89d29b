"""A probe, or any other call that a vacate makes on a host, as people type it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._core.coerce import Argv, as_argv, as_bool, as_mapping, check_keys, decoded, stripped
from .._core.errors import OptionError
from .._core.options import with_defaults
from .._core.quantities import parse_timeout
from .._workloads.entries import parse_workloads
from .._workloads.units import UnitName, parse_unit_probes

# An entry of these can have a probe of its own, and so hold secrets.
UNIT_LISTS = ("units", "optional_units", "cutover_units")
WORKLOAD_LISTS = ("workloads", "cutover_workloads")

PROBE: Mapping[str, Any] = {
    "type": "dict",
    "options": {
        "url": {"type": "str"},
        "body": {"type": "raw"},
        "headers": {"type": "dict"},
        "validate_certs": {"type": "bool", "default": True},
        "argv": {"type": "raw"},
        "expect": {"type": "str"},
        "timeout": {"type": "raw", "default": "20m"},
    },
}


class Probe(NamedTuple):
    """Either a URL or a command."""

    timeout: float
    argv: Argv = ()
    url: str = ""
    body: Any = None
    headers: tuple[tuple[str, str], ...] = ()
    validate_certs: bool = True
    method: str | None = None  # By default GET, or POST with a body.
    expect: str | None = None


def parse_probe(option: str, given: Mapping[str, Any] | None) -> Probe | None:
    if not given:
        return None
    ready = with_defaults(given, PROBE["options"])
    timeout = parse_timeout(f"{option}.timeout", ready["timeout"])
    url, expect = stripped(ready["url"]), _pattern(f"{option}.expect", ready["expect"])
    if (url is None) == (ready["argv"] is None):
        raise OptionError(option, "needs either url or argv")
    if url is None:
        if ready["body"] is not None or ready["headers"]:
            raise OptionError(option, "body and headers go with url, not with argv")
        return Probe(timeout, as_argv(f"{option}.argv", decoded(f"{option}.argv", ready["argv"])), expect=expect)
    if not _is_usable(url):
        raise OptionError(
            f"{option}.url", "is not a URL such as http://localhost:8000/health; credentials go in headers"
        )
    headers = tuple((str(name), str(value)) for name, value in (ready["headers"] or {}).items())
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in headers):
        raise OptionError(f"{option}.headers", "a name or a value has a character that HTTP does not allow")
    return Probe(timeout, (), url, ready["body"], headers, ready["validate_certs"], expect=expect)


def _pattern(option: str, value: object) -> str | None:
    if isinstance(value, (bool, list, Mapping)):
        raise OptionError(option, "is not plain text; quote it")
    try:
        return None if value is None else re.compile(str(value)).pattern
    except (OverflowError, RecursionError, re.error) as error:
        raise OptionError(option, f"is not a regular expression: {error}") from None


def parse_nested_probe(option: str, value: object, keys: Sequence[str] = tuple(PROBE["options"])) -> Probe | None:
    """Parse a probe that is inside another option, where Ansible has not checked it."""
    given = dict(as_mapping(option, value, "{url: URL}", secret=True))
    check_keys(option, given, (), keys)
    given["headers"] = as_mapping(f"{option}.headers", given.get("headers"), "{Accept: text/plain}", secret=True)
    given["validate_certs"] = as_bool(f"{option}.validate_certs", given.get("validate_certs", True))
    return parse_probe(option, given)


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        addressed = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return addressed and parts.scheme in ("http", "https") and bool(re.fullmatch(r"[!-~]+", url))


def unit_probes(given: Mapping[str, Any]) -> dict[UnitName, Probe]:
    probes = {}
    lists = {option: parse_unit_probes(option, given.get(option)) for option in UNIT_LISTS}
    for option in WORKLOAD_LISTS:
        lists[option] = {
            each.serving.unit: each.ready for each in parse_workloads(option, given.get(option)) if each.ready
        }
    for option, entries in lists.items():
        for unit, value in entries.items():
            if probe := parse_nested_probe(f"{option}.{unit.name}.ready", value):
                probes[unit] = probe
    return probes
