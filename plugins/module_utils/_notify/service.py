"""The units that start the sender. No process runs while there is nothing to send, and systemd needs no reload.

Whoever logs an entry as root also leaves it in `/run/gpufleet-outbox`, if that folder is there. `gpufleet-notify.path`
then starts the sender, which ends once it has nothing left to send or to fold.

- `/var/lib/gpufleet/notify.json` (0600): `version` (1), the `release`, and the receivers as `notify`.
- `/var/lib/gpufleet/notify.unsent` (0600): `version` (1) and, by a digest of each receiver, the messages that are
  `unsent`.
- `/var/lib/gpufleet/notify.pyz` (0644): the sender's code.

Nothing waits for a receiver, and no receiver waits for another.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from .._core.errors import ReadError
from .._os.interpreter import trusted_python
from .._os.machine import OUTBOX, PRIVATE, PUBLIC, Machine
from .._state.state_file import FOLDER
from .._state.watcher_files import WATCHER_UNIT
from .._workloads.systemd.control import Control
from .._workloads.systemd.own_unit import OwnUnit, file_word
from .._workloads.units import UnitName
from .options import parse_notify
from .settings_file import SETTINGS_FILE, UNSENT_FILE, encode_receivers

_SERVICE, _PATH = OwnUnit("gpufleet-notify.service"), OwnUnit("gpufleet-notify.path", wanted_by="basic.target")
_CODE_FILE = f"{FOLDER}/notify.pyz"
_PATH_TEXT = f"""\
[Unit]
Description=Watch for events to notify of (gpufleet.admission)
DefaultDependencies=no
After=sysinit.target
Before={WATCHER_UNIT} basic.target
IgnoreOnIsolate=yes

[Path]
DirectoryNotEmpty={OUTBOX}
MakeDirectory=yes
DirectoryMode=0700
"""
_SERVICE_TEXT = f"""\
[Unit]
Description=Send the notifications of gpufleet.admission
ConditionPathExists=|{UNSENT_FILE}
ConditionDirectoryNotEmpty=|{OUTBOX}
StartLimitIntervalSec=0

[Service]
User=root
ExecStart={{python}} -I {_CODE_FILE}
Restart=on-failure
RestartSec=5
"""


class Notifier:
    """Making one checks the option, and changes nothing. `code` gives the sender as a zipapp."""

    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Callable[[], bytes]) -> None:
        self._machine, self._code, self._notify = machine, code, options.get("notify")
        self._receivers = parse_notify(self._notify)
        programs = (each.call.argv[0] for each in self._receivers if each.call.argv and machine.uid() == 0)
        self.warnings = [
            f"The command {program} of notify is no program on this host, so nothing reaches it."
            for program in programs
            if not machine.can_run(program)
        ]

    def set_up(self, check_mode: bool) -> bool:
        """Have the host tell just these receivers, and tell whether that changes anything. A failure is a warning."""
        if self._machine.uid() != 0 or self._is_in_place():
            return False
        try:
            if not check_mode:
                with self._machine.lock("/run/gpufleet/notify.lock", tuple):
                    (self._install if self._receivers else self._remove)()
        except (OSError, ReadError) as error:
            self.warnings.append(f"The host's notifications could not be set up: {str(error).rstrip('.')}.")
        return True

    def _is_in_place(self) -> bool:
        if not self._receivers:
            return not self._machine.exists(_CODE_FILE)
        is_current = self._machine.read_optional(SETTINGS_FILE).encode() == encode_receivers(self._notify)
        return is_current and all(map(self._machine.exists, (OUTBOX, _CODE_FILE, _PATH.boot_link, _SERVICE.boot_link)))

    def _install(self) -> None:
        machine = self._machine
        python = file_word(trusted_python(machine, self.warnings))
        machine.write(_CODE_FILE, self._code(), PUBLIC)
        machine.write(SETTINGS_FILE, encode_receivers(self._notify), PRIVATE)
        _SERVICE.write(machine, _SERVICE_TEXT.format(python=python))
        _PATH.write(machine, _PATH_TEXT)
        Control(machine).start_and_wait(UnitName(_PATH.name))
        _PATH.enable(machine)
        _SERVICE.enable(machine)

    def _remove(self) -> None:
        with contextlib.suppress(ReadError):
            Control(self._machine).stop([UnitName(_PATH.name), UnitName(_SERVICE.name)])
        self._machine.remove_folder(OUTBOX)
        _PATH.remove(self._machine)
        _SERVICE.remove(self._machine)
        for path in (SETTINGS_FILE, UNSENT_FILE, _CODE_FILE):
            self._machine.remove(path)
