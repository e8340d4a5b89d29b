"""What the watcher last saw, kept on the disk, so that the next boot can say why the host went down."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._core.quantities import gib
from .._core.times import timestamp
from .._gate.events import Event
from .._os.machine import PUBLIC, Machine
from .._state.codec import fields
from .._state.state_file import FOLDER
from .ending import THE_WATCHER

SIGHT_FILE = f"{FOLDER}/watcher.last"
_SIZE, _LONGEST_NAME = 1024, 60
_AT_REST, _WHILE_SHORT, _LOWER = 60.0, 0.5, 0.9


class Sight(NamedTuple):
    boot: str
    clock: float
    available: int
    is_running_out: bool = False
    culprit: str | None = None


_SIGHT = fields(Sight, "boot clock available is_running_out culprit")


class LastSight:
    """The file is there for as long as the watcher runs, so one that a boot finds was left by a crash."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._boot = machine, machine.boot_id()
        self._noted_at, self._noted = -_AT_REST, Sight(self._boot, 0, 0)

    def begin(self, available: int) -> None:
        """Log how the last boot ended, unless that was in good order."""
        with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):
            last = _SIGHT.read(json.loads(self._machine.read(SIGHT_FILE)))
            if last.boot != self._boot:
                self._machine.log(of_unclean_boot(last).entry())
        with contextlib.suppress(OSError):
            self._machine.write(SIGHT_FILE, _encoded(Sight(self._boot, self._machine.clock(), available)), PUBLIC)

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._machine.remove(SIGHT_FILE)

    def note(self, uptime: float, available: int, is_running_out: bool, culprit: Callable[[], str | None]) -> None:
        """Write it if that is due. A fork does that, since a disk may take long when memory is short."""
        last = self._noted
        is_news = is_running_out != last.is_running_out or (is_running_out and available < last.available * _LOWER)
        if uptime - self._noted_at >= (_WHILE_SHORT if is_news else _AT_REST):
            sight = Sight(self._boot, self._machine.clock(), available, is_running_out)
            self._noted_at, self._noted = uptime, sight
            self._machine.in_the_background(partial(self._write, sight, culprit))

    def _write(self, sight: Sight, culprit: Callable[[], str | None]) -> None:
        name = culprit() if sight.is_running_out else None
        self._machine.overwrite(SIGHT_FILE, _encoded(sight._replace(culprit=name and name[:_LONGEST_NAME])), True)


def of_unclean_boot(last: Sight) -> Event:
    seen = f"The host went down without a shutdown. At {timestamp(last.clock)} the watcher saw"
    if last.is_running_out:
        under = f", under {last.culprit}" if last.culprit else ""
        msg = f"{seen} memory running out{under}, with {gib(last.available)} left."
    else:
        msg = f"{seen} {gib(last.available)} available, which was fine. That points to power or heat."
    details = {"available": last.available, "ran_out": last.is_running_out, "culprit": last.culprit}
    return Event("unclean_boot", msg, THE_WATCHER, details=details, is_trouble=True)


def _encoded(sight: Sight) -> bytes:
    return json.dumps({"version": 1, **_SIGHT.write(sight)}).encode().ljust(_SIZE)
