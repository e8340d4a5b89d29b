"""What the inventory says about watching a host."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .._core.coerce import as_list
from .._core.errors import OptionError
from .._core.options import WATCH_OPTIONS, with_defaults
from .._core.quantities import GIB, parse_size
from .choice import Levels

KILL, REPORT, OFF = "kill", "report", "off"
# YAML reads a bare `off` as false.
_MODES = {KILL: KILL, REPORT: REPORT, OFF: OFF, "false": OFF, "no": OFF, "true": KILL, "on": KILL, "yes": KILL}


class WatchOptions(NamedTuple):
    mode: str = KILL
    abort_below: int | None = None
    last_resort: int | None = None
    protect: tuple[str, ...] = ()

    def levels(self, headroom: int) -> Levels:
        abort_below = headroom if self.abort_below is None else self.abort_below
        last_resort = min(GIB, abort_below // 2) if self.last_resort is None else self.last_resort
        return Levels(max(abort_below, last_resort), last_resort)

    def protects(self, *names: str) -> bool:
        """Whether `protect` has one of these names of a unit, a container or a program."""
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.protect)


def parse_watch_options(given: Mapping[str, Any]) -> WatchOptions:
    options = with_defaults(given, WATCH_OPTIONS)
    mode = _MODES.get(str(options["watch"]).strip().lower())
    if mode is None:
        raise OptionError("watch", f"{options['watch']!r} is not one of {KILL}, {REPORT} and {OFF}")
    abort_below, last_resort = (
        None if options[name] is None else parse_size(name, options[name]) for name in ("abort_below", "last_resort")
    )
    return WatchOptions(mode, abort_below, last_resort, tuple(map(_pattern, as_list("protect", options["protect"]))))


def _pattern(value: object) -> str:
    if not isinstance(value, str):
        raise OptionError("protect", "an entry is the plain name of a unit, a container or a program, or a glob on one")
    if "/" in value:
        raise OptionError("protect", f"{value!r} is a path; give the program's base name")
    return value
