"""What the jobs that wait cost a host: 400 beside 4."""

import time

from lab.host import rack, renew
from support.direct import Direct
from support.serving import serve
from support.shell import Shell

FEW, MANY, AT_REST = 4, 400, 60
CGROUP = "/sys/fs/cgroup/system.slice/gpufleet-queue.service"
# The installed command, in forks of one Python, which spares each of them its start. Each of ten needs comes in turn.
QUEUE = """
import os, sys
sys.path.insert(0, "/usr/local/bin/gpufleet")
from gpufleet._cli.main import main
for number in range(int(sys.argv[1])):
    if os.fork() == 0:
        os._exit(main(["run", "--detach", f"--need-memory={20 + number % 10}GiB", "--", "true"]))
    assert os.wait()[1] == 0
"""


def measure(folder):
    hosts, direct = rack(0)[:2], Direct()
    renew(hosts)
    for host, count in zip(hosts, (FEW, MANY)):
        direct.hosts = {}
        direct.add(host.name, host)
        serve(host, "vllm")
        shell = Shell(direct, host)
        shell.install(units="vllm")
        host.run(f"python3 - {count} >/dev/null 2>&1", QUEUE)
        assert len(shell.json("status")["waiters"]) == count
    direct.close()
    time.sleep(5)
    before = list(map(processor_time, hosts))
    time.sleep(AT_REST)
    shares = [100 * (processor_time(host) - used) / AT_REST for host, used in zip(hosts, before)]
    few, many = map(resident_mib, hosts)
    yield f"the queue of {FEW} jobs, in MiB", few, None
    yield f"the queue of {MANY} jobs, in MiB", many, None
    yield f"the memory of {MANY} waiting jobs / that of {FEW}", many / few, 2
    for count, share in zip((FEW, MANY), shares):
        yield f"the queue of {count} jobs, in percent of a core", share, 1


def processor_time(host):
    return int(host.run(f"cat {CGROUP}/cpu.stat").split()[1]) / 1e6


def resident_mib(host):
    """That of all of the collection's processes. At its peak, so that a round counts too."""
    sizes = host.run("for pid in $(pgrep -f '[/]gpufleet'); do grep VmHWM /proc/$pid/status || true; done").split()
    return sum(map(int, sizes[1::3])) / 1024
