"""What a caller asks of a vacate."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._core.coerce import Argv, as_argv, as_bool, as_list, as_mapping, check_keys, decoded, stripped
from .._core.errors import OptionError
from .._core.options import Options, with_defaults
from .._core.quantities import parse_duration, parse_timeout
from .._workloads.entries import parse_workloads
from .._workloads.runtime import SETTLE_TIMEOUT
from .._workloads.units import SYSTEMD, ServingUnit, UnitName, merged, parse_unit_probes, parse_units

_PROBE: Mapping[str, Any] = {
    "type": "dict",
    "options": {
        "url": {"type": "str"},
        "body": {"type": "raw"},
        "headers": {"type": "dict"},
        "validate_certs": {"type": "bool", "default": True},
        "argv": {"type": "raw"},
        "timeout": {"type": "raw", "default": "20m"},
    },
}

MEMBER_OPTIONS: Options = {
    "pair": {"type": "raw"},
    "start_order": {"type": "raw"},
    "ready": _PROBE,
    "deadline": {"type": "raw", "default": "4h"},
    "wait": {"type": "raw"},
    "settle_timeout": {"type": "raw"},
    "start_timeout": {"type": "raw"},
    "stable_for": {"type": "raw", "default": "3s"},
    "drop_caches": {"type": "bool", "default": False},
}

CUTOVER_OPTIONS: Options = {
    "cutover_units": {"type": "raw"},
    "cutover_workloads": {"type": "raw"},
    "cutover_ready": _PROBE,
    "cutover_rollback": {"type": "raw"},
}

# These can hold secrets.
UNIT_LISTS = ("units", "optional_units", "cutover_units")
WORKLOAD_LISTS = ("workloads", "cutover_workloads")
SEALED = ("ready", "cleanup", "cutover_ready", "cutover_rollback", *UNIT_LISTS)

GOING_DOWN = ("vacated", "checked", "claimed", "stopped", "working")
CUTTING_OVER = ("compared", "cleared", "tried", "proven", "committed")
COMING_BACK = ("read", "prepared", "started", "restored", "abandoned")

STEP_OPTIONS: Options = {
    "state": {
        "type": "str",
        "required": True,
        "choices": [*GOING_DOWN, *CUTTING_OVER, *COMING_BACK],
    },
    "any_token": {"type": "bool", "default": False},
    "alone": {"type": "bool", "default": False},
    "force": {"type": "bool", "default": False},
    "holder": {"type": "str"},
    "await_units": {"type": "bool", "default": False},
    "together": {"type": "bool", "default": False},
    "login": {"type": "str"},
    "waited": {"type": "float"},
    "peers_reach": {"type": "int"},
    "start_units": {"type": "raw"},
    "cleanup": {"type": "raw"},
    "patience": {"type": "raw"},
    "cutover": {"type": "bool", "default": False},
    "roll_forward": {"type": "list", "elements": "str"},
    "member": {"type": "str"},
    "members": {"type": "list", "elements": "str"},
}

_LONGEST_STAGGER = 30.0


class Probe(NamedTuple):
    """Either a URL or a command."""

    timeout: float
    argv: Argv = ()
    url: str = ""
    body: Any = None
    headers: tuple[tuple[str, str], ...] = ()
    validate_certs: bool = True


class VacateOptions(NamedTuple):
    ready: Probe | None
    deadline: float
    unit_probes: Mapping[UnitName, Probe]
    wait: float | None
    stop_timeout: float | None  # These two are None where they were not given, and a unit's own may be longer.
    start_timeout: float | None
    stable_for: float
    drop_caches: bool
    force: bool
    start_units: tuple[UnitName, ...]
    cleanup: tuple[Argv, ...]
    successors: tuple[ServingUnit, ...]
    successor_ready: Probe | None
    rollback: tuple[Argv, ...]
    patience: float | None  # How long one call waits for the probe; None is for as long as the probe allows.

    @property
    def settle_timeout(self) -> float:
        return self.stop_timeout or SETTLE_TIMEOUT

    @property
    def may_defer(self) -> bool:
        """Whether a trial may stop short, at a new unit that has to be awaited."""
        return bool(self.unit_probes) or any(entry.unit.runtime != SYSTEMD for entry in self.successors)

    def deadline_of(self, position: int) -> float:
        """Members that restore themselves cannot see each other, so their deadlines keep the start order."""
        return self.deadline + position * min(_LONGEST_STAGGER, self.deadline / 4)


def parse_vacate_options(given: Mapping[str, Any]) -> VacateOptions:
    options = with_defaults(given, MEMBER_OPTIONS, CUTOVER_OPTIONS, STEP_OPTIONS)
    ready = parse_probe("ready", options["ready"])
    new = parse_workloads("cutover_workloads", options["cutover_workloads"])
    successors = merged((*parse_units("cutover_units", options["cutover_units"]), *(each.serving for each in new)))
    if options["cutover"] and not successors:
        raise OptionError("cutover_units", "must name this member's new serving units, unless cutover_workloads does")
    return VacateOptions(
        ready=ready,
        deadline=parse_timeout("deadline", options["deadline"]),
        unit_probes=_unit_probes(given),
        wait=_if_given(parse_duration, "wait", options),
        stop_timeout=_if_given(parse_timeout, "settle_timeout", options),
        start_timeout=_if_given(parse_timeout, "start_timeout", options),
        stable_for=parse_duration("stable_for", options["stable_for"]),
        drop_caches=options["drop_caches"],
        force=options["force"],
        start_units=tuple(entry.unit for entry in parse_units("start_units", options["start_units"])),
        cleanup=_commands("cleanup", options["cleanup"]),
        successors=successors,
        successor_ready=parse_probe("cutover_ready", options["cutover_ready"]) or (ready if successors else None),
        rollback=_commands("cutover_rollback", options["cutover_rollback"]),
        patience=_if_given(parse_duration, "patience", options),
    )


def _if_given(parse: Callable[[str, object], float], name: str, options: Mapping[str, Any]) -> float | None:
    return None if options[name] is None else parse(name, options[name])


def _unit_probes(given: Mapping[str, Any]) -> dict[UnitName, Probe]:
    probes = {}
    lists = {option: parse_unit_probes(option, given.get(option)) for option in UNIT_LISTS}
    for option in WORKLOAD_LISTS:
        lists[option] = {
            each.serving.unit: each.ready for each in parse_workloads(option, given.get(option)) if each.ready
        }
    for option, entries in lists.items():
        for unit, value in entries.items():
            name = f"{option}.{unit.name}.ready"
            ready = dict(as_mapping(name, value, "{url: URL}", secret=True))
            check_keys(name, ready, (), list(_PROBE["options"]))
            ready["headers"] = as_mapping(f"{name}.headers", ready.get("headers"), "{Accept: text/plain}", secret=True)
            ready["validate_certs"] = as_bool(f"{name}.validate_certs", ready.get("validate_certs", True))
            if probe := parse_probe(name, ready):
                probes[unit] = probe
    return probes


def parse_pair(given: Mapping[str, Any], host: str | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The members in stop order and in start order. Without a pair the host stands alone."""
    pair = tuple(map(str, as_list("pair", given.get("pair")))) or ((host,) if host else ())
    if len(set(pair)) != len(pair):
        raise OptionError("pair", f"{', '.join(pair)} names a member twice")
    if host and host not in pair:
        raise OptionError("pair", f"{', '.join(pair)} leaves out {host} itself")
    start_order = tuple(map(str, as_list("start_order", given.get("start_order")))) or pair[::-1]
    if sorted(start_order) != sorted(pair):
        raise OptionError("start_order", f"must name each member of the pair once: {', '.join(pair)}")
    return pair, start_order


def parse_probe(option: str, given: Mapping[str, Any] | None) -> Probe | None:
    if not given:
        return None
    ready = with_defaults(given, _PROBE["options"])
    timeout = parse_timeout(f"{option}.timeout", ready["timeout"])
    url = stripped(ready["url"])
    if (url is None) == (ready["argv"] is None):
        raise OptionError(option, "needs either url or argv")
    if url is None:
        if ready["body"] is not None or ready["headers"]:
            raise OptionError(option, "body and headers go with url, not with argv")
        return Probe(timeout, as_argv(f"{option}.argv", decoded(f"{option}.argv", ready["argv"])))
    if not _is_usable(url):
        raise OptionError(
            f"{option}.url", "is not a URL such as http://localhost:8000/health; credentials go in headers"
        )
    headers = tuple((str(name), str(value)) for name, value in (ready["headers"] or {}).items())
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in headers):
        raise OptionError(f"{option}.headers", "a name or a value has a character that HTTP does not allow")
    return Probe(timeout, (), url, ready["body"], headers, ready["validate_certs"])


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        addressed = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return addressed and parts.scheme in ("http", "https") and bool(re.fullmatch(r"[!-~]+", url))


def _commands(option: str, value: object) -> tuple[Argv, ...]:
    commands = decoded(option, value) or []
    if not isinstance(commands, list) or not all(isinstance(command, list) for command in commands):
        raise OptionError(option, "must be a list of commands, each a list of words: [[docker, rm, -f, build]]")
    return tuple(as_argv(option, command) for command in commands)
