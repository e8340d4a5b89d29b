"""The ledger over its lifetime, the command's start-up, and the share of a core that a job's supervisor takes."""

from lab.host import rack, renew
from support.direct import Direct
from support.shell import Shell

# On the host, with the installed command's own code.
LIFETIME = """
import sys, time, json, statistics
sys.path.insert(0, "/usr/local/bin/gpufleet")
from gpufleet._leases.leasing import Leasing
from gpufleet._os.machine import Machine
from gpufleet._leases.options import parse_booking
from gpufleet._options.settings import parse_settings

def grant_and_release(number):
    start = time.perf_counter()
    request = parse_booking({"name": str(number), "holder": "bench"})
    leasing = Leasing(Machine(), parse_settings({"gpu_check": "none"}), request)
    assert leasing.acquire(0).lease and leasing.give_back(False)[0]
    return time.perf_counter() - start

times = [grant_and_release(number) for number in range(10000)]
print(statistics.median(times[-200:]) / statistics.median(times[:200]))
"""

START_UP = """
import subprocess, time, statistics

def seconds(*argv):
    start = time.perf_counter()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start

print(statistics.median(
    seconds("gpufleet", "admit", "--gpu-check=none", "--optional-units=vllm") / seconds("python3", "-c", "pass")
    for _round in range(100)
))
"""

# The unit's CPU time less the job's: its supervisor, with that one's forks.
SUPERVISING = """
cd /sys/fs/cgroup/system.slice/gpufleet-job-*
used() { echo $(( $(sed -n 's/^usage_usec //p' cpu.stat) - $(sed -n 's/^usage_usec //p' job/cpu.stat) )); }
before=$(used); sleep 30; echo $(( $(used) - before ))
"""


# From the release of a lease until the last of so many waiters, which all fit at once, has been granted its own.
QUEUE = """
gpufleet run --name whole -- sh -c 'until [ -e /open ]; do sleep 0.05; done' &
until grep -qs whole /run/gpufleet/leases.json; do sleep 0.05; done
for n in $(seq {count}); do gpufleet run --wait 10m --no-exclusive --need-memory 1G -- true 2>/dev/null & done
until [ "$(grep -c first_until /run/gpufleet/leases.json)" = {count} ]; do sleep 0.2; done
start=$(date +%s%N); touch /open; wait; echo $(( $(date +%s%N) - start )); rm /open
"""


def measure(_folder):
    host = rack(0)[0]
    renew([host])
    direct = Direct()
    direct.add("spark", host)
    shell = Shell(direct, host)
    shell.install(max_concurrent=0)
    direct.close()
    ten, forty = (int(host.run(QUEUE.format(count=count))) / count for count in (10, 40))
    yield "time per waiter in a queue of 40 / in one of 10", forty / ten, 1.3
    yield "the 10,000th grant and release / the first", float(host.run("python3 -", LIFETIME)), 1.2
    yield "gpufleet admit without the GPU tool / a bare Python start", float(host.run("python3 -", START_UP)), 14
    shell.job("")
    yield "a job's supervisor over its first 30 s, in percent of a core", int(host.run(SUPERVISING)) / 30e4, 2
    shell.close()
