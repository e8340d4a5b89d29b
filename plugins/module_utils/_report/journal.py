"""One host's history."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .._core.spelling import option
from .._gate.events import IDENTIFIER
from .._os.journal import journal_gaps, read_journal
from .._os.system import System
from .history import FIELDS, lost_jobs, parse_entry, parse_window

_MOST = 3000


def read_history(system: System, options: Mapping[str, Any]) -> dict[str, Any]:
    """Read the host's entries. It never raises for the host's sake: `gaps` says what may be missing."""
    window = parse_window(options, system.clock())
    gaps = journal_gaps(system, window[0])
    try:
        found = read_journal(system, IDENTIFIER, FIELDS, window, _MOST)
    except ReadError as error:
        return {"entries": [], "gaps": [*gaps, f"The journal could not be read: {str(error).rstrip('.')}."]}
    entries = list(filter(None, map(parse_entry, reversed(found))))
    if options.get("before") is None:
        gaps += lost_jobs(found[::-1], system.boot_id())
    if len(found) >= _MOST:
        remedy = f"For older ones, give an earlier end with {option('before')}."
        gaps.append(f"Only the newest {_MOST} entries were read. {remedy}")
    return {"entries": entries, "gaps": gaps}
