"""A command line and its variables, as people type them. No message repeats a value, since any can be a secret."""

from __future__ import annotations

import shlex

from .coerce import Argv, as_argv, as_mapping
from .errors import OptionError


def split_words(option: str, line: str) -> Argv:
    """Split the line into words as a shell would, with nothing expanded."""
    try:
        return as_argv(option, shlex.split(line))
    except ValueError as error:
        raise OptionError(option, f"cannot be split into words: {str(error).lower()}") from None


def parse_environment(option: str, value: object) -> dict[str, str]:
    given = as_mapping(option, value, "{MAX_JOBS: 4}", secret=True)
    for name, text in given.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise OptionError(option, f"{_shown(name)!r} cannot be the name of a variable")
        if isinstance(text, bool) or not isinstance(text, (str, int)) or "\0" in str(text):
            raise OptionError(option, f"the value of {name} is not plain text; quote it")
    return {name: str(text) for name, text in given.items()}


def _shown(name: object) -> object:
    """Show a word without what follows its `=`, which was meant as the value."""
    return name.partition("=")[0] + "=..." if isinstance(name, str) and "=" in name else name
