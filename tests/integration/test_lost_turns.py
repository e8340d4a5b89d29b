"""A turn that Ansible cuts short, or never runs, counts as one that failed."""

import re

import pytest

from lab.host import wait_for
from support.serving import WORKER, serve
from support.vacating import NOTHING, RoleRunner

NO_RESULT = "worker: The step gave no result; Ansible's error is above."


@pytest.mark.long
def test_a_stop_that_outlasts_the_plays_timeout_runs_no_body_and_the_host_that_waits_has_none(controller, boot):
    hosts = boot("head", "worker")
    serve(hosts[0], "vllm")
    serve(hosts[1], "vllm", f"{WORKER}\nExecStop=sh -c 'until [ -e /go ]; do sleep 0.1; done'")
    controller.variables["gpufleet_pair"] = ["head", "worker"]
    pair = RoleRunner(controller, hosts)
    run = pair.run(play={"timeout": 12})
    wait_for(lambda: run.results("Refuse to go on"), "the refusal")
    hosts[1].run("touch /go")
    assert run.ends(2).failure == ["head: Vacant; stopped vllm.service.", NO_RESULT]
    assert (sorted(run.failures), run.results("body")) == (["head", "worker"], {})
    assert re.findall(r"^failed: .*?\(item=(.*?)\)", run.output, re.MULTILINE) == ["stop worker: NOT DONE"]
    pair.assert_as_before()


def test_a_member_whose_connection_lacks_a_variable_keeps_the_pair_serving(pair, controller):
    controller.hosts["worker"]["ansible_user"] = "{{ not_in_the_vault }}"
    run = pair.run(NOTHING, "--limit", "head")
    assert run.ends(2).failure == ["head: Can stop vllm.service.", NO_RESULT]
    pair.assert_nothing_stopped(run)
