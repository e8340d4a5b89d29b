"""The watcher's unit: setting it up for as long as there is work, or for good, and taking it away.

The unit's text never changes, so systemd needs no reload. It is wanted at boot either way, since a record can outlast
one. A watcher that finds no work removes itself.

The unit asks for no cgroup controller, since systemd would then renew the device filters of its neighbours, which can
take the GPU from a container.

A newer release replaces a running watcher, and an older one does not. Its files, with their modes:

- `/var/lib/gpufleet/watcher.json` (0644): `version` (1), the options, the names of the workloads, and whether the role
  has installed it.
- `/var/lib/gpufleet/watcher.pyz` (0644): its code.
- `/etc/systemd/system/gpufleet-watcher.service` (0644): runs that code; linked from `basic.target.wants`.
- `/var/lib/gpufleet/watcher.last` (0644): `version` (1) and what it last saw. It goes when the watcher stops, so one
  that a boot finds was left by a crash.
- `/run/gpufleet/watcher.alive` (0644): its heartbeat, release and mode.
- `/run/gpufleet/watcher.frozen` (0644): the cgroups that it has frozen, noted before it does so.
- `/run/gpufleet/watcher.owed` (0644): until when a model may wait for memory that is late, and for how much.
- `/run/gpufleet/watcher.endings` (0644): its last ten endings, for a job's supervisor, the play and `status`.

Those under `/run` have a fixed size and are written in place, so they need no free space.
"""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from .._core.coerce import as_list
from .._core.errors import ReadError, Refused, cause_of
from .._core.version import VERSION
from .._gpu.gpus import read_gpus
from .._options.settings import parse_settings
from .._os.interpreter import trusted_python
from .._os.lineage import start_time
from .._os.machine import PUBLIC, Machine
from .._os.proc import read_memory
from .._state.state_file import FOLDER, RUN_FOLDER
from .._state.watcher_files import HEARTBEAT_FILE, WATCHER_UNIT, Heartbeat, read_heartbeat
from .._workloads.systemd.own_unit import OwnUnit, file_word
from .._workloads.systemd.systemctl import manager_of
from .freezer import PATIENT_WATCHDOG
from .notes import FROZEN_FILE, OWED_FILE, reserve_notes
from .options import OFF, parse_watch_options
from .settings_file import SETTINGS_FILE, WatcherSettings, encode_settings, own_options, read_settings

CODE_FILE = f"{FOLDER}/watcher.pyz"
NO_MORE_WORK = 3  # The watcher's exit code, after which it is not restarted.
_LOCK = f"{RUN_FOLDER}/watcher.lock"
_UNIT = OwnUnit(WATCHER_UNIT, wanted_by="basic.target")
_TO_START, _LARGEST_CODE = 90.0, 1 << 24
_UNIT_TEXT = f"""\
[Unit]
Description=End whatever would run this host out of memory (gpufleet.admission)
DefaultDependencies=no
After=sysinit.target
RequiresMountsFor={FOLDER}
Conflicts=shutdown.target
Before=basic.target shutdown.target
IgnoreOnIsolate=yes
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={{python}} -I {CODE_FILE} watch
ExecStopPost=-{{python}} -I {CODE_FILE} thaw
Restart=always
RestartSec=20ms
RestartPreventExitStatus={NO_MORE_WORK}
SuccessExitStatus={NO_MORE_WORK}
TimeoutStartSec=60
TimeoutStopSec=10
WatchdogSec={PATIENT_WATCHDOG}
WatchdogSignal=SIGKILL
OOMScoreAdjust=-1000
Nice=-15
LimitMEMLOCK=infinity
"""


class WatcherService:
    """Making one checks the options, and changes nothing. `code` gives the watcher as a zipapp."""

    def __init__(self, machine: Machine, options: Mapping[str, Any], code: Callable[[], bytes]) -> None:
        self._machine, self._code = machine, code
        self._watch, self._host = parse_watch_options(options), parse_settings(options)
        if self._watch.last_resort:
            self._watch.check_against(self._host.headroom_of(read_memory(machine).total))
        listed, in_pair = tuple(entry.unit for entry in self._host.units), len(as_list("pair", options.get("pair"))) > 1
        self._asked = WatcherSettings(own_options(options), listed, in_pair)
        self.warnings: list[str] = []

    def watch_over_work(self, is_unified: bool | None = None) -> list[str]:
        """Have a record or a lease watched, and return the warnings. A failure is one, since the work is admitted."""
        try:
            if not read_heartbeat(self._machine) and self._watch.mode == OFF:
                return []
            stored = read_settings(self._machine)
            is_unified = self._is_unified(stored) if is_unified is None else is_unified
            if is_unified or stored:
                self._join(self._asked._replace(unified=is_unified))
        except (OSError, ReadError) as error:
            self.warnings.append(f"The host is not watched, since its watcher did not start: {cause_of(error)}.")
        return self.warnings

    def watch_over_job(self, is_unified: bool) -> None:
        """Have a job watched, or raise. Its own `abort_below` is in the ledger, and ends with it."""
        options, stored = dict(self._asked.options), read_settings(self._machine)
        options.pop("abort_below", None)
        headroom = self._host.headroom_of(read_memory(self._machine).total)
        if stored and stored.watch.abort_below is not None:
            options["abort_below"] = stored.options["abort_below"]
        elif not stored and self._watch.abort_below is not None and self._watch.abort_below < headroom:
            options["abort_below"] = self._watch.abort_below
        self._join(self._asked._replace(options=options, unified=is_unified))

    def install(self, is_same: Callable[[bytes, bytes], bool], check_mode: bool) -> bool:
        """Keep it on for good, with just these settings. Tells whether that changes anything."""
        machine, code, stored = self._machine, self._code(), read_settings(self._machine)
        found = machine.read_file(CODE_FILE, _LARGEST_CODE)
        is_current = bool(found and is_same(found.data, code) and _running(machine) and _UNIT.is_enabled(machine))
        wanted = self._asked._replace(unified=self._is_unified(stored), always=True)
        changes = not is_current or stored != wanted
        if changes and not check_mode:
            self._set(wanted, None if is_current else lambda: code, "installed")
        return changes

    def uninstall(self, check_mode: bool) -> bool:
        """Let it go once the collection has no work here. Tells whether that changes anything."""
        stored = read_settings(self._machine)
        if stored and stored.always and not check_mode:
            self._set(stored._replace(always=False), None if _running(self._machine) else self._code, "removed")
        return bool(stored and stored.always)

    def _set(self, settings: WatcherSettings, code: Callable[[], bytes] | None, done: str) -> None:
        self._machine.check_root()
        try:
            with self._machine.lock(_LOCK, tuple):
                self._apply(settings, code)
        except (OSError, ReadError) as error:
            raise Refused(f"The watcher could not be {done}: {cause_of(error)}.") from None

    def _is_unified(self, stored: WatcherSettings | None) -> bool:
        """Ask the driver, unless that is known. One that does not answer may well be a Spark's."""
        if (stored and stored.unified) or self._host.gpu_check == "none":
            return bool(stored and stored.unified)
        ask = partial(read_gpus, self._machine, self._host)
        answer = self._machine.side_by_side({"the GPUs": ask}, self._host.read_timeout)["the GPUs"]
        return isinstance(answer, ReadError) or any(gpu.unified for gpu in answer.gpus)

    def _join(self, asked: WatcherSettings) -> None:
        """Add to what the watcher knows. A caller that lacks the inventory must not make it forget a workload.

        What the role has set stays, so that no one-off flag changes it for good.
        """
        with self._machine.lock(_LOCK, tuple):
            if stored := read_settings(self._machine):
                protect = list(dict.fromkeys((*stored.watch.protect, *asked.watch.protect)))
                asked = WatcherSettings(
                    options=own_options({**(stored if stored.always else asked).options, "protect": protect}),
                    listed=tuple(dict.fromkeys((*stored.listed, *asked.listed))),
                    in_pair=stored.in_pair or asked.in_pair,
                    unified=stored.unified or asked.unified,
                    always=stored.always,
                )
            beat = _running(self._machine) if self._machine.exists(CODE_FILE) else None  # Or it could not restart.
            self._apply(asked, None if beat and _release(beat.release) >= _release(VERSION) else self._code)

    def _apply(self, settings: WatcherSettings, code: Callable[[], bytes] | None) -> None:
        """Store the settings. Then start this code, or without any have the watcher read them."""
        if self._machine.read_optional(SETTINGS_FILE).encode() != (data := encode_settings(settings)):
            self._machine.write(SETTINGS_FILE, data, PUBLIC)
        if code:
            self._start(code())
        elif beat := _running(self._machine):
            self._machine.send_signal([beat.pid], signal.SIGHUP)

    def _start(self, code: bytes) -> None:
        machine = self._machine
        python = file_word(trusted_python(machine, self.warnings))
        reserve_notes(machine)
        machine.write(CODE_FILE, code, PUBLIC)
        _UNIT.write(machine, _UNIT_TEXT.format(python=python))
        manager_of(machine, None, _TO_START).call(["restart"], [WATCHER_UNIT])
        _UNIT.enable(machine)


@contextlib.contextmanager
def nobody_sets_it_up(machine: Machine) -> Iterator[None]:
    """Keep callers out, or raise Refused. One that has the lock may be waiting for this watcher to stop."""

    def give_up() -> None:
        raise Refused("Somebody is setting the watcher up.")

    with machine.lock(_LOCK, give_up):
        yield


def remove_watcher(machine: Machine) -> None:
    """Remove all but its code, which the unit runs once more as it stops."""
    for path in (HEARTBEAT_FILE, _UNIT.boot_link, _UNIT.file, SETTINGS_FILE, FROZEN_FILE, OWED_FILE):
        with contextlib.suppress(OSError):
            machine.remove(path)


def remove_unused_code(machine: Machine) -> None:
    with contextlib.suppress(OSError, Refused), nobody_sets_it_up(machine):
        if not machine.exists(_UNIT.file):
            machine.remove(CODE_FILE)


def _running(machine: Machine) -> Heartbeat | None:
    beat = read_heartbeat(machine)
    is_there = (
        beat and start_time(machine, beat.pid) and WATCHER_UNIT in machine.read_optional(f"/proc/{beat.pid}/cgroup")
    )
    return beat if is_there else None


def _release(version: str) -> list[int]:
    return [int(part) for part in version.partition("-")[0].split(".")]
