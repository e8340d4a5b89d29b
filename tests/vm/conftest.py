"""One guest for all of these tests, and the table of whom the watcher and earlyoom ended."""

from pathlib import Path

import pytest
from vm.programs import MODEL

from lab import guest as guests
from support.serving import install


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    guests.build()
    guest = guests.Guest(tmp_path_factory.mktemp("guest"))
    guest.power_on()
    try:
        guest.wait_until_up()
        guest.write("/opt/hold.py", Path(__file__).with_name("hold.py").read_text())
        install(guest, "model", f"Type=notify\nTimeoutStartSec=300\nExecStart={MODEL}")
        guest.run("sync; grep -w memory /sys/fs/cgroup/cgroup.subtree_control")
        yield guest
    finally:
        guest.destroy()


@pytest.fixture
def guest(booted):
    booted.run("systemctl start model")
    return booted


def pytest_terminal_summary(terminalreporter):
    rows = {}
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for case, guard, victim in (value for name, value in report.user_properties if name == "ended"):
            rows.setdefault(case, {})[guard] = victim
    if rows:
        terminalreporter.section("whom each one ended first")
        for case, ended in {"runaway": {"watcher": "the watcher", "earlyoom": "earlyoom"}, **rows}.items():
            terminalreporter.line(f"{case:22} {ended.get('watcher', '-'):56} {ended.get('earlyoom', '-')}")
