"""A guarded command: what to run, and how it ended."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_argv, as_list, decoded, stripped
from .._core.commands import parse_environment, split_words
from .._core.errors import OptionError
from .._core.options import GUARD_OPTIONS, Options, with_defaults
from .._core.quantities import MIB, parse_size, parse_timeout
from .._core.spelling import either, option

COMMAND_OPTIONS: Options = {
    "argv": {"type": "raw"},
    "cmd": {"type": "str"},
    "chdir": {"type": "str"},
    "env": {"type": "raw"},
    "user": {"type": "str"},
    "creates": {"type": "str"},
    "max_runtime": {"type": "raw"},
    "on_abort": {"type": "raw"},
    "containers": {"type": "raw"},
}

SECRET = ("argv", "cmd", "env", "on_abort")
GRANTED_DEVICES = "CUDA_VISIBLE_DEVICES"

# Why a job was ended. The ledger has three more causes: `preempted`, `restore` and `stopped`.
MEMORY, TIMEOUT, UNWATCHED, SIGNAL = "memory", "max_runtime", "watcher", "signal"
NOT_RUN = "not_run"  # It was detached, and left the queue without a grant.
KILLED, REFUSED = 137, 75


class Command(NamedTuple):
    argv: Argv
    env: Mapping[str, str]
    chdir: str | None
    user: str | None
    max_runtime: float | None
    abort_below: int | None
    on_abort: Argv
    containers: tuple[str, ...] = ()
    max_log_size: int = 0
    umask: int | None = None
    terminal: tuple[str, str, int] | None = None  # Where an interactive job finds its caller.


class JobInfo(NamedTuple):
    """Whose job it is. It has nothing of the command, which can hold secrets."""

    name: str
    entry: str | None  # What it was known by while it waited.
    holder: str
    who: str
    subject: str | None
    label: str | None
    need_memory: int
    since: float  # When it started, or else when it was queued, by the wall clock.
    member: int | None = None  # The uid of the member of cli_group who has asked for it, without sudo.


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

    @property
    def msg(self) -> str:
        return self.why or f"The job exited {self.rc} after {self.runtime or 0:g}s."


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
        containers=tuple(map(_pattern, as_list("containers", options["containers"]))),
        max_log_size=_log_size(options["max_log_size"]),
        umask=given.get("umask"),
        terminal=given.get("terminal"),
    )


def _log_size(value: object) -> int:
    size = parse_size("max_log_size", value)
    if 0 < size < MIB:
        raise OptionError("max_log_size", f"{value!r} is under 1MiB; 0 is no limit")
    return size


def _pattern(value: object) -> str:
    if isinstance(value, bool) or not re.fullmatch(r"[\w*?\[][\w.*?\[\]!-]*", str(value), re.ASCII):
        raise OptionError("containers", f"{value!r} is not the name of a container, or a glob such as build-*")
    return str(value)


def _environment(value: object) -> dict[str, str]:
    env = parse_environment("env", value)
    if GRANTED_DEVICES in env:
        ways = f"{option('gpu_ids')}, or with {either('resources: {gpus: 1}', '--resources gpus=1')}"
        raise OptionError("env", f"{GRANTED_DEVICES} is set to the grant; ask with {ways}")
    return env
