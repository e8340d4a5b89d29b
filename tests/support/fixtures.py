"""The lab's hosts, for tests/host and tests/integration."""

import os

import pytest

from lab.host import IMAGE, rack, renew
from lab.image import DEBIAN_13, LAB
from support.direct import Direct
from support.shell import Shell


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
        renew(hosts, DEBIAN_13 if request.node.get_closest_marker("engines") else IMAGE)
        for name, host in zip(names, hosts):
            host.cache_bytecode()
            direct.add(name, host)
        return hosts

    return boot


@pytest.fixture
def spark(boot):
    return boot("spark")[0]


@pytest.fixture
def shell(direct, spark):
    """The gpufleet command, on a host that allows any number of leases."""
    shell = Shell(direct, spark)
    shell.install(max_concurrent=0)
    yield shell
    shell.close()
