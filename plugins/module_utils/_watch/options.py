"""What the inventory says about watching a host."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .._core.coerce import as_list
from .._core.errors import OptionError
from .._core.options import WATCH_OPTIONS, with_defaults
from .._core.quantities import GIB, gib, parse_size
from .._core.spelling import option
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

    def check_against(self, headroom: int) -> None:
        """Refuse a `last_resort` that would have a model ended while there is plenty of room, as a wrong unit does."""
        upper = max(headroom, self.abort_below or 0)
        if self.last_resort and self.last_resort > upper:
            raise OptionError(
                "last_resort", f"{gib(self.last_resort)} is above {option('abort_below')} of {gib(upper)}"
            )

    def protects(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.protect)

    def protects_unit(self, name: str) -> bool:
        return self.protects(name, name.removesuffix(".service"))

    def protects_program(self, name: str) -> bool:
        """Take the kernel's name for it, which is cut at 15 characters."""
        return self.protects(name) or (len(name) == 15 and any(pattern.startswith(name) for pattern in self.protect))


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
