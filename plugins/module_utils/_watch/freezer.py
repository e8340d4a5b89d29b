"""Freezing cgroups. Each is noted first, so that the next watcher, or the unit's end, thaws what this one leaves."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable

from .._os.cgroups import cgroup_root
from .._os.machine import Machine
from .notes import FROZEN_FILE, write_note

# A host that thrashes can keep the watcher waiting, and to kill it then would leave the host unwatched when it matters.
# So systemd's watchdog is strict only while something is frozen.
PATIENT_WATCHDOG, _STRICT_WATCHDOG = 30, 4


class Freezer:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._root = machine, cgroup_root(machine)
        self.frozen: dict[str, float] = {}  # Since when.
        self.parked: list[str] = []  # These are frozen too, and only `unpark` thaws them.
        with contextlib.suppress(TypeError, ValueError):
            self.frozen = dict.fromkeys(json.loads(machine.read_optional(FROZEN_FILE)), machine.uptime())

    def freeze(self, cgroups: Iterable[str]) -> None:
        """Freeze those that nobody else has, as `docker pause` does."""
        new = [each for each in cgroups if self._machine.read_optional(self._control(each)).strip() == "0"]
        if new and write_note(self._machine, FROZEN_FILE, [*self.parked, *self.frozen, *new]):
            self._machine.notify(f"WATCHDOG_USEC={_STRICT_WATCHDOG}000000")
            for cgroup in new:
                self.frozen[cgroup] = self._machine.uptime()
                self._set(cgroup, b"1")

    def thaw(self, cgroups: Iterable[str]) -> None:
        if own := [each for each in cgroups if each in self.frozen]:
            for cgroup in own:
                self._set(cgroup, b"0")
                del self.frozen[cgroup]
            write_note(self._machine, FROZEN_FILE, [*self.parked, *self.frozen])
            if not self.frozen:
                self._machine.notify(f"WATCHDOG_USEC={PATIENT_WATCHDOG}000000")

    def park(self, cgroups: Iterable[str]) -> None:
        for cgroup in set(cgroups):
            self.parked.append(cgroup)
            del self.frozen[cgroup]

    def unpark(self) -> None:
        parked, self.parked = self.parked, []
        self.frozen.update(dict.fromkeys(parked, self._machine.uptime()))
        self.thaw(parked)

    def have_stopped(self) -> bool:
        """Whether all have come to a halt. A process first finishes what it is doing in the kernel."""
        return not any(
            "frozen 0" in self._machine.read_optional(f"{self._root}{it}/cgroup.events") for it in self.frozen
        )

    def thaw_all(self) -> None:
        self.thaw(list(self.frozen))

    def thaw_after(self, seconds: float) -> None:
        """Thaw what has been frozen for this long."""
        limit = self._machine.uptime() - seconds
        self.thaw([each for each, since in self.frozen.items() if since <= limit])

    def _set(self, cgroup: str, value: bytes) -> None:
        with contextlib.suppress(OSError):  # It may have ended.
            self._machine.overwrite(self._control(cgroup), value)

    def _control(self, cgroup: str) -> str:
        return f"{self._root}{cgroup}/cgroup.freeze"
