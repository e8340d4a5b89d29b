import functools

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES
from support.fake_host import FakeHost


@pytest.fixture(autouse=True)
def decode_each_text_once(monkeypatch):
    """A fake hour reads the same record thousands of times. What it decodes to cannot be changed."""
    monkeypatch.setattr(VACATES, "decode", functools.lru_cache(VACATES.decode))


@pytest.fixture
def host():
    return FakeHost()


@pytest.fixture
def model(host):
    return host.serve()
