"""Completion for bash. The script asks the command, so that it knows the host's jobs and models."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence

from .._core.errors import OptionError, ReadError
from .._jobs.listing import list_jobs
from .._options.settings import parse_settings
from .._os.machine import Machine
from .._os.system import System
from .flags import spelt
from .saved import read_saved
from .verbs import all_verbs, flags_of, is_verb

COMPLETION = "/usr/local/share/bash-completion/completions/gpufleet"
SCRIPT = b"""\
# Completion for the command of gpufleet.admission. Where it has no answer, bash completes a file's name.
_gpufleet() {
    mapfile -t COMPREPLY < <(gpufleet complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | grep .)
}
complete -o default -o bashdefault -F _gpufleet gpufleet
"""


def completions(system: System, words: Sequence[str]) -> list[str]:
    """List what the last word may become. Others have chosen the names of jobs, so only plain ones are offered."""
    *before, last = [word for word in words if word != "="] or [""]
    if words[-1:] == ["="]:  # bash splits --flag=value in three.
        before, last = [*before, last], ""
    found: Iterable[str] = ()
    with contextlib.suppress(OptionError, ReadError):
        found = _candidates(system, before, last)
    return sorted({each for each in found if each.startswith(last) and re.fullmatch(r"[\w.+-]+", each, re.ASCII)})


def _candidates(system: System, before: Sequence[str], last: str) -> Iterable[str]:
    if list(before) in ([], ["help"]):
        return all_verbs()
    if not is_verb(before[0]) or "--" in before:
        return ()
    verb, flags = before[0], flags_of(before[0])
    spec = flags.get(before[-1].removeprefix("--").replace("-", "_")) if before[-1].startswith("--") else None
    if spec and spec["type"] != "bool":
        return list(spec.get("choices", ()))
    if last.startswith("-"):
        return [spelt(name, each) for name, each in flags.items()]
    if verb in ("logs", "cancel"):
        jobs = [job for job in list_jobs(Machine()) if job.is_live or verb == "logs"]
        return [job.goes_by or job.id or "" for job in jobs]
    return parse_settings(read_saved(system)).models if verb == "switch" else ()
