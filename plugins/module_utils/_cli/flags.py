"""The command line of `gpufleet`. Its flags are made from the declarations of the modules' options."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.coerce import as_bool
from .._core.errors import OptionError
from .._core.options import Options, is_absent
from .._core.spelling import flag


class Verb(NamedTuple):
    take: Callable[[Mapping[str, Any]], int]
    flags: Options


def misuse(error: OptionError, options: Options) -> str:
    """Word the error, with the option named as its flag."""
    return f"{flag(error.option) if error.option.partition('.')[0] in options else error.option}: {error.problem}"


def parse_flags(
    arguments: Sequence[str], options: Options, in_any_order: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The options that are given, and the words from the first that is no flag, or from after `--`."""
    given: dict[str, Any] = {}
    words = list(arguments)
    short = {f"-{spec['short']}": name for name, spec in options.items() if "short" in spec}
    while words and words[0].startswith("-"):
        word, equals, value = words.pop(0).partition("=")
        if word == "--":
            return given, words
        name = short.get(word) or word.removeprefix("--").replace("-", "_")
        if name.startswith("no_") and options.get(name[3:], {}).get("type") == "bool" and not equals:
            name, equals, value = name[3:], "=", "false"
        if name not in options:
            raise OptionError(word, f"is not a flag of this command{did_you_mean(word, map(flag, options))}")
        if not equals and options[name]["type"] != "bool":
            if not words or words[0].startswith("--"):
                raise OptionError(name, "needs a value")
            equals, value = "=", words.pop(0)
        if options[name].get("repeats"):
            given.setdefault(name, []).append(value)
        elif not is_absent(name, typed := _typed(name, options[name], value if equals else "true")):
            given[name] = typed
    more, rest = parse_flags(words[1:], options, True) if in_any_order and words else ({}, words[1:])
    return {**given, **more}, [*words[:1], *rest]


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(word, list(known), 1, 0.8))


def spelt(name: str, spec: Mapping[str, Any]) -> str:
    """Spell the flag. A switch that is on by default is spelt as what turns it off."""
    return flag(f"no_{name}" if spec["type"] == "bool" and spec.get("default") else name)


def _typed(name: str, spec: Mapping[str, Any], value: str) -> object:
    if value not in spec.get("choices", [value]):
        raise OptionError(name, f"{value!r} is not one of {', '.join(spec['choices'])}")
    return as_bool(name, value) if spec["type"] == "bool" else value
