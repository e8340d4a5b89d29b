"""Who is at the other end of a local socket, as the kernel says."""

from __future__ import annotations

import socket
import struct

_CREDENTIALS = struct.Struct("iII")  # The pid, the uid and the gid.


def peer_of(channel: socket.socket) -> int:
    """Give the uid of the process that has made the other end."""
    return int(_CREDENTIALS.unpack(channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[1])
