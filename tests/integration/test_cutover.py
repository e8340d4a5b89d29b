"""Moving a pair from one model to the next."""

import os
import re
import signal

import pytest

from lab.host import wait_for
from support.cutting import ROLLED_BACK, assert_serving, install_models, serving
from support.direct import age
from support.serving import gpu_pids
from support.vacating import NOTHING, RoleRunner, outcomes, snapshot, started_at, state, stopped_at, wait_until_closed


def prepare(controller, boot, *pairs):
    hosts = boot(*(name for pair in pairs for name in pair))
    for name, host in zip(controller.hosts, hosts):
        install_models(host, name)
        controller.hosts[name]["gpufleet_pair"] = next(list(pair) for pair in pairs if name in pair)
    controller.variables["cutover_units"] = "{{ inventory_hostname }}-2"
    return RoleRunner(controller, hosts, "cutover")


@pytest.fixture
def pair(controller, boot):
    return prepare(controller, boot, ("head", "worker"))


@pytest.mark.long
def test_cut_over_then_again_then_back(pair, controller):
    head, worker = pair.hosts
    controller.write("verify.yml", "- {name: verify, command: 'systemctl is-active {{ cutover_units }}'}")
    preview = pair.run(NOTHING, "--check", "--limit", "head", verify_tasks="verify.yml").ends(0)
    assert preview.said("committed")[1] == ("worker: Would enable worker-2.service, and disable vllm.service.")
    pair.assert_as_before()

    run = pair.run(verify_tasks="verify.yml").ends(0)
    assert re.fullmatch(
        r"worker: Cut over to worker-2.service. head: Cut over to head-2.service. Downtime: worker \w+s, head \w+s.",
        run.results("Outcome")["head"]["msg"],
    )
    assert len(run.output.splitlines()) <= 90
    assert set(run.results("body")) == set(run.results("verify")) == {"head", "worker"}
    assert_serving(pair.hosts, "head-2", "worker-2")
    assert started_at(worker, "worker-2") < started_at(head, "head-2")

    after, revision = [snapshot(host) for host in pair.hosts], state(head)["revision"]
    again = pair.run().ends(0)
    assert (again.output.count("changed=0"), again.results("body"), state(head)["revision"]) == (2, {}, revision)
    assert "The cutover of head, worker found nothing to do, and so skipped its body." in " ".join(again.output.split())
    assert [snapshot(host) for host in pair.hosts] == after

    head.run("mv /etc/systemd/system/vllm.service /root")
    gate = controller.adhoc("head", "admit").ends(2).result
    assert (gate["reasons"], gate["occupant"]["kind"], gate["occupant"]["name"]) == (
        ["occupied"],
        "unit",
        "head-2.service",
    )
    head.run("mv /root/vllm.service /etc/systemd/system")

    pair.run(NOTHING, "--limit", "worker", units="vllm").ends(0)
    pair.assert_as_before()


def test_checks_that_do_not_parse_and_a_member_with_no_new_units_are_refused_before_anything_stops(pair, controller):
    controller.write("bad.yml", "- no_such_module: {}")
    refused = pair.run(NOTHING, "--limit", "head", verify_tasks="bad.yml").ends(2)
    assert refused.failure.startswith("cutover_verify_tasks: does not parse: ")
    controller.hosts["worker"]["cutover_units"] = None
    run = pair.run(NOTHING, "--limit", "head").ends(2)
    assert (
        run.failure[-1]
        == "worker: cutover_units: must name this member's new serving units, unless cutover_workloads does"
    )
    pair.assert_nothing_stopped(run)


def test_body_that_fails_on_one_member_rolls_both_back_and_runs_the_rollback(pair, controller):
    controller.hosts["worker"]["cutover_rollback"] = [["sh", "-c", "systemctl is-active vllm >>/undone || true"]]
    run = pair.run("- {ansible.builtin.fail: {msg: no good}, when: inventory_hostname == 'worker'}").ends(2)
    assert run.failures == {"worker": "no good", "head": "worker did not get past the body, so the pair rolls back."}
    assert [host.run("cat /undone", check=False) for host in pair.hosts] == ["", "inactive"]
    assert [outcomes(host) for host in pair.hosts] == [ROLLED_BACK] * 2
    pair.assert_as_before()


@pytest.mark.long
def test_checks_that_fail_on_one_member_roll_both_back(pair, controller):
    controller.write("verify.yml", "- {ansible.builtin.fail: {msg: wrong answer}, when: inventory_hostname == 'head'}")
    swap = "- ansible.builtin.raw: systemctl disable --no-reload vllm; systemctl enable --no-reload {{ cutover_units }}"
    run = pair.run(swap, verify_tasks="verify.yml").ends(2)
    assert run.failures == {
        "head": "wrong answer",
        "worker": "head did not get past the checks, so the pair rolls back.",
    }
    pair.assert_as_before()


@pytest.mark.long
def test_controller_that_dies_before_the_commit_is_rolled_back_by_deadline_or_boot(pair, controller):
    head, worker = pair.hosts
    controller.write("verify.yml", pair.pause())
    run = pair.run(NOTHING, "--limit", "head", verify_tasks="verify.yml")
    pair.reached()
    os.killpg(run.process.pid, signal.SIGKILL)
    pair.resume()
    assert serving(worker) == ({"worker-2"}, {"vllm"})
    worker.power_cycle()
    age(head)
    pair.assert_as_before(in_time=True)
    assert (outcomes(head), outcomes(worker)) == ([("rolled_back", "deadline")], [("rolled_back", "boot")])


@pytest.mark.long
@pytest.mark.parametrize("worker_has_rolled_back", [False, True])
def test_split_pair_shows_in_status_and_restore_rolls_it_forward(pair, controller, direct, worker_has_rolled_back):
    """The steps that the role takes, up to the first mark."""
    head, worker = pair.hosts
    direct.options.update(units="vllm", pair="head,worker", stable_for=0.2, cutover=True)
    steps = [(name, state) for state in ("claimed", "stopped", "tried") for name in direct.hosts]
    for name, step in (*steps, ("head", "committed")):
        assert direct.step(name, f"state={step} token=t alone=true cutover_units={name}-2")["done"]
    head.power_cycle()
    wait_until_closed(head)
    assert outcomes(head) == [("cut_over", "bracket")]
    if worker_has_rolled_back:
        assert direct.step("worker", "state=restored token=t alone=true", cutover=False)["done"]
        worker.run("touch /broken")
        assert controller.playbook("restore", "-e", "target=worker").ends(2).failure[0] == (
            "worker: The pair is still split: worker-2.service could not take over here. "
            "Mend that and restore again, or cut the pair back."
        )
        pair.run(NOTHING, "--limit", "head").ends(2)  # Another failed cutover must not hide the split.
        assert serving(worker) == ({"vllm"}, {"vllm"})
        worker.run("rm /broken")
    table = controller.playbook("status").ends(0).result["msg"]
    assert "SPLIT: head has cut over and worker has not; run" in table[1]
    assert table[-1].rstrip() == "2 occupied; SPLIT: head, worker"

    del controller.variables["cutover_units"]  # The hosts know.
    controller.playbook("restore", "-e", "target=worker").ends(0)
    assert_serving(pair.hosts, "head-2", "worker-2")
    assert [len(gpu_pids(host)) for host in pair.hosts] == [1, 1]
    assert "SPLIT" not in controller.playbook("status").ends(0).output


@pytest.mark.long
def test_playbook_takes_one_pair_at_a_time_and_stops_at_the_first_failure(controller, boot):
    fleet = prepare(controller, boot, ("a1", "a2"), ("b1",), ("c1",))
    a1, _a2, b1, c1 = fleet.hosts
    b1.run("touch /broken")
    controller.write("verify.yml", "- {name: verify, ansible.builtin.debug: {}}")
    run = controller.playbook("cutover", "-e", "target=all cutover_verify_tasks=verify.yml").ends(2)
    assert set(run.results("verify")) == {"a1", "a2"}
    assert run.failures["c1"] == "Not attempted, because b1 failed."
    assert_serving(fleet.hosts, "a1-2", "a2-2", "vllm", "vllm")
    assert started_at(a1, "a1-2") < stopped_at(b1, "vllm")
    assert (outcomes(b1), outcomes(c1)) == (ROLLED_BACK, [])


def test_member_that_failed_earlier_in_the_play_is_not_cut_over_by_its_peer(pair, controller):
    pair.remember()
    run = controller.play("""
        - hosts: all
          tasks:
            - {ansible.builtin.fail: {}, when: inventory_hostname == 'head'}
            - ansible.builtin.include_role: {name: gpufleet.admission.cutover}
    """).ends(2)
    assert run.failures["worker"] == "hosts: head failed earlier in this play, so its pair is not cut over"
    pair.assert_nothing_stopped(run)


@pytest.mark.long
def test_a_member_that_loses_power_as_it_commits_takes_its_peer_forward(pair):
    head = pair.hosts[0]
    hang = "! grep -qs committing /var/lib/gpufleet/vacate.json || { rm $0; touch /committed; sleep 999; }"
    head.write("/usr/local/bin/systemctl", f'#!/bin/sh\n{hang}\nexec /usr/bin/systemctl "$@"\n')
    head.run("chmod +x /usr/local/bin/systemctl")
    run = pair.run(NOTHING, "--limit", "worker")
    wait_for(lambda: head.run("ls /committed", check=False), "the commit", 200)
    head.cut_power()
    run.ends(2)
    head.power_on()
    head.wait_until_up()
    wait_until_closed(head)
    assert_serving(pair.hosts, "head-2", "worker-2")
