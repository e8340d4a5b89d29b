"""A network among lab hosts. Its switch is a bridge inside one of them, so this machine has no part in it."""

import contextlib
import subprocess
import threading


def _ip(pid, *commands):
    """This machine's `ip`, in the network of that process."""
    subprocess.run(
        ["nsenter", "-t", pid, "--net", "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
    )


class Network:
    """The hosts are 192.0.2.1 and up, and the last has the switch. The others get their addresses back at a reboot."""

    def __init__(self, hosts):
        *self._others, self._switch = hosts
        self._plugged, self._closing = {}, threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        address = f"192.0.2.{len(self._others) + 1}/24"
        _ip(self._switch.pid, "link add switch up address 2:0:0:0:1:0 type bridge", f"address add {address} dev switch")
        self._plug_in()
        self._watcher.start()
        return self

    def __exit__(self, *_error):
        self._closing.set()
        self._watcher.join()

    def _watch(self):
        while not self._closing.wait(0.1):
            self._plug_in()

    def _plug_in(self):
        for number, host in enumerate(self._others, 1):
            with contextlib.suppress(FileNotFoundError):  # It is rebooting.
                if (pid := host.pid) != self._plugged.get(number):
                    peer = f"eth0 address 2:0:0:0:0:{number} netns {pid}"
                    _ip(self._switch.pid, f"link add port{pid} up master switch type veth peer {peer}")
                    _ip(pid, f"address add 192.0.2.{number}/24 dev eth0", "link set eth0 up")
                    self._plugged[number] = pid
