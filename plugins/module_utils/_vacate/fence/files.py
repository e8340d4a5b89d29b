"""What the fence, the restore unit and the steps tell each other outside the record, and without its lock."""

from __future__ import annotations

import contextlib
import json

from ..._os.machine import PUBLIC, Machine
from ..._state.state_file import FOLDER, RUN_FOLDER


class FenceFiles:
    """The fence's files. Nothing here raises, since none of it may keep a unit down or let one start."""

    def __init__(self, machine: Machine, token: str) -> None:
        self._machine = machine
        self.heartbeat, self.hits = f"{RUN_FOLDER}/restore-{token}.alive", f"{FOLDER}/restore-{token}.hits"

    def beat(self, busy_for: float) -> None:
        """Write the restore unit's heartbeat, which lets it be silent for that long.

        It is written in place, so that it needs no more space.
        """
        data = b"%20.1f\n" % (self._machine.uptime() + busy_for)
        with contextlib.suppress(OSError):
            try:
                self._machine.overwrite(self.heartbeat, data)
            except FileNotFoundError:
                self._machine.write(self.heartbeat, data, PUBLIC)

    def silent_since(self) -> float | None:
        try:
            return float(self._machine.read_optional(self.heartbeat))
        except ValueError:
            return None

    def note_hit(self, what: str) -> None:
        hits = self._read_hits()
        hits[what] = hits.get(what, (0, ""))[0] + 1, self._machine.timestamp()
        with contextlib.suppress(OSError):
            self._machine.write(self.hits, json.dumps(hits).encode(), PUBLIC)

    def take_hits(self) -> dict[str, tuple[int, str]]:
        """Take each unit's hits: how often something tried to start it, and when last. Each is told once."""
        hits = self._read_hits()
        with contextlib.suppress(OSError):
            self._machine.remove(self.hits)
        return hits

    def _read_hits(self) -> dict[str, tuple[int, str]]:
        try:
            return {what: (int(count), at) for what, (count, at) in json.loads(self._machine.read(self.hits)).items()}
        except (AttributeError, OSError, TypeError, ValueError):
            return {}
