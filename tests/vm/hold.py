"""hold.py SECONDS KIND:MIB...: take real memory, say so, and keep it for that long. Runs on the guest.

The kinds are `anon`, `shared`, and `growing`, which takes that much more every second for ever.
"""

import mmap
import os
import socket
import sys
import time


def take(kind, size):
    flags = mmap.MAP_SHARED if kind == "shared" else mmap.MAP_PRIVATE
    memory = mmap.mmap(-1, size, flags | mmap.MAP_ANONYMOUS)
    for offset in range(0, size, mmap.PAGESIZE):
        memory[offset] = 1
    return memory


held = []
for kind, mib in (word.split(":") for word in sys.argv[2:]):
    while kind == "growing":
        held.append(take(kind, (int(mib) << 20) // 20))
        time.sleep(0.05)
    held.append(take(kind, int(mib) << 20))
if address := os.environ.get("NOTIFY_SOCKET"):
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", address)
print("holding", flush=True)
time.sleep(float(sys.argv[1]))
