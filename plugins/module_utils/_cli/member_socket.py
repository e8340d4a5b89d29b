"""The socket on which the members of `cli_group` ask. No process runs until one does, and systemd needs no reload."""

from __future__ import annotations

from .._os.machine import Machine
from .._workloads.systemd.systemctl import manager_of
from .members import SOCKET

PROGRAM = "/usr/local/bin/gpufleet"
_UNITS, _UNIT, _TO_ANSWER = "/etc/systemd/system", "gpufleet-cli.socket", 60.0
_BOOT_LINK = f"{_UNITS}/sockets.target.wants/{_UNIT}"
# The text names no group, so it never changes. Whoever is no member is turned away before anything is read.
UNIT_FILES = {
    f"{_UNITS}/{_UNIT}": f"""\
[Unit]
Description=The gpufleet command without sudo, for the members of cli_group

[Socket]
ListenStream={SOCKET}
SocketMode=0666
RemoveOnStop=yes
Accept=yes
MaxConnections=256
MaxConnectionsPerSource=64
TriggerLimitIntervalSec=0
""".encode(),
    f"{_UNITS}/gpufleet-cli@.service": f"""\
[Unit]
Description=One gpufleet command of a member of cli_group
CollectMode=inactive-or-failed

[Service]
ExecStart={PROGRAM} answer
StandardInput=socket
StandardOutput=journal
Slice=system.slice
""".encode(),
}


def is_listening(machine: Machine) -> bool:
    return machine.exists(SOCKET) and machine.exists(_BOOT_LINK)


def listen(machine: Machine) -> None:
    manager_of(machine, None, _TO_ANSWER).call(["restart"], [_UNIT])
    if not machine.exists(_BOOT_LINK):
        machine.link(f"{_UNITS}/{_UNIT}", _BOOT_LINK)


def stop_listening(machine: Machine) -> None:
    if machine.exists(f"{_UNITS}/{_UNIT}"):
        machine.remove(_BOOT_LINK)
        manager_of(machine, None, _TO_ANSWER).call(["stop"], [_UNIT])
