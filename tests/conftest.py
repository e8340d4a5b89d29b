import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support", "lab")
pytest_plugins = ["support.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report
