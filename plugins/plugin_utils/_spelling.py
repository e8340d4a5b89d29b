"""Ansible ignores a variable that nothing reads, so a misspelt `gpufleet_units` would leave the gate blind."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from ansible.utils.display import Display

_ALIKE = 0.8


def warn_of_misspellings(prefix: str, known: Collection[str], variables: Iterable[str]) -> None:
    """Only of near misses, since a play may have variables of its own with this prefix."""
    for name in (each.removeprefix(prefix) for each in variables if str(each).startswith(prefix)):
        for meant in () if name in known else difflib.get_close_matches(name, known, 1, _ALIKE):
            Display().warning(f"The variable {prefix}{name} has no effect. Did you mean {prefix}{meant}?")
