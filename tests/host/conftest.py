import pytest

from support.direct_vacate import DirectRunner
from support.engines import Engine
from support.serving import serve


@pytest.fixture
def alone(direct, spark):
    """A vacate of one host, on which nothing serves yet."""
    return DirectRunner(direct)


@pytest.fixture
def pair(direct, boot):
    """A vacate of a head and a worker, each with a unit `vllm` that holds 99,700 MiB."""
    for host in boot("head", "worker"):
        serve(host, "vllm")
    return DirectRunner(direct)


@pytest.fixture
def docker(spark):
    return Engine(spark)


@pytest.fixture
def listing(alone, direct):
    """Gives `alone` these workloads, and no units."""

    def listing(*workloads):
        direct.options.update(units=None, workloads=list(workloads))
        return alone

    return listing
