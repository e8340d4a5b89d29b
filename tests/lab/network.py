"""A network among lab hosts. Its switch is a bridge inside one of them, so this machine has no part in it."""

import contextlib
import subprocess
import threading


class Network:
    """The hosts are 192.0.2.1 and up, and the last has the switch. They need iproute2. A reboot keeps the address."""

    def __init__(self, hosts):
        *self._others, self._switch = hosts
        self._plugged, self._closing = {}, threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        address = f"192.0.2.{len(self._others) + 1}/24"
        self._switch.run(f"ip link add switch type bridge; ip address add {address} dev switch; ip link set switch up")
        self._plug_in()
        self._watcher.start()
        return self

    def __exit__(self, *_error):
        self._closing.set()
        self._watcher.join()

    def _watch(self):
        while not self._closing.wait(0.1):
            with contextlib.suppress(FileNotFoundError):  # One is rebooting.
                self._plug_in()

    def _plug_in(self):
        for number, host in enumerate(self._others, 1):
            if (pid := host.pid) != self._plugged.get(number):
                cable = (
                    f"ip link add port{pid} up master switch type veth peer eth0 address 2:0:0:0:0:{number} netns {pid}"
                )
                # Outside the switch's PID namespace, where the other host's PID means something.
                subprocess.run(["nsenter", "-t", self._switch.pid, "--mount", "--net", *cable.split()], check=True)
                host.run(f"ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up")
                self._plugged[number] = pid
