"""The lab's hosts, for tests/host and tests/integration."""

import contextlib
import os

import pytest

from lab import gpu
from lab.host import ENGINES, IMAGE, rack, renew
from lab.image import DOCKER_28, LAB
from lab.network import Network
from support.direct import Direct
from support.shell import Shell
from support.slurm import Cluster
from support.watching import Watched


@pytest.fixture
def direct():
    direct = Direct()
    yield direct
    direct.close()


@pytest.fixture
def boot(direct, request):
    """Boots a clean lab host for each name. A test that is marked `engines` gets hosts with Docker and Podman."""
    if os.geteuid() != 0 or not (LAB / "inventory.json").exists():
        pytest.skip("needs root and a running lab: make lab-up")
    ours = rack(int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))
    for host in ours:
        host.cut_power()  # The last test's would keep the processors busy.
    free = iter(ours)

    def boot(*names):
        hosts = [next(free) for _name in names]
        marked = request.node.get_closest_marker
        renew(hosts, DOCKER_28 if marked("docker28") else ENGINES if marked("engines") else IMAGE)
        for name, host in zip(names, hosts):
            host.cache_bytecode()
            direct.add(name, host)
        return hosts

    return boot


@pytest.fixture
def spark(boot):
    return boot("spark")[0]


@pytest.fixture
def cluster_of(boot, direct):
    """Boots a Slurm node for each name, and `login` with slurmctld. The test must be marked `engines`."""
    with contextlib.ExitStack() as stack:

        def cluster_of(*names, gpus=None):
            hosts = boot(*names, "login")
            del direct.hosts["login"]
            for name, host in zip(names, hosts):
                direct.own[name]["slurm_node"] = host.name
                if gpus:
                    host.write("/var/lib/gpulab/devices", gpu.discrete(gpus))
            stack.enter_context(Network(hosts))
            return Cluster(hosts, gpus or 1)

        yield cluster_of


@pytest.fixture
def shell(direct, spark):
    """The gpufleet command, on a host that allows any number of leases."""
    shell = Shell(direct, spark)
    shell.install(max_concurrent=0)
    yield shell
    shell.close()


@pytest.fixture
def watched(direct, spark):
    watched = Watched(direct, spark)
    yield watched
    watched.close()
