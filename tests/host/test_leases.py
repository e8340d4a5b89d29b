"""The ledger on a real host, through the gpufleet command and the modules."""

import re
import signal

from lab import gpu
from lab.host import wait_for
from support.interface import released
from support.serving import serve, stray
from support.shell import ended

GIB = 1 << 30
LEDGER = "/var/lib/gpufleet/leases.json"


def test_exit_codes(direct, shell, spark):
    shell.install(owned_by="team", subject="team", optional_units="vllm")
    codes = {line: int(code) for _exit, code, line in (each.split(" ", 2) for each in released("exit"))}
    assert {line: shell.run(line).returncode for line in codes} == codes
    assert shell.run("admit --need-memory 48").stderr.startswith("gpufleet: --need-memory: '48' is ambiguous")
    assert shell.run("run -- true", user="svc").returncode == 4
    serve(spark, "vllm")
    assert shell.run("admit --optional-units ''").returncode == 5
    direct.succeeds("pair_vacated", "state=vacated stable_for=0 holder=gone")
    assert "This vacate is gone's" in shell.json("restore", 1)["msg"]
    assert shell.run("restore --steal").stdout == "Restored vllm.service.\n"
    spark.run("rm /etc/gpufleet/settings.json")
    assert shell.run("admit").returncode == 6
    shell.install(state="absent")
    assert spark.run("ls /usr/local/bin | grep -c gpufleet", check=False) == "0"


def test_jobs_get_distinct_free_gpus_and_are_told_which(direct, shell, spark):
    spark.write("/var/lib/gpulab/devices", gpu.discrete(8))
    stray(spark, "5000@1")
    hold = """sh -c 'echo $CUDA_VISIBLE_DEVICES; exec gpu-hold 9000@${CUDA_VISIBLE_DEVICES%,*}'"""
    racing = [shell.start(f"run --resources gpus=2 -- {hold}") for _job in range(3)]
    assert sorted(job.stdout.readline() for job in racing) == ["0,2\n", "3,4\n", "5,6\n"]
    assert shell.json("run --resources gpus=2 -- true", 75)["verdict"] == "queued"
    last = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; timeout 1 gpu-hold 9216@7 >&2 || true"]
    result = direct.succeeds("guarded_command", "resources=gpus=1 need_gpu_memory=4G", argv=last)
    assert (result["stdout"], result["granted"]["gpu_ids"]) == ("7", [7])
    for trait in ("reset", "prohibited", "mig"):
        spark.write("/var/lib/gpulab/traits", f"7 {trait}")
        assert shell.json("run --resources gpus=1 -- true", 75)["verdict"] == "queued"
    assert direct.fails("admit", "gpu_count=9")["cause"].startswith("nvml lists 8 GPUs, but ")
    figures = [result[f"{which}_gpu_memory"] for which in ("declared", "peak", "suggested")]
    assert figures == [4 * GIB, 9 * GIB, 11 * GIB]


def test_preemption_stops_the_victim_tells_it_and_waits_for_its_memory(direct, shell, spark):
    shared = "--no-exclusive --need-memory 50GiB"
    older = shell.job(f"{shared} --name older --holder a", "gpu-hold 51000")
    newer = shell.job(f"{shared} --name newer --holder b --on-abort 'touch /told'", "gpu-hold -l 3 51000")
    terms = "name=urgent holder=c exclusive=false need_memory=50GiB preempt=true"
    assert direct.fails("lease", terms)["preempted"] == []
    result = direct.succeeds("lease", f"{terms} priority=1")
    assert (result["preempted"], result["available"] > 60 * GIB) == (["newer"], True)
    victim = ended(newer)
    assert victim.returncode == 137
    assert victim.stderr == "gpufleet: The job was preempted by the request urgent of c, at priority 1.\n"
    assert (older.poll(), list(shell.leases()), spark.run("ls /told")) == (None, ["older", "urgent"], "/told")


def test_a_full_disk_a_damaged_ledger_and_a_reboot_never_promise_twice(shell, spark):
    spark.run("for dir in lib log; do mount --mkdir -t tmpfs -o size=2m,mode=755 small /var/$dir/gpufleet; done")
    chatty = "sh -c 'echo up; until [ -e /go ]; do sleep 0.1; done; seq 1000000'"
    job = shell.job("--name a --no-exclusive --need-memory 60GiB", chatty)
    spark.run("cat /dev/zero >/var/lib/gpufleet/fill || true")
    assert shell.json("run --no-exclusive --need-memory 1GiB -- true", 75)["msg"] == (
        f"Nothing was granted, since {LEDGER} could not be written: No space left on device."
    )
    spark.run("touch /go")
    done = ended(job)
    assert (done.returncode, "Some output is lost" in done.stderr, shell.leases()) == (0, True, {})
    spark.run("umount --lazy /var/lib/gpufleet /var/log/gpufleet")

    job = shell.job("--name b --need-memory 60GiB")
    spark.run(f"echo junk >{LEDGER}")
    assert shell.json("run -- true", 75)["cause"] == (
        f"{LEDGER} is damaged; move it aside, and the other copy of the ledger takes over"
    )
    assert spark.run(f"cat {LEDGER}; rm {LEDGER}") == "junk"
    assert list(shell.leases()) == ["b"]
    spark.run("rm /run/gpufleet/leases.json")
    assert "runs, but the ledger has lost its lease" in shell.json("admit --no-exclusive --need-memory 1G", 6)["cause"]
    spark.run("sed -i 's/ [0-9]* / 2000000 /' /var/lib/gpulab/idle")
    assert "available memory fell" in ended(job).stderr
    spark.write("/var/lib/gpulab/idle", " ".join(map(str, gpu.SPARK_IDLE)))

    wait_for(lambda: shell.run("admit").returncode == 0, "the memory")
    shell.job("--name c")
    spark.power_cycle()
    status = shell.json("status")
    assert (status["verdict"], status["leases"], status["gpu_processes"]) == ("unoccupied", [], [])


def test_memory_that_a_job_takes_and_frees_in_turns_is_never_granted_behind_a_slow_driver(shell, spark):
    spark.write("/var/lib/gpulab/idle", f"{64 << 20} {57 << 20} {57 << 20}")
    shared = "--no-exclusive --need-memory 40GiB --gpu-source nvidia-smi"
    job = shell.job(shared, "sh -c 'while :; do timeout 0.4 gpu-hold 40960; sleep 0.6; done'")
    spark.write("/var/lib/gpulab/fault", "slow")
    asks = [shell.json(f"run {shared} --holder b -- true", 75)["verdict"] for _ask in range(8)]
    assert (asks, job.poll()) == (["memory_short"] * 8, None)


def test_a_suspended_waiter_holds_nobody_up_and_a_long_queue_empties(direct, shell, spark):
    direct.succeeds("lease", "name=whole holder=ci")
    suspended = shell.start("run --wait 5m --name first -- echo first")
    assert suspended.stderr.readline().startswith("gpufleet: waiting: Queued behind the lease whole")
    cancel = r"To cancel it, interrupt the play that waits, or run gpufleet cancel [0-9a-f]+ on the host\.$"
    assert re.search(cancel, direct.succeeds("lease", "name=first state=absent", check=True)["msg"])
    shell.signal("STOP", "first")
    others = [shell.start("run --wait 5m --no-exclusive --need-memory 1GiB -- echo ran") for _waiter in range(12)]
    wait_for(lambda: len(shell.json("status")["waiters"]) == 13, "the others")
    direct.succeeds("lease", "name=whole holder=ci state=absent")
    assert ([ended(each).stdout for each in others], suspended.poll()) == (["ran\n"] * 12, None)
    shell.signal("CONT", "first")
    suspended.send_signal(signal.SIGCONT)  # nsenter has stopped along with it.
    assert ended(suspended).stdout == "first\n"
