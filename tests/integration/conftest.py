import pytest

from lab.image import ROOT
from support.controller import Controller
from support.serving import serve
from support.vacating import RoleRunner


@pytest.fixture
def controller(tmp_path, tmp_path_factory):
    controller = Controller(tmp_path)
    controller.env["SHARED_PAYLOADS"] = str(tmp_path_factory.getbasetemp() / "payloads")
    controller.env["PYTHONPATH"] = f"{ROOT}/tests/support/controller_site"
    controller.env["ANSIBLE_SSH_ARGS"] = "-o ControlMaster=auto -o ControlPersist=60s"  # Less the compression.
    yield controller
    controller.close()


@pytest.fixture
def boot(boot, controller):
    """Also enters each host in the inventory."""

    def boot_and_enter(*names):
        hosts = boot(*names)
        for name, host in zip(names, hosts):
            controller.add(name, host)
        return hosts

    return boot_and_enter


@pytest.fixture
def alone(controller, spark):
    """The vacate role on one host, on which nothing serves yet."""
    return RoleRunner(controller, [spark])


@pytest.fixture
def pair(controller, boot):
    """The vacate role on a head and a worker, each with a unit `vllm` that holds 99,700 MiB."""
    hosts = boot("head", "worker")
    for host in hosts:
        serve(host, "vllm")
    controller.variables["gpufleet_pair"] = ["head", "worker"]
    return RoleRunner(controller, hosts)


@pytest.fixture
def shell(shell, controller):
    controller.variables["gpufleet_max_concurrent"] = 0
    return shell
