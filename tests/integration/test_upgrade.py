"""This code takes over from the real code of release 0.1.0, in the middle of its work."""

import json

import pytest

from lab.host import wait_for
from support.interface import released
from support.old_release import RELEASE_0_1, old_release
from support.results import result_keys
from support.serving import gpu_pids, serve, stray
from support.vacating import outcomes, running, state


@pytest.fixture
def old(controller, tmp_path):
    return old_release(controller, tmp_path, RELEASE_0_1)


def versions(host):
    return [json.loads(host.run(f"cat /var/lib/gpufleet/{name}.json"))["version"] for name in ("vacate", "leases")]


def test_its_record_lease_and_job_go_on_and_its_pinned_code_restores_after_a_power_cut(alone, controller, spark, old):
    serve(spark, "vllm")
    controller.variables.update(gpufleet_max_concurrent=0, gpufleet_holder="team", gpufleet_exclusive=False)
    alone.remember()
    old("""
      - ansible.builtin.include_role: {name: gpufleet.admission.cli}
      - gpufleet.admission.pair_vacated: {state: vacated, token: t}
      - gpufleet.admission.lease: {name: plain, token: t, need_memory: 1GiB}
      - gpufleet.admission.guarded_command: {name: job, token: t, need_memory: 9GiB, cmd: gpu-hold 8000}
        async: 900
        poll: 0
    """)
    (job,) = wait_for(lambda: gpu_pids(spark), "the old job")
    pinned = spark.run("cksum /var/lib/gpufleet/restore-t.pyz")

    assert alone.module("state=vacated token=t deadline=5h")["msg"].startswith("Already vacated")
    assert controller.adhoc("spark", "lease", "name=plain token=t need_memory=1GiB").ends(0).result["renewed"]
    controller.adhoc("spark", "guarded_command", "token=t need_memory=1GiB cmd=true").ends(0)
    status = json.loads(spark.run("gpufleet status --json"))  # The old command.
    assert ([lease["name"] for lease in status["leases"]], status["vacate"]["seconds_left"] > 17000) == (
        ["plain", "job"],
        True,
    )
    spark.run(f"kill {job}")
    wait_for(lambda: '"job"' not in spark.run("cat /var/lib/gpufleet/leases.json"), "the old watcher to release")

    stray(spark, "-u 60000 158")
    controller.env["SUDO_USER"] = "another"
    assert (
        controller.playbook("restore", "-e", "target=spark")
        .ends(2)
        .failure[0]
        .startswith("spark: This vacate is root's")
    )
    del controller.env["SUDO_USER"]
    spark.run("systemctl stop gpufleet-restore-t")  # The old code would start the model over this leftover.
    blocked = controller.playbook("restore", "-e", "target=spark gpufleet_settle_timeout=1").ends(2).failure
    assert blocked[0].startswith("spark: The workloads stay down: they need 97.4 GiB")
    assert (versions(spark), spark.run("cksum /var/lib/gpufleet/restore-t.pyz")) == ([1, 1], pinned)

    spark.power_cycle()
    alone.assert_as_before(in_time=True)
    assert (outcomes(spark), "vllm.service" in running(spark)) == ([("restored", "operator")], True)

    token = alone.module("state=vacated")["token"]
    assert (versions(spark), state(spark)["record"]["holder"]) == ([2, 1], "team")
    assert "has the newer format 2" in spark.run("gpufleet admit --need-memory 1G || [ $? = 6 ]")
    alone.module(f"state=restored token={token}")
    controller.play("- {hosts: spark, roles: [gpufleet.admission.cli]}").ends(0)
    assert spark.run("gpufleet admit --need-memory 1G || [ $? = 5 ]").startswith("occupied: ")


def test_every_released_result_key_is_still_returned(controller, spark):
    assert sorted(set(released("result")) - set(result_keys(controller, spark))) == []
