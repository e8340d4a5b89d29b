"""The command's verbs: which code takes each, with which options, and what its errors exit with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._core.options import Options
from .._jobs.job import REFUSED
from .._os.system import System
from .admit import ADMIT_FLAGS, admit
from .caller import Caller
from .console import report, say, warn
from .flags import Verb, misuse, parse_flags
from .help import help_of
from .members import Members, identity_of_member
from .saved import read_saved
from .status import STATUS_FLAGS, status

USAGE, NOT_READ, INTERRUPTED = 4, 6, 130

_COMMON: Options = {"json": {"type": "bool"}, "help": {"type": "bool", "short": "h"}}
_WITH_WORDS, _WITH_SETTINGS = ("run", "logs", "cancel", "switch"), ("status", "admit", "run", "hold", "switch")
QUICK_VERBS = {"admit": Verb(admit, ADMIT_FLAGS), "status": Verb(status, STATUS_FLAGS)}


def all_verbs() -> dict[str, Verb]:
    from .more_verbs import MORE_VERBS

    return {**QUICK_VERBS, **MORE_VERBS}


def is_verb(name: str) -> bool:
    return name in QUICK_VERBS or name in all_verbs()


def _verb(name: str) -> Verb:
    return QUICK_VERBS.get(name) or all_verbs()[name]


def flags_of(verb: str) -> Options:
    return {**_verb(verb).flags, **_COMMON}


def parse(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Give the flags and the other words that follow the verb."""
    return parse_flags(arguments[1:], flags_of(arguments[0]), in_any_order=arguments[0] != "run")


def take_verb(arguments: Sequence[str], caller: Caller, members: Members | None = None) -> int:
    """Take the verb and return its exit code. With `members`, root takes it for one of them."""
    name = arguments[0] if arguments else ""
    given: dict[str, Any] = {}
    try:
        if members:
            members.check(name, ())
        given, words = parse(arguments)
        if members:
            members.check(name, given)
        if given.get("help"):
            say(help_of(name, _verb(name).flags, members and members.flags_of(name)))
            return 0
        if words and name not in _WITH_WORDS:
            raise OptionError(repr(words[0]), f"is not a flag, and {name} takes nothing else")
        saved = read_saved(System()) if name in _WITH_SETTINGS else {}
        identity = identity_of_member(caller.member, saved) if caller.member else {}
        own = {"argv": words, "caller": caller.name, "shell": caller, "flags": given}
        return _verb(name).take({"json": False, **saved, **given, **identity, **own})
    except (OptionError, ReadError, Refused) as error:
        return fail(name, error, given)
    except KeyboardInterrupt:
        return INTERRUPTED


def fail(verb: str, error: Exception, given: Mapping[str, Any]) -> int:
    msg, code, as_json = str(error), REFUSED, given.get("json")
    if isinstance(error, OptionError):
        msg, code = misuse(error, flags_of(verb) if is_verb(verb) else {}), USAGE
        as_json = as_json and verb != "doctor"  # Its JSON quotes no flag.
    elif isinstance(error, ReadError):
        msg, code = f"Could not read this host: {error}.", REFUSED if verb in ("run", "hold", "switch") else NOT_READ
    if as_json:
        report({"admitted": False, "msg": msg}, as_json=True)
    else:
        warn(msg)
    return code
