"""What a caller asks of a vacate."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from .errors import OptionError
from .options import Options, with_defaults
from .quantities import parse_duration, parse_timeout
from .shapes import as_list, decoded, stripped
from .units import UnitName, parse_units

MEMBER_OPTIONS: Options = {
    "pair": {"type": "raw"},
    "start_order": {"type": "raw"},
    "ready": {
        "type": "dict",
        "options": {
            "url": {"type": "str"},
            "body": {"type": "raw"},
            "headers": {"type": "dict", "no_log": True},
            "validate_certs": {"type": "bool", "default": True},
            "argv": {"type": "raw"},
            "timeout": {"type": "raw", "default": "20m"},
        },
    },
    "deadline": {"type": "raw", "default": "4h"},
    "settle_timeout": {"type": "raw", "default": "2m"},
    "start_timeout": {"type": "raw", "default": "20m"},
    "stable_for": {"type": "raw", "default": "3s"},
    "drop_caches": {"type": "bool", "default": False},
}

STEP_OPTIONS: Options = {
    "state": {
        "type": "str",
        "required": True,
        "choices": ["vacated", "restored", "abandoned", "claimed", "stopped", "working", "started"],
    },
    "any_token": {"type": "bool", "default": False},
    "alone": {"type": "bool", "default": False},
    "force": {"type": "bool", "default": False},
    "holder": {"type": "str"},
    "start_units": {"type": "raw"},
    "cleanup": {"type": "raw"},
    "patience": {"type": "raw"},
    "member": {"type": "str"},
    "members": {"type": "list", "elements": "str"},
}

_LONGEST_STAGGER = 30.0

Argv = tuple[str, ...]


@dataclass(frozen=True)
class Probe:
    """Either a URL or a command."""

    timeout: float
    argv: Argv = ()
    url: str = ""
    body: Any = None
    headers: tuple[tuple[str, str], ...] = ()
    validate_certs: bool = True


@dataclass(frozen=True)
class Bracket:
    ready: Probe | None
    deadline: float
    settle_timeout: float
    start_timeout: float
    stable_for: float
    drop_caches: bool
    force: bool
    start_units: tuple[UnitName, ...]
    cleanup: tuple[Argv, ...]
    patience: float | None  # How long one call waits for the probe; None is for as long as the probe allows.

    def deadline_of(self, position: int) -> float:
        """Members that restore themselves cannot see each other, so their deadlines keep the start order."""
        return self.deadline + position * min(_LONGEST_STAGGER, self.deadline / 4)


def parse_bracket(given: Mapping[str, Any]) -> Bracket:
    options = with_defaults(given, MEMBER_OPTIONS, STEP_OPTIONS)
    return Bracket(
        ready=_probe(options["ready"]) if options["ready"] else None,
        deadline=parse_timeout("deadline", options["deadline"]),
        settle_timeout=parse_timeout("settle_timeout", options["settle_timeout"]),
        start_timeout=parse_timeout("start_timeout", options["start_timeout"]),
        stable_for=parse_duration("stable_for", options["stable_for"]),
        drop_caches=options["drop_caches"],
        force=options["force"],
        start_units=tuple(entry.unit for entry in parse_units("start_units", options["start_units"])),
        cleanup=_cleanup(options["cleanup"]),
        patience=None if options["patience"] is None else parse_duration("patience", options["patience"]),
    )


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


def _probe(given: Mapping[str, Any]) -> Probe:
    ready = with_defaults(given, MEMBER_OPTIONS["ready"]["options"])
    timeout = parse_timeout("ready.timeout", ready["timeout"])
    url = stripped(ready["url"])
    if (url is None) == (ready["argv"] is None):
        raise OptionError("ready", "needs either url or argv")
    if url is None:
        if ready["body"] is not None or ready["headers"]:
            raise OptionError("ready", "body and headers go with url, not with argv")
        return Probe(timeout, _argv("ready.argv", decoded("ready.argv", ready["argv"])))
    if not _is_usable(url):
        raise OptionError("ready.url", "is not a URL such as http://localhost:8000/health; credentials go in headers")
    headers = tuple((str(name), str(value)) for name, value in (ready["headers"] or {}).items())
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in headers):
        raise OptionError("ready.headers", "a name or a value has a character that HTTP does not allow")
    return Probe(timeout, (), url, ready["body"], headers, ready["validate_certs"])


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        addressed = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return addressed and parts.scheme in ("http", "https") and bool(re.fullmatch(r"[!-~]+", url))


def _cleanup(value: object) -> tuple[Argv, ...]:
    commands = decoded("cleanup", value) or []
    if not isinstance(commands, list) or not all(isinstance(command, list) for command in commands):
        raise OptionError("cleanup", "must be a list of commands, each a list of words: [[docker, rm, -f, build]]")
    return tuple(_argv("cleanup", command) for command in commands)


def _argv(option: str, words: object) -> Argv:
    if not isinstance(words, Sequence) or isinstance(words, str) or not words:
        raise OptionError(option, "a command is a list of words, since no shell splits it")
    for word in words:
        # YAML has already turned `true` or `1.10` into something that does not print as it was typed.
        if isinstance(word, bool) or not isinstance(word, (str, int)) or "\0" in str(word):
            raise OptionError(option, f"the word {word!r} is not plain text; quote it")
    return tuple(map(str, words))
