"""hold.py SECONDS KIND:MIB...: take real memory, say so, and keep it for that long. Runs on the guest.

With `http` for the seconds, it keeps it for ever and answers on port 8000. The kinds are `anon`, `shared`, `growing`,
which takes that much more every second for ever, and `file`, which maps that much of /weights and reads it.
"""

import mmap
import os
import socket
import sys
import time


def take(kind, size):
    if kind == "file":
        memory = mmap.mmap(os.open("/weights", os.O_RDONLY), size, prot=mmap.PROT_READ)
        sum(memory[:: mmap.PAGESIZE])
        return memory
    flags = mmap.MAP_SHARED if kind == "shared" else mmap.MAP_PRIVATE
    memory = mmap.mmap(-1, size, flags | mmap.MAP_ANONYMOUS)
    for offset in range(0, size, mmap.PAGESIZE):
        memory[offset] = 1
    return memory


def answer(connection):
    """With a byte of every 16 MiB that it holds."""
    with connection, connection.makefile("rb") as request:
        while request.readline().strip():
            pass
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(memory[:: 16 << 20] for memory in held))


held = []
for kind, mib in (word.split(":") for word in sys.argv[2:]):
    while kind == "growing":
        held.append(take(kind, (int(mib) << 20) // 20))
        time.sleep(0.05)
    held.append(take(kind, int(mib) << 20))
server = socket.create_server(("", 8000)) if sys.argv[1] == "http" else None
if address := os.environ.get("NOTIFY_SOCKET"):
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", address)
print("holding", flush=True)
while server:
    answer(server.accept()[0])
time.sleep(float(sys.argv[1]))
