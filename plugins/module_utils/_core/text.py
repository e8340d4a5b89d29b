"""Users' text, made safe for one line of a terminal, a journal or a metric."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: object) -> str:
    """Escape what is not printable as Python does, so that a newline or a terminal's escape does nothing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows of a table, as lines."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells]
