"""The restore starts nothing that does not fit, on one host and on a pair."""

import os
import re

from lab import gpu
from lab.host import wait_for
from support.serving import IDLE, WORKER, gpu_pids, install, lowest_available, serve, stray
from support.vacating import outcomes, running, started_at, state

NEED = "The units stay down: they need 97.4 GiB plus 6.1 GiB of headroom, and the host has"
BY_ITSELF = "The host starts them by itself once they fit; force overrides."


def test_many_small_processes_managed_memory_and_another_listed_unit_each_block(alone, controller, spark):
    serve(spark, "vllm")
    install(spark, "other", "ExecStart=/usr/local/bin/gpu-hold 76800")
    install(spark, "build", "ExecStart=sh -c 'for n in $$(seq 100); do gpu-hold 480 & done; wait'")
    install(spark, "managed", "ExecStart=/usr/local/bin/gpu-hold -u 61282 158")
    controller.variables["gpufleet_units"] = "vllm other"
    alone.remember()
    token = alone.module("state=vacated")["token"]
    refusals, last = [], None
    for unit, count in (("build", 100), ("managed", 1), ("other", 1)):
        spark.run("systemctl stop gpufleet-restore-*")  # Or it would start the model between two leftovers.
        spark.run(f"{f'systemctl stop {last};' if last else ''} systemctl start {(last := unit)}")
        wait_for(lambda count=count: len(gpu_pids(spark)) == count, "the leftover")
        refusals.append(re.sub(r"pid \d+", "pid N", alone.module(f"state=restored token={token} patience=0", 2)["msg"]))
    assert refusals == [
        f"{NEED} 66.2 GiB available. Memory is held by 101 processes in build.service, such as gpu-hold (pid N), "
        f"with 46.9 GiB. {BY_ITSELF}",
        f"{NEED} 53.1 GiB available. Memory is held by gpu-hold (pid N, user root, unit managed.service) with 0.2 GiB. "
        f"Nobody accounts for 59.8 GiB. {BY_ITSELF}",
        f"{NEED} 38.1 GiB available. Memory is held by gpu-hold (pid N, user root, unit other.service) with 75.0 GiB. "
        f"{BY_ITSELF}",
    ]
    table = " ".join(" ".join(controller.playbook("status").ends(0).result["msg"]).split())
    assert f"THE HOST WILL NOT RESTORE ITSELF: run systemctl start gpufleet-restore-{token}.service" in table
    run = controller.adhoc("all", "pair_vacated", f"state=restored token={token}")
    wait_for(lambda: f"waiting: [spark] {NEED}" in run.output, "progress")
    spark.run("systemctl stop other")
    assert (run.ends(0).result["restored"], round(lowest_available(spark))) == (["vllm.service"], 16)
    alone.assert_as_before()


def test_a_head_that_starts_its_worker_waits_for_room_there(pair, controller):
    head, worker = pair.hosts
    call = f"/var/cache/bytecode/start-{os.urandom(4).hex()}"  # The one folder that two lab hosts share.
    serve(
        worker,
        "agent",
        f"ExecStart=sh -c 'while sleep 0.1; do ! rm {call} || systemctl start vllm; done'\nStandardError=null",
    )
    head.run("systemctl stop vllm")
    serve(head, "vllm", f"ExecStartPre=touch {call}\n{WORKER}")
    controller.variables.update(gpufleet_start_order=["head", "worker"], force=True, steal=True)
    run = pair.in_body(settle_timeout=4, holder="ci")
    pid = stray(worker, "61440")
    assert (
        controller.playbook("restore", "-e", "target=head").ends(2).failure[0].startswith("head: This vacate is ci's ")
    )
    pair.resume()
    blocked = (
        f"worker: {NEED} 53.1 GiB available. Memory is held by gpu-hold (pid {pid}, user root, unit stray.scope) with "
        "60.0 GiB. Run gpufleet.admission.restore once they fit; force overrides."
    )
    deadline = min(state(host)["record"]["deadline_at"] for host in pair.hosts)
    held = (
        f"No member was started; gpufleet.admission.restore starts them. None starts by itself before {deadline}; "
        "at its deadline each judges only itself."
    )
    assert run.ends(2).failure == [blocked, held]
    assert controller.playbook("restore", "-e", "target=head gpufleet_settle_timeout=1").ends(2).failure == [
        blocked,
        held,
    ]
    worker.run(f"kill {pid}; sleep 3")
    assert "vllm.service" not in running(head) | running(worker)
    controller.playbook("restore", "-e", "target=head").ends(0)
    assert round(lowest_available(worker)) == 16
    pair.assert_as_before()


def test_a_member_that_cannot_be_reached_holds_nobody_back(pair):
    head, worker = pair.hosts
    run = pair.run(pair.pause(), "--limit", "head")
    pair.reached()
    worker.run("systemctl stop ssh; pkill -KILL sshd")
    pair.resume()
    assert run.ends(2).failure[0].startswith("worker: Unreachable; ")
    assert (outcomes(head), state(worker)["record"]["phase"]) == ([("restored", "bracket")], "vacated")


def test_nor_does_one_that_has_restored_itself_at_boot(pair):
    worker = pair.hosts[1]
    run = pair.run(pair.pause(), "--limit", "head")
    pair.reached()
    worker.cut_power()
    worker.power_on()
    worker.wait_until_up()
    wait_for(lambda: outcomes(worker), "the worker")
    pair.resume()
    assert run.ends(2).failure == [
        "worker: This vacate was restored by the host after a reboot, so the work did not have the host to itself.",
        "head: Restored vllm.service.",
    ]


def test_a_members_probe_may_need_a_unit_of_its_peer_that_waits_behind_another(pair, controller):
    head = pair.hosts[0]
    sign = f"/var/cache/bytecode/up-{os.urandom(4).hex()}"
    serve(head, "second", f"ExecStartPre=touch {sign}\n{IDLE}\nExecStopPost=rm {sign}")
    controller.hosts["head"]["gpufleet_units"] = [{"name": "vllm", "ready": {"argv": ["true"]}}, "second"]
    controller.hosts["worker"]["gpufleet_ready"] = {"argv": ["test", "-e", sign], "timeout": 5}
    pair.run().ends(0)
    pair.assert_as_before()


def test_units_load_one_after_the_other_and_an_idle_server_is_warned_of(alone, controller, spark):
    serve(spark, "z", f"{IDLE}\nExecStartPost=sleep 1")
    serve(spark, "vllm", "ExecStartPre=rm -f /loaded\nExecStart=sh -c 'sleep 2; touch /loaded; exec sleep infinity'")
    serve(spark, "a", IDLE)
    probe = {"argv": ["sh", "-c", "test -e /loaded # s3cret"]}
    controller.variables["gpufleet_units"] = ["z", {"name": "vllm", "ready": probe}, "a"]
    leave = "- ansible.builtin.raw: systemd-run --unit=left gpu-hold 61440\n- gpufleet.admission.host_occupancy:"
    run = alone.run(leave, "-v").ends(0)
    began = {
        unit: int(spark.run(f"systemctl show --value -p InactiveExitTimestampMonotonic {unit}"))
        for unit in ("vllm", "a")
    }
    assert started_at(spark, "z") <= began["vllm"] < began["a"] - 2e6
    assert "has 53.1 GiB available where it had 113.1 GiB when it came vacant." in " ".join(run.output.split())
    controller.variables["gpufleet_units"] = [{"name": "vllm", "redy": probe}]
    misspelt = controller.adhoc("spark", "admit", "", "-vvv").ends(2)
    assert misspelt.failure.startswith("units: unknown key 'redy'")
    assert "s3cret" not in run.output + misspelt.output + spark.run("journalctl; cat /var/lib/gpufleet/vacate.json")


def test_the_drivers_pool_is_emptied_for_a_need_a_lease_and_a_restore_but_never_by_a_gate(alone, controller, spark):
    spark.write("/var/lib/gpulab/driver/nvidia/params", gpu.POOLS_ON)
    serve(spark, "vllm")
    body = """
        - ansible.builtin.raw: timeout 0.3 gpu-hold 80000; sleep 0.2
        - {name: gate, gpufleet.admission.admit: {need_memory: 48GiB, on_refusal: report}}
        - {name: kept, gpufleet.admission.lease: {name: a, need_memory: 48GiB, reclaim_pool: false, on_refusal: report}}
        - gpufleet.admission.guarded_command: {cmd: "sh -c 'timeout 0.3 gpu-hold 40000; true'", need_memory: 48GiB}
    """
    run = alone.run(body, need_memory="48GiB").ends(0)
    for task in ("gate", "kept"):
        assert "which `echo 2 > /proc/sys/vm/drop_caches` as root gives back" in run.results(task)["spark"]["msg"]
    assert spark.run("cat /var/lib/gpulab/drop_caches; : >/var/lib/gpulab/drop_caches") == "2"
    controller.variables["gpufleet_reclaim_pool"] = False
    alone.run().ends(0)
    assert spark.run("cat /var/lib/gpulab/drop_caches") == ""
    alone.assert_as_before()
