"""What an operator sees of the vacate role, and how many module runs it takes."""

import re
from collections import Counter

import pytest

from lab.host import wait_for
from support.serving import IDLE, serve
from support.vacating import NOTHING, RoleRunner, outcomes, state

ONE_TASK = "- {name: body, ansible.builtin.command: 'true'}"


def test_a_pair_takes_60_lines_and_ends_with_what_was_down_and_for_how_long(pair):
    lines = pair.run(ONE_TASK).ends(0).output.splitlines()
    assert len(lines) <= 60
    (summary,) = [line for line in lines if "vllm" in line]
    assert re.fullmatch(
        r' +"msg": "worker: Restored vllm.service. head: Restored vllm.service. Downtime: worker \w+s, head \w+s."',
        summary,
    )
    assert [line.split()[:2] for line in lines[lines.index(summary) :] if line.startswith(("TASK", "PLAY"))] == [
        ["PLAY", "RECAP"]
    ]


@pytest.mark.long
def test_a_group_of_four_takes_six_runs_a_member_and_all_start_before_any_is_awaited(controller, boot):
    hosts = boot("a", "b", "c", "d")
    for host in hosts:
        serve(host, "vllm")
    controller.variables["gpufleet_pair"] = "a,b,c,d"
    group = RoleRunner(controller, hosts)
    turns = group.run(stable_for=4).ends(0).turns
    assert Counter(member for member, _state, _result in turns) == {"a": 6, "b": 6, "c": 6, "d": 5}
    assert [f"{state} {member}" for member, state, _result in turns[-8:]] == [
        f"{state} {member}" for state in ("started", "restored") for member in "dcba"
    ]
    group.assert_as_before()


@pytest.mark.long
def test_a_slow_stop_and_a_slow_start_show_progress(alone, spark):
    until = "sh -c 'while [ -e /slow-{} ]; do sleep 0.1; done'"
    serve(spark, "vllm", f"{IDLE}\nExecStop={until.format('stop')}\nExecStartPost={until.format('start')}")
    spark.run("touch /slow-stop /slow-start")
    run = alone.run()
    wait_for(
        lambda: "waiting: [spark] Stopping the workloads and reading the host as vacant, for 1" in run.output, "it"
    )
    spark.run("rm /slow-stop")
    wait_for(lambda: run.results("body") and "waiting: [spark] " in run.output.partition(" : body]")[2], "it")
    spark.run("rm /slow-start")
    run.ends(0)
    alone.assert_as_before()


@pytest.mark.long
def test_an_unrelated_service_is_waited_for_and_refused_before_anything_is_claimed(pair, controller):
    worker = pair.hosts[1]
    pid = serve(worker, "ocr", "ExecStart=/usr/local/bin/gpu-hold 8192")
    refusal = (
        f"No stop would end GPU process gpu-hold (pid {pid}, user root, unit ocr.service), which holds 8.0 GiB. "
        "If it serves a model, add ocr.service to gpufleet_units, so that a vacate stops it."
    )
    for run in (pair.run(NOTHING, "--check"), pair.run(settle_timeout=2)):
        assert run.ends(2).failure == ["head: Can stop vllm.service.", f"worker: {refusal} Nothing was stopped."]
        pair.assert_nothing_stopped(run)
    run = pair.run(NOTHING, "--limit", "head", settle_timeout=2, wait="10m")
    wait_for(lambda: f"left: {refusal}" in run.output, "progress")
    assert [(state(host)["record"], outcomes(host)) for host in pair.hosts] == [(None, [])] * 2
    worker.run("sleep 2; systemctl stop ocr")
    assert list(run.ends(0).results("body")) == ["head"]
