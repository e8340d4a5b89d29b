"""The entry point of the code that a record pins on its host."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._os.children import Completed, Task
from .._os.machine import Machine
from .._os.system import Account
from .._vacate.auto_restore import AutoRestorer
from .._vacate.fence.watch import FenceWatch
from .._vacate.restore_unit import WATCHDOG

_BETWEEN_PINGS = 5.0
_TO_FLUSH = 1800.0


def main(arguments: Sequence[str]) -> int:
    if len(arguments) != 2 or arguments[0] not in ("keep", "fence", "stand"):
        sys.stderr.write(
            "usage: keep|fence|stand TOKEN\nsystemd runs this; to restore now, use gpufleet.admission.restore.\n"
        )
        return 4
    if arguments[0] != "keep":
        FenceWatch(Machine(), arguments[1], _log, works=arguments[0] == "fence").run()
    else:
        machine = _Watched()
        restorer = AutoRestorer(machine, arguments[1], _log)
        machine.before_a_wait = restorer.show_life
        restorer.run()
    return 0


def _log(line: str) -> None:
    sys.stderr.write(line + "\n")


class _Watched(Machine):
    """Tells systemd's watchdog how long each wait may take, so that only a process that is stuck is killed."""

    def __init__(self) -> None:
        self._pid, self._last = os.getpid(), (0.0, 0.0)
        self.before_a_wait: Callable[[float], object] = id

    def sleep(self, seconds: float) -> None:
        self._expect(seconds)
        super().sleep(seconds)

    def run(self, argv: Sequence[str], timeout: float | None = None, account: Account | None = None) -> Completed:
        self._expect(timeout or 0)
        return super().run(argv, timeout, account)

    def run_with(self, argv: Sequence[str], timeout: float | None, **popen: Any) -> Completed:
        self._expect(timeout or 0)
        return super().run_with(argv, timeout, **popen)

    def side_by_side(self, jobs: Mapping[str, Task], timeout: float, meanwhile: Task | None = None) -> dict[str, Any]:
        self._expect(timeout)
        return super().side_by_side(jobs, timeout, meanwhile)

    def sync(self) -> None:
        self._expect(_TO_FLUSH)
        super().sync()

    def drop_caches(self, which: int) -> None:
        self._expect(_TO_FLUSH)
        super().drop_caches(which)

    def _expect(self, seconds: float) -> None:
        expected, at = self._last
        if os.getpid() == self._pid and (seconds != expected or self.uptime() - at >= _BETWEEN_PINGS):
            self._last = seconds, self.uptime()
            self.notify(f"WATCHDOG_USEC={int((seconds + WATCHDOG) * 1e6)}\nWATCHDOG=1")
            self.before_a_wait(seconds)
