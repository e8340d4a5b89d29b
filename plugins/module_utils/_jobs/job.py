"""A guarded command: what to run, and how it ended."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_argv, as_mapping, decoded, stripped
from .._core.errors import OptionError
from .._core.options import GUARD_OPTIONS, Options, with_defaults
from .._core.quantities import parse_size, parse_timeout

COMMAND_OPTIONS: Options = {
    "argv": {"type": "raw"},
    "cmd": {"type": "str"},
    "chdir": {"type": "str"},
    "env": {"type": "raw"},
    "user": {"type": "str"},
    "creates": {"type": "str"},
    "max_runtime": {"type": "raw"},
    "on_abort": {"type": "raw"},
}

SECRET = ("argv", "cmd", "env", "on_abort")
GRANTED_DEVICES = "CUDA_VISIBLE_DEVICES"

# Why a job was ended. The ledger has two more causes: `preempted` and `restore`.
MEMORY, TIMEOUT, STOPPED, UNWATCHED, SIGNAL = "memory", "max_runtime", "stopped", "watcher", "signal"
KILLED = 137


class Command(NamedTuple):
    argv: Argv
    env: Mapping[str, str]
    chdir: str | None
    user: str | None
    max_runtime: float | None
    abort_below: int | None
    on_abort: Argv


class Peak(NamedTuple):
    memory: int | None = None  # Of the host's, with what is on unified GPUs.
    gpu_memory: int | None = None  # On any one GPU.


class Ending(NamedTuple):
    rc: int
    cause: str | None = None
    why: str | None = None
    runtime: float | None = None
    peak: Peak = Peak()
    lowest_available: int | None = None
    on_abort_rc: int | None = None
    warnings: tuple[str, ...] = ()

    @property
    def aborted(self) -> bool:
        return self.cause not in (None, SIGNAL)


def parse_command(given: Mapping[str, Any]) -> Command:
    options = with_defaults(given, COMMAND_OPTIONS, GUARD_OPTIONS)
    if (options["argv"] is None) == (options["cmd"] is None):
        raise OptionError("argv", "give either this or cmd")
    words = {name: decoded(name, options[name]) for name in ("argv", "on_abort")}
    return Command(
        argv=as_argv("argv", words["argv"]) if options["cmd"] is None else split_words("cmd", options["cmd"]),
        env=_environment(options["env"]),
        chdir=options["chdir"],
        user=stripped(options["user"]),
        max_runtime=None if options["max_runtime"] is None else parse_timeout("max_runtime", options["max_runtime"]),
        abort_below=None if options["abort_below"] is None else parse_size("abort_below", options["abort_below"]),
        on_abort=as_argv("on_abort", words["on_abort"]) if words["on_abort"] else (),
    )


def split_words(option: str, line: str) -> Argv:
    """As a shell would split it, with nothing expanded."""
    try:
        return as_argv(option, shlex.split(line))
    except ValueError as error:
        raise OptionError(option, f"cannot be split into words: {str(error).lower()}") from None


def _environment(value: object) -> dict[str, str]:
    given = as_mapping("env", value, "{MAX_JOBS: 4}", secret=True)
    for name, text in given.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise OptionError("env", f"{_shown(name)!r} cannot be the name of a variable")
        if name == GRANTED_DEVICES:
            raise OptionError("env", f"{name} is set to the grant; ask with gpu_ids, or with resources: {{gpus: 1}}")
        if isinstance(text, bool) or not isinstance(text, (str, int)) or "\0" in str(text):
            raise OptionError("env", f"the value of {name} is not plain text; quote it")
    return {name: str(text) for name, text in given.items()}


def _shown(name: object) -> object:
    """What follows an `=` was meant as the value."""
    return name.partition("=")[0] + "=..." if isinstance(name, str) and "=" in name else name
