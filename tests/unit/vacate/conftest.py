import pytest

from support.fake_host import FakeHost


@pytest.fixture
def host():
    return FakeHost()


@pytest.fixture
def model(host):
    return host.serve()
