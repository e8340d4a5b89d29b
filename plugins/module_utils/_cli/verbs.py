"""The command's verbs: which code takes each, with which options, and what its errors exit with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._core.options import Options
from .._jobs.job import REFUSED
from .._os.system import System
from .admit import ADMIT_FLAGS, admit
from .caller import Caller
from .console import report, say, warn
from .doctor import DOCTOR_FLAGS, doctor
from .flags import misuse, parse_flags
from .help import help_of
from .history import HISTORY_FLAGS, history
from .jobs import JOB_VERBS
from .members import Members, identity_of_member
from .metrics import METRICS_FLAGS, metrics
from .restore import RESTORE_FLAGS, restore
from .run import RUN_FLAGS, run
from .saved import read_saved
from .slurm_health import SLURM_HEALTH_FLAGS, slurm_health
from .status import STATUS_FLAGS, status
from .vacating import HOLD_FLAGS, SWITCH_FLAGS, hold, switch

USAGE, NOT_READ, INTERRUPTED = 4, 6, 130

_COMMON: Options = {"json": {"type": "bool"}, "help": {"type": "bool", "short": "h"}}
_WITH_WORDS, _WITH_SETTINGS = ("run", "logs", "cancel", "switch"), ("status", "admit", "run", "hold", "switch")
VERBS: dict[str, tuple[Callable[[Mapping[str, Any]], int], Options]] = {
    "admit": (admit, ADMIT_FLAGS),
    "status": (status, STATUS_FLAGS),
    "run": (run, RUN_FLAGS),
    **JOB_VERBS,
    "hold": (hold, HOLD_FLAGS),
    "switch": (switch, SWITCH_FLAGS),
    "restore": (restore, RESTORE_FLAGS),
    "history": (history, HISTORY_FLAGS),
    "metrics": (metrics, METRICS_FLAGS),
    "doctor": (doctor, DOCTOR_FLAGS),
    "slurm-health": (slurm_health, SLURM_HEALTH_FLAGS),
}


def flags_of(verb: str) -> Options:
    return {**VERBS[verb][1], **_COMMON}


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
            say(help_of(name, VERBS[name][1], members and members.flags_of(name)))
            return 0
        if words and name not in _WITH_WORDS:
            raise OptionError(repr(words[0]), f"is not a flag, and {name} takes nothing else")
        saved = read_saved(System()) if name in _WITH_SETTINGS else {}
        identity = identity_of_member(caller.member, saved) if caller.member else {}
        own = {"argv": words, "caller": caller.name, "shell": caller, "flags": given}
        return VERBS[name][0]({"json": False, **saved, **given, **identity, **own})
    except (OptionError, ReadError, Refused) as error:
        return fail(name, error, given)
    except KeyboardInterrupt:
        return INTERRUPTED


def fail(verb: str, error: Exception, given: Mapping[str, Any]) -> int:
    msg, code, as_json = str(error), REFUSED, given.get("json")
    if isinstance(error, OptionError):
        msg, code = misuse(error, flags_of(verb) if verb in VERBS else {}), USAGE
        as_json = as_json and verb != "doctor"  # Its JSON quotes no flag.
    elif isinstance(error, ReadError):
        msg, code = f"Could not read this host: {error}.", REFUSED if verb in ("run", "hold", "switch") else NOT_READ
    if as_json:
        report({"admitted": False, "msg": msg}, as_json=True)
    else:
        warn(msg)
    return code
