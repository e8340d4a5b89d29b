import pytest


@pytest.fixture(params=["nvml", "nvidia-smi"])
def source(request):
    return request.param
