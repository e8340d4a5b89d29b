"""What lets a host restore itself: a pinned copy of this code, the restore plan, and a unit that runs them.

The unit runs while the record is open and is wanted at boot. It is named after the token, so systemd has
never seen it and loads it with no daemon-reload. It has no default dependencies, so no target waits for it.

The restore unit is a small process and not a timer. So the claim can check that it runs before anything stops, it needs
nothing more from the disk, and one unit serves the deadline, the retries and the next boot.

It survives `systemctl isolate` and signals, and systemd restarts it if it is stuck for 30 seconds. This file speaks to
systemd itself, since the restore is a systemd unit whatever it restores.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from .._core.errors import ReadError, Refused, cause_of
from .._core.quantities import KIB
from .._os.machine import PRIVATE, PUBLIC, Machine
from .._state.state_file import FOLDER
from .._workloads.registry import Workloads
from .._workloads.runtime import ANSWER_TIME
from .._workloads.systemd.barrier import Barrier
from .._workloads.systemd.control import Control
from .._workloads.systemd.own_unit import OwnUnit, file_word
from .._workloads.systemd.systemctl import manager_of
from .._workloads.tools import Tools
from .._workloads.units import UnitName, restore_unit_name
from .fence.files import FenceFiles
from .plan_file import plan_path
from .store import SPARE

WATCHDOG = 30
_TO_CLEAR_AWAY = 5.0  # An engine that hangs must not hold up the end of a record.
_SPARE_SIZE = 256 * KIB
_UNIT_TEXT = """\
[Unit]
Description=Restore what gpufleet.admission stopped, at the deadline or at boot
DefaultDependencies=no
After=basic.target{managers}
RequiresMountsFor={folder}
Conflicts=shutdown.target
Before=shutdown.target
IgnoreOnIsolate=yes
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={python} -I {code} keep {token}
Restart=on-failure
RestartForceExitStatus=SIGTERM SIGINT SIGHUP SIGPIPE
RestartSec=2
WatchdogSec={watchdog}
WatchdogSignal=SIGKILL
OOMScoreAdjust=-1000
"""


class RestoreUnit:
    def __init__(self, machine: Machine, token: str) -> None:
        self._machine = machine
        self._token = token
        self.unit = UnitName(restore_unit_name(token))
        self.code = f"{FOLDER}/restore-{token}.pyz"
        self.saved_files = f"{FOLDER}/restore-{token}.files"
        self._output = f"{FOLDER}/restore-{token}.output"
        self._files = OwnUnit(self.unit.name)

    def arm(self, python: str, code: bytes, users: Iterable[str]) -> None:
        """Install and start the unit. It returns once the pinned code has reported in, and so is known to run."""
        accounts = filter(None, map(self._machine.account, users))
        text = _UNIT_TEXT.format(
            managers="".join(f" user@{account.uid}.service" for account in accounts),
            folder=FOLDER,
            python=file_word(python),
            code=self.code,
            token=self._token,
            watchdog=WATCHDOG,
        )
        try:
            self._sweep()
            self._machine.write(self.code, code, PUBLIC)  # A user's manager runs it too, for the fence.
            self._files.write(self._machine, text)
            self.start()
            self._files.enable(self._machine)
        except (OSError, ReadError) as error:
            self.disarm()
            raise Refused(
                f"The host's own restore could not be armed: {cause_of(error)}. Nothing was stopped."
            ) from None
        with contextlib.suppress(OSError):
            self._machine.write(SPARE, bytes(_SPARE_SIZE), PRIVATE)

    def start(self) -> None:
        Control(self._machine).start_and_wait(self.unit)

    def has_booted_since(self, uptime: float) -> bool:
        """Whether the early targets were reached again. A soft reboot keeps the boot id, the uptime and /run."""
        found = Control(self._machine).status([UnitName("sysinit.target")], strict=False)
        return any((status.active_since or 0) > uptime for status in found.values())

    def keep_output(self) -> None:
        """Leave what failed programs have printed where root alone can read it."""
        with contextlib.suppress(OSError):
            if self._machine.printed:
                self._machine.write(
                    self._output, "".join(f"{line}\n" for line in self._machine.printed).encode(), PRIVATE
                )
        self._machine.printed.clear()

    def disarm(self, stop: bool = True) -> list[str]:
        """Remove the unit, its files and the copies, and return warnings. The unit finishes an interrupted one."""
        warnings: list[str] = []
        with contextlib.suppress(OSError):
            # Without its code this unit's turn is over, and the spare and the copies are the next one's.
            spare = [SPARE] if self._machine.exists(self.code) else []
            if spare:
                Workloads(Tools(self._machine, _TO_CLEAR_AWAY, {}, warnings)).clear_away()
            Barrier(self._machine, self._token).remove()
            fence = FenceFiles(self._machine, self._token)
            self._files.remove(self._machine)
            own = (plan_path(self._token), self.saved_files, self._output, fence.hits, fence.heartbeat)
            for path in (*own, *spare, self.code):
                self._machine.remove(path)
        if stop:
            with contextlib.suppress(ReadError):
                manager_of(self._machine, None, ANSWER_TIME).run(["stop"], [self.unit.name])  # It may never have run.
        return warnings

    def _sweep(self) -> None:
        """Clear away what an interrupted claim left. The code is written first and removed last, so it marks that."""
        for name in self._machine.list_dir(FOLDER) if self._machine.exists(FOLDER) else ():
            match = re.fullmatch(r"restore-([\w-]+)\.pyz", name)
            if match:
                RestoreUnit(self._machine, match[1]).disarm()
