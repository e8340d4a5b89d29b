import os

import pytest

from lab.host import rack, renew
from lab.image import LAB
from support.controller import Controller
from support.serving import serve
from support.shell import Shell
from support.vacating import RoleRunner


@pytest.fixture
def controller(tmp_path, tmp_path_factory):
    controller = Controller(tmp_path)
    controller.env["SHARED_PAYLOADS"] = str(tmp_path_factory.getbasetemp() / "payloads")
    yield controller
    controller.close()


@pytest.fixture
def boot(controller):
    """Boots a clean lab host for each name, and enters it in the inventory under that name."""
    if os.geteuid() != 0 or not (LAB / "inventory.json").exists():
        pytest.skip("needs root and a running lab: make lab-up")
    ours = rack(int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))
    for host in ours:
        host.cut_power()  # The last test's would keep the processors busy.
    free = iter(ours)

    def boot(*names):
        hosts = [next(free) for _name in names]
        renew(hosts)
        for name, host in zip(names, hosts):
            host.cache_bytecode()
            controller.add(name, host)
        return hosts

    return boot


@pytest.fixture
def spark(boot):
    return boot("spark")[0]


@pytest.fixture
def alone(controller, spark):
    """A bracket on one host, on which nothing serves yet."""
    return RoleRunner(controller, [spark])


@pytest.fixture
def pair(controller, boot):
    """A bracket on a head and a worker, each with a unit `vllm` that holds 99,700 MiB."""
    hosts = boot("head", "worker")
    for host in hosts:
        serve(host, "vllm")
    controller.variables["gpufleet_pair"] = ["head", "worker"]
    return RoleRunner(controller, hosts)


@pytest.fixture
def shell(controller, spark):
    """The gpufleet command, on a host that allows any number of leases."""
    shell = Shell(controller, spark)
    shell.install(gpufleet_max_concurrent=0)
    yield shell
    shell.close()
