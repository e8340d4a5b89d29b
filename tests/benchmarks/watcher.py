"""The host's watcher: its overshoot beside earlyoom's, its cost at rest, and how long it freezes an innocent."""

import contextlib
import time
from statistics import mean

from lab.host import rack, renew, wait_for
from support.direct import Direct
from support.earlyoom import start_earlyoom
from support.serving import lowest_available
from support.watching import FAST, UNIT, Watched, leaving

LEVEL_MIB, FALLS, FREEZES, AT_REST = 6144, 8, 3, 30
FAST_RUNAWAY, MANAGED_RUNAWAY = f"gpu-hold -g {FAST} 1", f"gpu-hold -u 1 -g {FAST} 1"

# Starts a runaway, and prints the MiB a second at which memory fell on its way to the level. It ends with the runaway.
FALL = """
import re, subprocess, sys, time

level, command, marks = int(sys.argv[1]), sys.argv[2:], []
runaway = subprocess.Popen(["systemd-run", "--quiet", "--wait", "--unit=runaway", "-pOOMScoreAdjust=1000", *command])
end = time.monotonic() + 20
while runaway.poll() is None:
    assert time.monotonic() < end, "nobody has ended the runaway"
    marks.append((time.monotonic(), int(re.search(r"MemAvailable: +(\\d+)", open("/proc/meminfo").read())[1]) >> 10))
    time.sleep(0.05)
lowest = marks.index(min(marks, key=lambda mark: mark[1]))
falling = [(at, left) for at, left in marks[:lowest] if level < left < marks[0][1] - int(command[-1])]
print((falling[0][1] - falling[-1][1]) / (falling[-1][0] - falling[0][0]))
"""

# It wants the processor every millisecond, and keeps the longest time for which it did not get it.
INNOCENT = """
import signal, time

signal.signal(signal.SIGTERM, lambda *_: goes_on.clear())
goes_on, longest, last = [True], 0, time.monotonic()
open("/run/gap", "w").close()
while goes_on:
    time.sleep(0.001)
    now = time.monotonic()
    longest, last = max(longest, now - last), now
open("/run/gap", "w").write(str(longest))
"""


@contextlib.contextmanager
def clean(host):
    renew([host])
    direct = Direct()
    direct.add("spark", host)
    watched = Watched(direct, host)
    host.run("rm /var/lib/gpulab/real")  # Or the stand-in would read every process, 50 times a second.
    try:
        yield watched
    finally:
        direct.close()
        host.cut_power()


def under_the_watcher(watched):
    watched.watch(abort_below=f"{LEVEL_MIB}MiB")


def under_earlyoom(watched):
    start_earlyoom(watched.host, LEVEL_MIB)


def fall(host, guard, seconds):
    """Of a runaway that starts so long above the level: by how many MiB it passes that, and at what rate it grew."""
    with clean(host) as watched:
        guard(watched)
        start = leaving((LEVEL_MIB + seconds * FAST) / 1024)
        rate = float(host.run(f"python3 - {LEVEL_MIB} gpu-hold -g {FAST} {start}", FALL))
        assert host.run("systemctl show --value -p ExecMainStatus runaway") == "9"
        return max(0, LEVEL_MIB - 1024 * lowest_available(host)), rate


def overshoots(host):
    """earlyoom sleeps for up to a second, so the starts are spread evenly over one."""
    guards, means = {"the watcher": under_the_watcher, "earlyoom": under_earlyoom}, {}
    rounds = [{name: fall(host, guard, 1 + n / FALLS) for name, guard in guards.items()} for n in range(FALLS)]
    for name in guards:
        means[name], rate = map(mean, zip(*(each[name] for each in rounds)))
        yield f"the fall under {name}, in GB/s", rate * 2**20 / 1e9, None
        yield f"mean overshoot of {name}, in MiB", means[name], None
    yield "the watcher's overshoot / earlyoom's", means["the watcher"] / means["earlyoom"], 0.1


def far_from_its_level(watched):
    watched.watch()
    return 50000


def beside_a_model(watched):
    watched.beside_a_model(2.4)
    return 600


def among_2000_processes(watched):
    sleepers = "sh -c 'for n in $(seq 100); do sleep infinity & done; wait'"
    for number in range(20):
        watched.service(f"sleepers-{number}", sleepers)
    wait_for(lambda: len(watched.pids("sleep")) >= 2000, "the processes")
    return beside_a_model(watched)


def at_rest(hosts):
    """Each case has a host. Its function gives the MiB of a task that makes the watcher look, and ends nothing."""
    cases = {
        "far from its level": far_from_its_level,
        "beside a model": beside_a_model,
        "beside a model and 2,000 processes": among_2000_processes,
    }
    with contextlib.ExitStack() as stack:
        ready = {name: stack.enter_context(clean(host)) for name, host in zip(cases, hosts)}
        for name, watched in ready.items():
            mib = cases[name](watched)
            watched.host.run(f"for n in 1 2 3; do timeout 0.8 gpu-hold {mib} || sleep 0.8; done")
            watched.assert_nothing_ended()
        before = {name: processor_time(watched.host) for name, watched in ready.items()}
        time.sleep(AT_REST)
        after = {name: processor_time(watched.host) for name, watched in ready.items()}
        for name, watched in ready.items():
            used, passed = (new - old for old, new in zip(before[name], after[name]))
            status = watched.host.run(f"grep VmRSS /proc/{watched.beat()['pid']}/status")
            yield f"the watcher {name}, in percent of a core", 100 * used / passed, 0.5
            yield f"the watcher {name}, in MiB", int(status.split()[1]) / 1024, 40


def processor_time(host):
    """That of the watcher's whole unit, and the time now."""
    return int(host.run(f"cat /sys/fs/cgroup/system.slice/{UNIT}/cpu.stat").split()[1]) / 1e6, time.monotonic()


def longest_freeze(host, runaway, fault=""):
    with clean(host) as watched:
        watched.beside_a_model(12)
        host.write("/opt/innocent.py", INNOCENT)
        watched.service("innocent", "python3 /opt/innocent.py")
        wait_for(lambda: host.run("ls /run/gap", check=False), "the innocent")
        host.write("/var/lib/gpulab/fault", fault)
        watched.service("runaway", runaway)
        assert watched.ended()["victim"] == "unit runaway.service"
        return float(host.run("systemctl stop innocent; cat /run/gap"))


def freezes(host):
    cases = {
        "by a fast runaway": [FAST_RUNAWAY],
        "by a runaway in managed memory": [MANAGED_RUNAWAY],
        "with a hung driver": [FAST_RUNAWAY, "hang"],
    }
    for name, case in cases.items():
        longest = max(longest_freeze(host, *case) for _round in range(FREEZES))
        yield f"longest freeze of an innocent {name}, in seconds", longest, 2


def measure(_folder):
    hosts = rack(0)
    for host in hosts:
        host.cut_power()
    yield from overshoots(hosts[0])
    yield from at_rest(hosts)
    yield from freezes(hosts[0])
