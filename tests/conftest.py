import os

import pytest
from hypothesis import HealthCheck, settings

from ansible_collections.gpufleet.admission.plugins.module_utils._core.spelling import speak_to_the_shell

pytest.register_assert_rewrite("support", "lab")
pytest_plugins = ["support.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def worded_for_a_play():
    """An earlier test may have run the command in this process."""
    speak_to_the_shell(False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report
