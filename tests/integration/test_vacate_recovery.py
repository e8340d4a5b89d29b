"""What was stopped comes back: without a controller, through the restore playbook, and after a failed probe."""

import json
import os
import signal

import pytest

from support.direct import age
from support.serving import http_server, serve
from support.vacating import outcomes, running, started_at, state


def test_killed_controller_leaves_the_hosts_to_restore_themselves_in_start_order(pair):
    head, worker = pair.hosts
    run = pair.in_body()
    pair.controller.kill(run)
    pair.resume()
    assert "vllm.service" not in running(head) | running(worker)
    head.run("pkill python3")
    for host in (worker, head):
        age(host)
    pair.assert_as_before(in_time=True)
    assert [outcomes(host) for host in pair.hosts] == [[("restored", "deadline")]] * 2
    assert started_at(worker, "vllm") < started_at(head, "vllm")


@pytest.mark.long
def test_interrupted_controller_is_followed_by_the_restore_playbook(pair, controller):
    head, worker = pair.hosts
    run = pair.in_body()
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.process.wait(60) != 0
    pair.resume()

    controller.env["SUDO_USER"] = "another"
    assert controller.playbook("restore").ends(2).failure == "target: is needed, as in -e target=spark-1"
    assert controller.playbook("restore", "-e", "target=haed").ends(2).failure == "target: haed matches no host"
    refused = controller.playbook("restore", "-e", "target=head").ends(2).failure
    assert refused[0].startswith("worker: This vacate is root's and is open until 20")
    controller.playbook("restore", "-e", "target=head steal=true", "--check").ends(0)
    assert "vllm.service" not in running(head) | running(worker)

    del controller.variables["gpufleet_pair"]  # The record has it.
    controller.playbook("restore", "-e", "target=head steal=true").ends(0)
    assert started_at(worker, "vllm") < started_at(head, "vllm")
    assert "last vacate restored by an operator, 20" in controller.playbook("status").ends(0).result["msg"][2]
    assert "changed=0" in controller.playbook("restore", "-e", "target=head").ends(0).output
    pair.assert_as_before()


@pytest.mark.long
def test_failed_probe_fails_with_the_log_starts_the_triggers_and_leaves_the_record_open(pair, controller):
    head, worker = pair.hosts
    serve(head, "api", http_server(head), "PartOf=vllm.service")
    serve(head, "vllm.timer", "OnCalendar=yearly")
    probe = {"url": "http://localhost:8000/v1/completions?key=abc", "body": {"max_tokens": 1}, "timeout": 12}
    controller.hosts["head"]["gpufleet_ready"] = {
        **probe,
        "headers": {"Authorization": "Bearer s3cret", "X-Version": "2"},
    }
    run = pair.run("- ansible.builtin.raw: echo loading >/mode", "--limit", "head", "-v").ends(2)
    assert run.failure[:2] == [
        "worker: Restored vllm.service.",
        "head: Not ready within 12s: http://localhost:8000 answered 503. The record stays open.",
    ]
    assert any('"POST /v1/completions' in line for line in run.failure)
    assert "waiting: [head] Not ready yet, with " in run.output
    assert json.loads(head.run("cat /posted")) == [{"max_tokens": 1}, "Bearer s3cret"]
    assert "s3cret" not in run.output + head.run("journalctl; cat /var/lib/gpufleet/vacate.json")
    assert ("vllm.timer" in running(head), state(head)["record"] is None, state(worker)["record"]) == (
        True,
        False,
        None,
    )
    head.run("rm /mode")
    pair.assert_as_before(in_time=True)
