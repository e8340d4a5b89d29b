"""The socket on which the members of `cli_group` ask. No process runs until one does, and systemd needs no reload."""

from __future__ import annotations

from .._os.machine import Machine
from .._workloads.systemd.own_unit import OwnUnit
from .._workloads.systemd.systemctl import manager_of
from .members import SOCKET

PROGRAM = "/usr/local/bin/gpufleet"
_UNIT, _TO_ANSWER = OwnUnit("gpufleet-cli.socket", wanted_by="sockets.target"), 60.0
# The text names no group, so it never changes. Whoever is no member is turned away before anything is read.
UNIT_FILES = {
    _UNIT.file: f"""\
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
    OwnUnit("gpufleet-cli@.service").file: f"""\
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
    return machine.exists(SOCKET) and _UNIT.is_enabled(machine)


def listen(machine: Machine) -> None:
    manager_of(machine, None, _TO_ANSWER).call(["restart"], [_UNIT.name])
    _UNIT.enable(machine)


def stop_listening(machine: Machine) -> None:
    if machine.exists(_UNIT.file):
        machine.remove(_UNIT.boot_link)
        manager_of(machine, None, _TO_ANSWER).call(["stop"], [_UNIT.name])
