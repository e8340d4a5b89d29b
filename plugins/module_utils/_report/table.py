"""The facts of a fleet as one table."""

from __future__ import annotations

import textwrap

from .._core.quantities import GIB
from .._core.text import aligned, printable
from .details import Fact

_BAR = 10
_DETAIL_WIDTH = 64


def status_lines(fleet: Fact) -> list[str]:
    return [*host_lines(fleet), "", printable(fleet["summary"])]


def host_lines(fleet: Fact) -> list[str]:
    """Lay out the table of hosts. With a need, a column says where it fits."""
    has_need = fleet["need_memory"] is not None
    rows = [["HOST", "OWNER", "SERVING", "VERDICT", "MEMORY IN USE", "AVAILABLE", *["FITS"] * has_need, "DETAIL"]]
    for host, fact in fleet["hosts"].items():
        fits = ["yes" if fact["vacant"] else "no"] * has_need
        cells = [host, fact["owned_by"] or "-", fact["serving"], fact["verdict"], *_memory(fact["memory"]), *fits]
        details = [line for text in (*fact["troubles"], *fact["details"]) for line in _wrapped(text)] or [""]
        rows += [[*cells, details[0]], *([*[""] * len(cells), line] for line in details[1:])]
    return aligned(rows)


def _memory(memory: Fact | None) -> list[str]:
    if not memory:
        return ["-", "-"]
    used = memory["total"] - memory["available"]
    gauge = ("#" * round(_BAR * used / memory["total"])).ljust(_BAR, ".")
    return [f"[{gauge}] {used / memory['total']:4.0%}", f"{memory['available'] / GIB:5.1f} GiB"]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _DETAIL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
