"""The role `watchdog` on the head of a pair, with nobody present."""

import re

import pytest

from lab.host import wait_for
from lab.network import Network
from support.healing import UnattendedPair, history
from support.serving import stray
from support.vacating import started_at

pytestmark = pytest.mark.engines  # That image has the Python that the head's Ansible is installed for.
RESTARTS = "The watchdog restarts the pair head, worker (try 1 of 3). "


@pytest.fixture
def unattended(boot):
    hosts = boot("head", "worker", "outside")
    with Network(hosts):
        yield UnattendedPair(*hosts)
    hosts[0].cut_power()  # Or its rounds would keep the processors busy.


def assert_healed(pair):
    pair.await_serving()
    assert started_at(pair.worker, "vllm") < started_at(pair.head, "vllm")


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("worker", "worker has booted since the workloads of head started."),
        pytest.param("head", "head has booted since the workloads of worker started.", marks=pytest.mark.long),
        pytest.param("head worker", "head: Not ready: vllm.service is down.", marks=pytest.mark.long),
    ],
)
def test_a_pair_serves_again_after_a_power_cut(unattended, lost, cause):
    hosts = [getattr(unattended, name) for name in lost.split()]
    if len(hosts) == 1:
        hosts[0].run("systemctl enable --quiet --no-reload vllm")
    reloads = unattended.head.run("journalctl --quiet _COMM=systemd | grep -c Reloading || true")
    unattended.install_watchdog()
    assert unattended.head.run("journalctl --quiet _COMM=systemd | grep -c Reloading || true") == reloads
    for host in hosts:
        host.power_cycle()
    assert unattended.receiver.await_text("watchdog_restart") == RESTARTS + cause
    assert_healed(unattended)
    assert history(unattended.worker, "watchdog_restart") == [("watchdog_restart", RESTARTS + cause)]
    assert len(unattended.receiver.texts("watchdog_restart")) == 1


@pytest.mark.long
def test_a_blocked_restore_is_finished_once_its_leftover_has_gone_and_a_hold_is_left_alone(unattended):
    head, worker = unattended.head, unattended.worker
    unattended.install_watchdog()
    output = unattended.ansible("gpufleet.admission.hold -e target=all -e duration=4h")
    assert output.count("Held until") == 2, output
    leftover = stray(worker, "60000")

    def await_rounds(count):
        def rounds():
            return int(head.run("journalctl -t gpufleet-watchdog | grep -c 'PLAY RECAP' || true"))

        before = rounds()
        wait_for(lambda: rounds() > before + count, "the watchdog's rounds", 200)
        assert [host.run("systemctl is-active vllm || true") for host in (head, worker)] == ["inactive"] * 2

    await_rounds(1)
    assert "No member was started" in unattended.ansible(
        "gpufleet.admission.restore -e target=all -e gpufleet_settle_timeout=1"
    )
    assert unattended.receiver.await_text("restore_blocked").startswith("The workloads stay down: they need 97.4 GiB")
    await_rounds(1)
    assert history(head, "watchdog") == []
    worker.run(f"kill {leftover}")
    assert_healed(unattended)
    assert unattended.receiver.texts("watchdog_restart") == [
        f"{RESTARTS}worker: There is room now. Run gpufleet.admission.restore to start the pair."
    ]


@pytest.mark.long
def test_the_role_changes_its_timer_without_a_reload_and_installs_none_that_could_not_work(unattended):
    def timers():
        return unattended.head.run("ls /etc/systemd/system /etc/gpufleet | grep watchdog || true").split()

    def changes(**variables):
        return re.search(r"changed=(\d).*failed=0", unattended.apply("watchdog", **variables))[1]

    assert "watchdog_target: is needed" in unattended.apply("watchdog")
    refusal = unattended.apply("watchdog", watchdog_target="all", watchdog_user="svc", watchdog_command="/bin/false")
    assert "The watchdog was not installed: a trial in check mode, as svc and with nobody present, exited 1." in refusal
    assert ("matches no host" in unattended.apply("watchdog", watchdog_target="no%h $x"), timers()) == (True, [])
    assert [changes(watchdog_target="all") for _time in range(2)] == ["1", "0"]
    before = timers()
    assert changes(watchdog_target="all", watchdog_interval="7m") == "1"
    assert (len(timers()), set(timers()) & set(before)) == (3, set())
    shown = unattended.head.run("systemctl show --value -p TimersMonotonic 'gpufleet-watchdog-*.timer' --state=active")
    assert "OnUnitInactiveUSec=7min" in shown
    assert ([changes(watchdog_state="absent") for _time in range(2)], timers()) == (["1", "0"], [])
