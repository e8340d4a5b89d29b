"""Debian's earlyoom on a lab host or the guest, as the watcher's peer."""

import re

from lab.host import wait_for


def start_earlyoom(host, level_mib, runaway_is_anonymous=False):
    """Have it send SIGKILL at this level, however much swap is free.

    It works in percent, even with -M. From 1.8 on that is of MemAvailable plus AnonPages, as they are at the time.
    """
    mib = {name: int(kib) / 1024 for name, kib in re.findall(r"(\w+): +(\d+) kB", host.run("cat /proc/meminfo"))}
    release = tuple(map(int, re.search(r"(\d+)\.(\d+)", host.run("earlyoom -v 2>&1")).groups()))
    at_the_level = mib["AnonPages"] + (mib["MemAvailable"] if runaway_is_anonymous else level_mib)
    percent = 100 * level_mib / (at_the_level if release >= (1, 8) else mib["MemTotal"])
    host.write("/etc/default/earlyoom", f'EARLYOOM_ARGS="-r 3600 -m {percent:.3f},{percent:.3f} -s 100,100"\n')
    run = host.run("systemctl restart earlyoom; systemctl show --value -p InvocationID earlyoom")
    wait_for(lambda: "mem avail:" in host.run(f"journalctl --quiet _SYSTEMD_INVOCATION_ID={run}"), "its first report")
