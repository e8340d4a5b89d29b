import pytest

from support.direct_vacate import DirectRunner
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
