"""What the doctor finds, and the lines in which people read it."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.quantities import MIB, counted
from .._core.text import aligned, printable

OK, SKIPPED, REFUSED, WARNING, PROBLEM = "ok", "skipped", "refused", "warning", "problem"

_WIDTH = 92


class Finding(NamedTuple):
    """The result of one check.

    `check`, `level` and `code` are words from this source. `msg` and `facts` may quote the host.
    """

    check: str
    level: str
    code: str
    msg: str
    facts: Mapping[str, Any] = {}


def mib(size: int) -> str:
    return f"{round(size / MIB):,} MiB"


def sentence(text: str) -> str:
    return f"{text.rstrip('.')}."


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    rows = []
    for finding in findings:
        first, *rest = textwrap.wrap(printable(finding.msg), _WIDTH, break_on_hyphens=False, break_long_words=False)
        level = finding.level.upper() if finding.level == PROBLEM else finding.level
        rows += [[finding.check, level, first], *(["", "", line] for line in rest)]
    return aligned(rows)


def summary(findings: Iterable[Finding]) -> str:
    levels = Counter(finding.level for finding in findings)
    refusals = f", {counted(levels[REFUSED], 'allocation')} refused" if levels[REFUSED] else ""
    return f"{counted(levels[PROBLEM], 'problem')}, {counted(levels[WARNING], 'warning')}{refusals}."
