import shutil

import pytest

from lab import gpu
from support.local import LocalHost


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in GPU needs a C compiler")
    prefix = tmp_path_factory.mktemp("standin")
    gpu.build(prefix)
    return prefix


@pytest.fixture
def host(standin, tmp_path):
    host = LocalHost(standin, tmp_path)
    yield host
    host.close()
