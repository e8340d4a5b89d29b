"""Reading the journal, and what it cannot be relied on for."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from .._core.errors import ReadError
from .._core.spelling import either
from .._core.times import timestamp
from .system import System, quoted

_TO_ANSWER = 120.0
_IN_MEMORY, _ON_DISK = "/run/log/journal", "/var/log/journal"


def read_journal(
    system: System, identifier: str, fields: Sequence[str], window: tuple[float, float], most: int
) -> list[dict[str, Any]]:
    """Read the journal's entries, the newest first."""
    argv = ["journalctl", "--quiet", "--no-pager", "--all", "--output=json", f"--output-fields={','.join(fields)}"]
    argv += [f"--since=@{int(window[0])}", f"--until=@{int(window[1]) + 1}", "--reverse", f"--lines={most}"]
    done = system.run([*argv, f"SYSLOG_IDENTIFIER={identifier}"], _TO_ANSWER)
    if done.code:
        raise ReadError(f"journalctl exited {done.code}: {quoted(done.stderr)}")
    try:
        return [json.loads(line) for line in done.stdout.split("\n") if line]
    except ValueError:
        raise ReadError("journalctl's answer is not understood") from None


def journal_gaps(system: System, since: float) -> list[str]:
    """Say why entries may be missing. journalctl itself shows nothing, and exits 0, in each of these cases."""
    as_root = either("use become", "use sudo")
    denied = f"Only this user's own entries can be read; {as_root}, or join the group systemd-journal."
    machine_id = system.read_optional("/etc/machine-id").strip()
    files = [f"{folder}/{machine_id}/system.journal" for folder in (_IN_MEMORY, _ON_DISK)]
    in_use = next((file for file in files if system.exists(file)), None)
    if in_use is None:
        is_hidden = system.uid() != 0 and any(system.exists(os.path.dirname(file)) for file in files)
        return [denied if is_hidden else "The host keeps no journal. Set Storage=persistent in journald.conf."]
    gaps = [] if os.access(in_use, os.R_OK) else [denied]
    if in_use == files[0]:
        now = system.moment()
        booted = now.clock - now.uptime + now.booted_at
        lost = (
            f"it has lost what it held at the boot at {timestamp(booted)}" if booted > since else "a reboot empties it"
        )
        gaps.append(f"The journal is volatile, so {lost}. To keep it, run mkdir -p {_ON_DISK}; journalctl --flush.")
    return gaps
