"""The TCP sockets of processes, from /proc."""

from __future__ import annotations

import contextlib
import ipaddress
import struct
from collections.abc import Iterable
from typing import NamedTuple

from .system import System

_ESTABLISHED, _LISTENING = "01", "0A"
End = tuple[str, int]  # An address and a port.


class Sockets(NamedTuple):
    listening: set[int]
    connections: set[tuple[End, End]]  # The own end, and the other.


def read_sockets(system: System, pids: Iterable[int]) -> Sockets:
    found = Sockets(set(), set())
    for pid in pids:
        inodes = _open_files(system, pid)
        tables = (system.read_optional(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6") if inodes)
        for row in (line.split() for table in tables for line in table.splitlines()[1:]):
            if f"socket:[{row[9]}]" in inodes and row[3] == _LISTENING:
                found.listening.add(_end(row[1])[1])
            elif f"socket:[{row[9]}]" in inodes and row[3] == _ESTABLISHED:
                found.connections.add((_end(row[1]), _end(row[2])))
    return found


def _open_files(system: System, pid: int) -> set[str]:
    targets = set()
    with contextlib.suppress(OSError):
        for number in system.list_dir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                targets.add(system.read_link(f"/proc/{pid}/fd/{number}"))
    return {each for each in targets if each.startswith("socket:")}


def _end(text: str) -> End:
    """Parse an address and a port. The kernel prints the address as words of 32 bits, in the processor's order."""
    words, _colon, port = text.partition(":")
    packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
    address = ipaddress.ip_address(packed)
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)
