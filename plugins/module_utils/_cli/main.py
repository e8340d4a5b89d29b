"""The `gpufleet` command. What `admit` and `status` can do without is imported where it is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from .._core.errors import OptionError, Refused
from .._core.spelling import speak_to_the_shell
from .._core.version import VERSION
from .._os.system import System
from . import members
from .answering import answer
from .asking import ask
from .caller import Caller, this_caller
from .console import say, warn, write
from .flags import did_you_mean
from .help import overview
from .verbs import INTERRUPTED, NOT_READ, USAGE, all_verbs, fail, is_verb, parse, take_verb


def main(arguments: Sequence[str]) -> int:
    speak_to_the_shell()
    System.hides_arguments = True
    name, system = arguments[0] if arguments else "", System()
    if name == "help" and arguments[1:] and is_verb(arguments[1]):
        return take_verb([arguments[1], "--help"], this_caller())
    if name in ("-h", "--help", "help", "--version"):
        say(f"gpufleet {VERSION}" if name == "--version" else overview())
        return 0
    if name == "answer":
        return answer()
    if name == "complete":
        from .completion import completions

        say("\n".join(completions(system, arguments[1:])))
        return 0
    if not is_verb(name):
        warn(f"{name!r} is not a verb{did_you_mean(name, all_verbs())}" if name else "a verb is needed")
        write(2, f"{overview()}\n".encode())
        return USAGE
    group = members.read_members(system) if system.uid() and name in members.VERBS else None
    if group and group.include(system.account(str(system.uid()))):
        return _as_a_member(arguments, this_caller(), group)
    code = take_verb(arguments, this_caller())
    if group and code == NOT_READ:
        warn(f"The members of the group {group.group} can read this host without sudo.")
    return code


def _as_a_member(arguments: Sequence[str], caller: Caller, group: members.Members) -> int:
    """Look at the member's own paths with their own rights, and leave all else to root's side."""
    given: dict[str, object] = {}
    try:
        given, words = parse(arguments)
        group.check(arguments[0], given)
        if arguments[0] == "run" and not given.get("help"):
            from .run import check_as_the_caller

            check_as_the_caller({**given, "argv": words}, caller)
        with contextlib.suppress(KeyboardInterrupt):
            return ask(arguments, caller, bool(given.get("interactive")))
        return INTERRUPTED
    except (OptionError, Refused) as error:
        return fail(arguments[0], error, given)
