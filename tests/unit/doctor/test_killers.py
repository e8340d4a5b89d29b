"""systemd-oomd needs the memory controller, which a lab host lacks. earlyoom is tested there for real."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._doctor.killers import find_killers
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from support.fake_host import FakeHost

DUMP = (
    "Dry Run: no\nSwap Monitored CGroups:\nMemory Pressure Monitored CGroups:\n\tPath: {}\n\t\tPressure: Avg10: 0.00\n"
)


@pytest.mark.parametrize(
    ("watched", "warns"),
    [("/", True), ("/system.slice", True), ("/user.slice/user-1000.slice/user@1000.service", False)],
)
def test_oomd_draws_a_warning_only_where_it_watches_the_model(monkeypatch, watched, warns):
    host = FakeHost()
    host.serve()
    host.spawn("systemd-oomd", "/system.slice/systemd-oomd.service")
    reading = read_host(host, parse_settings(host.options))
    monkeypatch.setattr(host, "run", lambda argv, timeout: Completed(0, DUMP.format(watched), ""))
    assert [each.msg.partition(" Disable")[0] for each in find_killers(host, reading, 1)] == warns * [
        f"systemd-oomd watches {watched}, which has the model, and may kill that first."
    ]
