"""ansible.builtin.reboot in the body of a vacate."""

import os
import re
import signal

import pytest

from support.direct import age
from support.serving import boot_id, gpu_pids
from support.vacating import outcomes, started_at, wait_until_closed

REBOOT = """
- name: reboot
  ansible.builtin.reboot: {reboot_timeout: 120}
  when: inventory_hostname in rebooting
- name: gate
  gpufleet.admission.admit: {subject: anybody, need_memory: 90GiB}
"""


@pytest.fixture
def pair(pair, controller):
    controller.variables["gpufleet_owned_by"] = "anyone"
    for host in pair.hosts:
        host.run("systemctl enable --no-reload vllm")
    return pair


def boot_ids(pair):
    return [boot_id(host) for host in pair.hosts]


@pytest.mark.parametrize("rebooting", [["head"], ["head", "worker"]], ids=len)
@pytest.mark.long
def test_the_model_stays_down_and_the_pair_starts_in_order(pair, controller, rebooting):
    head, worker = pair.hosts
    controller.variables["rebooting"], boots = rebooting, boot_ids(pair)
    run = pair.run(REBOOT, reboot=True).ends(0)
    assert [old != new for old, new in zip(boots, boot_ids(pair))] == [True, "worker" in rebooting]
    assert [result["verdict"] for result in run.results("gate").values()] == ["unoccupied"] * 2
    assert started_at(worker, "vllm") < started_at(head, "vllm")
    assert re.search(r"Downtime: worker \w+s, head \w+s\.$", run.results("Outcome")["head"]["msg"])
    assert ("WARNING" not in run.output, [outcomes(host) for host in pair.hosts]) == (
        True,
        [[("restored", "bracket")]] * 2,
    )
    pair.assert_as_before()


def test_with_the_controller_dead_the_deadline_restores_the_pair_in_order(pair):
    head, worker = pair.hosts
    run = pair.in_body(reboot=True, deadline=100)
    os.killpg(run.process.pid, signal.SIGKILL)
    for host in pair.hosts:
        host.power_cycle()
    assert [gpu_pids(host) for host in pair.hosts] == [set(), set()]
    for host in pair.hosts:
        age(host, 105)
    wait_until_closed(worker)
    assert gpu_pids(head) == set()
    age(head)
    pair.assert_as_before(in_time=True)
    assert [outcomes(host) for host in pair.hosts] == [[("restored", "deadline")]] * 2


def test_a_playbook_whose_handler_restarts_the_model_passes_with_the_fence_off(pair):
    handlers = [{"name": "restart", "ansible.builtin.systemd_service": {"name": "vllm", "state": "restarted"}}]
    run = pair.run(
        "- {ansible.builtin.command: 'true', notify: restart}", play={"handlers": handlers}, fence=False
    ).ends(0)
    assert "the fence, which was off, would have kept it down" in " ".join(run.output.split())
    pair.assert_as_before()
