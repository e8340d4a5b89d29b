"""The playbooks hold, restart and maintain."""

import re

import pytest

from lab.host import wait_for
from support.draining import DRAIN, READY, serve_http, told
from support.engines import holds_the_model
from support.serving import gpu_pids, serve
from support.vacating import RoleRunner, outcomes, running, started_at, state, stopped_at

PATCH = """
- name: patch
  ansible.builtin.shell: systemctl is-active vllm >/patched; test ! -e /bad
  when: ansible_facts['os_family'] == 'Debian'
"""


@pytest.fixture
def pairs(controller, boot):
    """A head and its worker, and a lone host. Each head has a probe and a drain."""
    hosts = head, worker, lone = boot("head", "worker", "lone")
    serve(worker, "vllm")
    for name, host in (("head", head), ("lone", lone)):
        serve_http(host)
        controller.hosts[name].update(gpufleet_ready={**READY, "timeout": 2}, gpufleet_drain=DRAIN)
    for name in ("head", "worker"):
        controller.hosts[name]["gpufleet_pair"] = ["head", "worker"]
    controller.variables["gpufleet_owned_by"] = "group-a"
    runner = RoleRunner(controller, hosts)
    runner.remember()
    return runner


def run(controller, playbook, words="", *flags, code=0):
    return controller.playbook(playbook, "-e", f"target=all subject=group-a {words}", *flags).ends(code)


def outcome(run, host):
    return re.sub(r"\d{4}-\S+Z", "TIME", run.results("Outcome")[host]["msg"].partition(" Downtime")[0])


def test_hold_outlasts_a_reboot_lets_its_holder_work_and_ends_with_restore(pair, controller):
    head, _worker = pair.hosts
    controller.variables.update(gpufleet_owned_by="group-a", duration="1h", reason="from the inventory")
    pair.remember()
    assert run(controller, "hold", code=2).failure == "duration: is needed, as in -e duration=4h"
    assert outcome(run(controller, "hold", "duration=3h", "--check"), "head") == (
        "head: Would stop vllm.service, and hold the host until TIME. "
        "worker: Would stop vllm.service, and hold the host until TIME."
    )
    pair.assert_never_stopped()

    held = run(controller, "hold", "duration=3h reason='new <disks>'", "--limit", "worker")
    assert outcome(held, "worker") == (
        "head: Held until TIME; stopped vllm.service. worker: Held until TIME; stopped vllm.service."
    )
    first = state(head)["record"]
    head.power_cycle()
    run(controller, "hold", "duration=5h")
    record = state(head)["record"]
    assert (record["token"], record["deadline_at"] > first["deadline_at"]) == (first["token"], True)

    theirs = controller.adhoc("head", "admit", "subject=group-a holder=another").ends(2)
    assert theirs.result["msg"].startswith(
        f"Occupied by a hold of group-a by {first['holder']} for 'new <disks>', open"
    )
    controller.adhoc("head", "admit", "subject=group-a need_memory=90G").ends(0)
    controller.adhoc("head", "guarded_command", "subject=group-a need_memory=90G cmd='sleep 999'", "-B999", "-P0").ends(
        0
    )
    wait_for(lambda: "gpufleet-job-" in " ".join(running(head)), "the job")
    run(controller, "restore")
    pair.assert_as_before()


def test_restart_takes_pairs_in_turn_and_starts_what_is_down(pairs, controller):
    head, worker, lone = pairs.hosts
    assert outcome(run(controller, "restart", "", "--check"), "lone") == "lone: Would stop vllm.service."
    pairs.assert_never_stopped()
    worker.run("systemctl kill -s KILL vllm")
    assert outcome(run(controller, "restart"), "head") == "worker: Restored vllm.service. head: Restored vllm.service."
    assert stopped_at(head, "vllm") < started_at(worker, "vllm") < started_at(head, "vllm") < stopped_at(lone, "vllm")
    assert told(head) == told(lone) == ["out active", "in active"]
    pairs.assert_as_before()


@pytest.mark.long
def test_as_a_watchdog_it_restarts_only_what_is_unready(pairs, controller, direct):
    head, worker, lone = pairs.hosts
    idle = run(controller, "restart", "only_unready=true")
    assert (outcome(idle, "head"), idle.output.count("changed=0")) == ("worker: Ready. head: Ready.", 4)

    # One has been taken down by somebody, and the other's probe has time left.
    direct.step("lone", "state=vacated token=t units=vllm subject=group-a owned_by=group-a")
    head.run("echo loading >/mode")
    controller.hosts["head"]["gpufleet_ready"]["timeout"] = "20m"
    patient = run(controller, "restart", "only_unready=true")
    assert outcome(patient, "head") == (
        "worker: Ready. head: Still within its probe's timeout: http://localhost:8000 answered 503."
    )
    assert outcome(patient, "lone").startswith("lone: Occupied by a vacate of group-a")
    assert (stopped_at(head, "vllm"), gpu_pids(lone)) == (None, set())

    head.run("rm /mode")
    worker.run("systemctl stop vllm")
    run(controller, "restart", "only_unready=true")
    assert (outcomes(head), holds_the_model(worker), gpu_pids(lone)) == ([("restored", "bracket")], True, set())


@pytest.mark.long
def test_maintain_keeps_enough_serving_and_stops_at_the_first_failure(pairs, controller):
    head, worker, lone = pairs.hosts
    controller.write("patch.yml", PATCH)
    controller.variables.update(reboot=True, min_serving=7)  # The inventory's own use of these words.
    words = "maintain_tasks=patch.yml min_serving=1"
    assert outcome(run(controller, "maintain", words, "--check"), "lone") == "lone: Would stop vllm.service."
    lone.run("echo loading >/mode")
    too_few = [
        "Not taken down, since min_serving is 1, and 0 of the other 1 can be seen to serve.",
        "lone: Not ready: http://localhost:8000 answered 503.",
    ]
    assert run(controller, "maintain", words, code=2).failures == {
        "head": too_few,
        "worker": too_few,
        "lone": "Not attempted, because head, worker failed.",
    }
    assert told(head) == []
    pairs.assert_never_stopped()

    lone.run("rm /mode")
    worker.run("touch /bad")
    assert run(controller, "maintain", words, code=2).failures["lone"] == "Not attempted, because worker failed."
    assert (told(head), stopped_at(lone, "vllm")) == (["out active", "in active"], None)
    pairs.assert_as_before()


def test_maintain_patches_and_reboots_one_pair_after_the_other(pairs, controller):
    head, _worker, lone = pairs.hosts
    controller.write("patch.yml", PATCH)
    controller.hosts["head"]["gpufleet_ready"] = controller.hosts["lone"]["gpufleet_ready"] = READY
    done = run(controller, "maintain", "maintain_tasks=patch.yml min_serving=1 reboot=true maintain_reboot_timeout=2m")
    assert [result["rebooted"] for result in done.results("Reboot").values()] == [True] * 3
    assert [host.run("cat /patched") for host in pairs.hosts] == ["inactive"] * 3
    assert started_at(head, "vllm") < started_at(lone, "sysinit.target")
    assert told(head) == told(lone) == ["out active", "in active"]
    pairs.assert_as_before()


def test_bad_input_stops_nothing(alone, controller, spark):
    serve(spark, "vllm")
    alone.remember()
    instead = "or give your own variable another name"
    refusals = {
        "hold duration=soon": "duration: 'soon' is not a duration such as 90s, 30m or 1h30m",
        "hold duration=4": "duration: '4' is under a minute; give it a unit, as in 30m or 4h",
        "restart only_unredy=true": f"only_unredy: has no effect; write only_unready, {instead}",
        "maintain": "maintain_tasks: is needed, unless there is maintain_role or reboot=true",
        "maintain reboot=yes maintain_task=a.yml": f"maintain_task: has no effect; write maintain_tasks, {instead}",
        "maintain reboot=yes min_serving=1": "min_serving: is 1, but the target has 0 besides this pair",
        "maintain reboot=yes maintain_reboot_timeout=long": (
            "maintain_reboot_timeout: 'long' is not a duration such as 90s, 30m or 1h30m"
        ),
    }
    for typed, refusal in refusals.items():
        playbook, _space, words = typed.partition(" ")
        assert controller.playbook(playbook, "-e", f"target=all {words}").ends(2).failure == refusal
    alone.assert_never_stopped()
