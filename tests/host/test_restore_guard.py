"""The restore starts nothing that does not fit, on one host and on a pair."""

import os
import re

from lab import gpu
from lab.host import wait_for
from support.direct_vacate import once_told
from support.room import BY_ITSELF
from support.serving import IDLE, gpu_pids, install, lowest_available, serve
from support.vacating import NEED, wait_until_closed


def test_many_small_processes_managed_memory_and_another_listed_unit_each_block(alone, direct, spark):
    serve(spark, "vllm")
    install(spark, "other", "ExecStart=/usr/local/bin/gpu-hold 76800")
    install(spark, "build", "ExecStart=sh -c 'for n in $$(seq 100); do gpu-hold 480 & done; wait'")
    install(spark, "managed", "ExecStart=/usr/local/bin/gpu-hold -u 61282 158")
    direct.options["units"] = "vllm other"
    alone.remember()
    token = alone.module("state=vacated fence=false")["token"]
    refusals, last = [], None
    for unit, count in (("build", 100), ("managed", 1), ("other", 1)):
        spark.run("systemctl stop gpufleet-restore-*")  # Or it would start the model between two leftovers.
        spark.run(f"{f'systemctl stop {last};' if last else ''} systemctl start {(last := unit)}")
        wait_for(lambda count=count: len(gpu_pids(spark)) == count, "the leftover")
        refusals.append(
            re.sub(r"pid \d+", "pid N", alone.module(f"state=restored token={token} patience=0", fails=True)["msg"])
        )
    assert refusals == [
        f"{NEED} 66.2 GiB available. Memory is held by 101 processes in build.service, such as gpu-hold (pid N), "
        f"with 46.9 GiB. {BY_ITSELF}",
        f"{NEED} 53.1 GiB available. Memory is held by gpu-hold (pid N, user root, unit managed.service) with 0.2 GiB. "
        f"Nobody accounts for 59.8 GiB. {BY_ITSELF}",
        f"{NEED} 38.1 GiB available. Memory is held by gpu-hold (pid N, user root, unit other.service) with 75.0 GiB. "
        f"{BY_ITSELF}",
    ]
    table = " ".join(" ".join(direct.table()).split())
    assert f"THE HOST WILL NOT RESTORE ITSELF: run systemctl start gpufleet-restore-{token}.service" in table
    result = alone.module(f"state=restored token={token}", waiting=once_told(NEED, spark, "systemctl stop other"))
    assert (result["restored"], round(lowest_available(spark))) == (["vllm.service"], 16)
    alone.assert_as_before()


def test_a_member_that_has_restored_itself_at_boot_holds_nobody_back(pair):
    worker = pair.hosts[1]
    vacate = pair.in_body()
    worker.power_cycle()
    wait_until_closed(worker)
    assert vacate.finish().failure == [
        "worker: This vacate was restored by the host after a reboot, so the work did not have the host to itself.",
        "head: Restored vllm.service.",
    ]


def test_a_members_probe_may_need_a_unit_of_its_peer_that_waits_behind_another(pair, direct):
    head = pair.hosts[0]
    sign = f"/var/cache/bytecode/up-{os.urandom(4).hex()}"
    serve(head, "second", f"ExecStartPre=touch {sign}\n{IDLE}\nExecStopPost=rm {sign}")
    direct.own["head"]["units"] = [{"name": "vllm", "ready": {"argv": ["true"]}}, "second"]
    direct.own["worker"]["ready"] = {"argv": ["test", "-e", sign], "timeout": 5}
    pair.in_body().succeeds()
    pair.assert_as_before()


def test_the_drivers_pool_is_emptied_for_a_need_a_lease_and_a_restore_but_never_by_a_gate(alone, direct, spark):
    spark.write("/var/lib/gpulab/driver/nvidia/params", gpu.POOLS_ON)
    serve(spark, "vllm")
    vacate = alone.in_body(need_memory="48GiB")
    spark.run("timeout 0.3 gpu-hold 80000 || sleep 0.2")
    need = f"need_memory=48GiB token={vacate.token}"
    for result in (direct.fails("admit", need), direct.fails("lease", f"{need} name=a reclaim_pool=false")):
        assert "which `echo 2 > /proc/sys/vm/drop_caches` as root gives back" in result["msg"]
    direct.succeeds("guarded_command", need, cmd="sh -c 'timeout 0.3 gpu-hold 40000; true'")
    vacate.succeeds()
    assert spark.run("cat /var/lib/gpulab/drop_caches; : >/var/lib/gpulab/drop_caches") == "2"
    direct.options["reclaim_pool"] = False
    alone.in_body().succeeds()
    assert spark.run("cat /var/lib/gpulab/drop_caches") == ""
    alone.assert_as_before()
