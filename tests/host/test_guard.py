"""A job's supervisor, under the gpufleet command."""

import json

from lab.host import wait_for
from support.serving import gpu_pids, stray
from support.shell import ended

GIB = 1 << 30
TRAINER = """
import os, signal, time
held = bytearray(b"x") * (256 << 20)
for _worker in range(20):
    if os.fork() == 0:
        signal.pause()
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved"), exit()))
print("up", flush=True)
signal.pause()
"""


def test_on_abort_runs_once_on_every_abnormal_end_and_no_job_outlives_its_supervisor(shell, spark):
    told = "--on-abort \"sh -c 'printenv CUDA_VISIBLE_DEVICES >>/told'\""
    supervisor = "systemctl kill --kill-whom=main --signal={} {}"
    endings = {
        "The job was killed because its supervisor died.": lambda: spark.run(
            supervisor.format("KILL", shell.job_unit())
        ),
        "The job was told to stop.": lambda: shell.signal("INT", "gpu-hold"),
        "The job died of signal 9.": lambda: spark.run("pkill -KILL -x gpu-hold"),
    }
    for why, end in endings.items():
        job = shell.job(told)
        end()
        done = ended(job)
        assert (done.returncode, done.stderr, gpu_pids(spark), shell.leases()) == (137, f"gpufleet: {why}\n", set(), {})
    assert shell.json(f"run {told} --max-runtime 0.3 -- sleep 99", 137)["abort_reason"] == "max_runtime"
    assert shell.json(f"run {told} -- sh -c 'setsid -f gpu-hold 1; exit 3'", 3)["on_abort_rc"] is None
    assert (spark.run("cat /told").split(), gpu_pids(spark)) == (["0"] * 4, set())

    job = shell.job("")
    spark.run(supervisor.format("STOP", shell.job_unit()))
    assert (ended(job).stderr, gpu_pids(spark)) == (
        "gpufleet: The job was killed because its supervisor died.\n",
        set(),
    )


def test_a_login_inside_the_job_is_measured_and_killed_with_it(shell, spark):
    login = "su - svc -c 'exec setsid -w gpu-hold {}'"
    result = shell.json(f"run --no-exclusive --need-memory 1G --abort-below 100G -- {login.format('-g 8000 1')}", 137)
    assert (result["abort_reason"], result["peak_gpu_memory"] > GIB, gpu_pids(spark)) == ("memory", True, set())
    job = shell.job("", login.format(1000))
    assert "session-" in spark.run(f"cat /proc/{min(gpu_pids(spark))}/cgroup")
    wait_for(
        lambda: str(min(gpu_pids(spark))) in spark.run("cat /run/gpufleet/jobs/*/escaped", check=False), "the note"
    )
    spark.run(f"systemctl kill --kill-whom=main --signal=KILL {shell.job_unit()}")
    assert (ended(job).returncode, gpu_pids(spark)) == (137, set())


def test_forks_that_share_pages_keep_their_promise_and_a_wrapped_job_gets_its_grace(shell, spark):
    spark.write("/opt/train.py", TRAINER)
    job = shell.job("--no-exclusive --need-memory 10GiB", "sh -c 'python3 /opt/train.py; echo end'")
    assert 10 * GIB - (330 << 20) < shell.json("admit", 1)["promised"] < 10 * GIB - (250 << 20)
    shell.signal("TERM", "train")
    assert ended(job).stdout == "saved\n"


def test_a_good_job_ends_well_whatever_happens_around_it(shell, spark):
    firsts = [shell.start("run --no-exclusive --need-memory 1G -- echo ran") for _job in range(4)]
    assert [(done.returncode, done.stdout) for done in map(ended, firsts)] == [(0, "ran\n")] * 4

    told = "--on-abort 'touch /told'"
    crash = "sh -c 'echo crash >/var/lib/gpulab/fault; sleep 2; rm /var/lib/gpulab/fault'"
    result = shell.json(f"run {told} --gpu-source nvml --no-exclusive --need-memory 1G -- {crash}")
    assert (result["peak_memory"], result["warnings"]) == (
        None, ["The job's own peak is unknown, since the process that asked the GPU driver died."],
    )  # fmt: skip

    spark.run("mount -t tmpfs -o size=2m,mode=755 small /run/gpufleet")
    assert shell.json(f"run {told} -- sh -c 'cat /dev/zero >/run/gpufleet/fill; exit 0'")["aborted"] is False
    spark.run("umount /run/gpufleet")

    reexec = 'systemd-run "--property=ExecStartPre=sh -c \'systemctl daemon-reexec; sleep 1\'" "$@"'
    spark.write("/usr/local/bin/systemd-run", f"#!/bin/sh\n/usr/bin/{reexec} || {{ touch /lost; exit 1; }}")
    spark.run("chmod +x /usr/local/bin/systemd-run")
    assert shell.json(f"run {told} -- sh -c 'echo ran; exit 3'", 3)["stdout"] == "ran"
    assert spark.run("ls /lost /told", check=False) == "/lost"


def test_a_kill_names_whoever_took_the_memory_and_on_abort_runs_in_the_jobs_folder(direct, shell, spark):
    job = shell.job("--name mine --watch off --need-memory 2GiB --chdir /tmp --on-abort 'touch told'")
    assert direct.succeeds("lease", "name=mine state=absent")["msg"] == (
        f"The lease mine ends with its running job. To cancel that, run systemctl stop {shell.job_unit()} on the host."
    )
    pid = stray(spark, "114000")
    ending = json.loads(ended(job) and spark.run("ls /tmp/told >&2; cat /var/log/gpufleet/*/result.json"))
    assert ending["why"].endswith(
        f"That memory is not the job's own: it is held by gpu-hold (pid {pid}, user root, unit stray.scope) "
        "with 111.3 GiB."
    )
    assert (ending["peak"]["memory"] or 0) < GIB + (100 << 20)
