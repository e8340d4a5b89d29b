"""The `gpufleet` command."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core.errors import OptionError, ReadError, Refused
from .._core.options import Options
from .._core.spelling import speak_to_the_shell
from .._core.version import VERSION
from .._os.system import System
from .admit import ADMIT_FLAGS, admit
from .console import report, say, warn, write
from .doctor import DOCTOR_FLAGS, doctor
from .flags import describe_flags, misuse, parse_flags
from .history import HISTORY_FLAGS, history
from .jobs import JOB_VERBS
from .metrics import METRICS_FLAGS, metrics
from .restore import RESTORE_FLAGS, restore
from .run import RUN_FLAGS, run
from .saved import read_saved
from .slurm_health import SLURM_HEALTH_FLAGS, slurm_health
from .status import STATUS_FLAGS, status

USAGE, NOT_READ, REFUSED, INTERRUPTED = 4, 6, 75, 130

_HELP = """\
usage: gpufleet VERB [--json] [FLAGS]

  status         Who occupies this host.
  admit          Whether there is room. Exits 0 admitted, 1 queued, 2 overloaded, 3 memory short,
                 4 usage, 5 occupied, 6 not read, 7 not owner.
  run -- CMD     Run CMD under a lease and a watcher. Exits with its code, 75 if refused, 137 if aborted.
                 With --detach it prints the job's id and returns, and the job waits for its turn.
  jobs           The jobs that run, wait, or have lately ended.
  logs [-f] JOB  A job's output, by its name or id. With -f it follows until the job ends.
  cancel JOB     End a job that runs or waits.
  restore        Finish this host's open vacate.
  history        What was refused, granted, stopped and restored here.
  metrics        This host's state, for Prometheus.
  doctor         Check that this host can be read and vacated. Exits 1 if it finds a problem.
                 With --allocate it holds 1 GiB on each GPU for a moment, or exits 75 if the host is not vacant.
  slurm-health   Drain this host's Slurm node if anything else has the host, and resume it afterwards.

The flags are the options of the collection's modules, with the inventory's values as their defaults.
`gpufleet VERB --help` lists them. `run`, `logs`, `cancel`, `restore` and `slurm-health` need root.
`gpufleet --version` prints the release."""

_COMMON: Options = {"json": {"type": "bool"}, "help": {"type": "bool", "short": "h"}}
_WITH_WORDS, _WITH_SETTINGS = ("run", "logs", "cancel"), ("status", "admit", "run")
_VERBS: dict[str, tuple[Callable[[Mapping[str, Any]], int], Options]] = {
    "admit": (admit, ADMIT_FLAGS),
    "status": (status, STATUS_FLAGS),
    "run": (run, RUN_FLAGS),
    **JOB_VERBS,
    "restore": (restore, RESTORE_FLAGS),
    "history": (history, HISTORY_FLAGS),
    "metrics": (metrics, METRICS_FLAGS),
    "doctor": (doctor, DOCTOR_FLAGS),
    "slurm-health": (slurm_health, SLURM_HEALTH_FLAGS),
}


def main(arguments: Sequence[str]) -> int:
    speak_to_the_shell()
    name = arguments[0] if arguments else ""
    given: dict[str, Any] = {}
    if name in ("-h", "--help", "help", "--version"):
        say(f"gpufleet {VERSION}" if name == "--version" else _HELP)
        return 0
    if name not in _VERBS:
        warn(f"{name!r} is not a verb" if name else "a verb is needed")
        write(2, f"{_HELP}\n".encode())
        return USAGE
    verb, options = _VERBS[name]
    System.hides_arguments = True
    try:
        given, words = parse_flags(arguments[1:], {**options, **_COMMON}, in_any_order=name != "run")
        if given.get("help"):
            say(f"{_HELP}\n\nThe flags of {name}:\n{describe_flags(options) or '  none'}")
            return 0
        if words and name not in _WITH_WORDS:
            raise OptionError(repr(words[0]), f"is not a flag, and {name} takes nothing else")
        saved = read_saved(System()) if name in _WITH_SETTINGS else {}
        return verb({"json": False, **saved, **given, "argv": words, "caller": caller()})
    except OptionError as error:
        return _fail(misuse(error, options), USAGE, {} if name == "doctor" else given)  # Its JSON quotes no flag.
    except ReadError as error:
        return _fail(f"Could not read this host: {error}.", REFUSED if name == "run" else NOT_READ, given)
    except Refused as error:
        return _fail(str(error), REFUSED, given)
    except KeyboardInterrupt:
        return INTERRUPTED


def caller() -> str:
    system = System()
    account = system.account(str(system.uid()))
    return os.environ.get("SUDO_USER") or (account.name if account else str(system.uid()))


def _fail(msg: str, code: int, given: Mapping[str, Any]) -> int:
    if given.get("json"):
        report({"admitted": False, "msg": msg}, as_json=True)
    else:
        warn(msg)
    return code
