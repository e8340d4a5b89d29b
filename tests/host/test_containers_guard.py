"""A job's containers count as its memory, and die with it."""

import pytest

from lab.host import wait_for
from support.engines import FLAGS, IDLE, Engine, script
from support.serving import gpu_pids, install, lowest_available
from support.shell import ended

pytestmark = pytest.mark.engines
GIB = 1 << 30
RUNAWAY = f"{FLAGS} model:1 /usr/local/bin/gpu-hold -g 15000 1000"
GUARD = "run --abort-below 80GiB --containers"
NO_ANSWER = "The job's containers were killed, but their engine did not answer, and may restart them."


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_runaway_container_dies_before_the_host_and_stays_dead(shell, spark, name):
    engine = Engine(spark, name)
    engine.serve("job-older", command=IDLE)
    script(
        spark,
        "/opt/job.sh",
        f"{name} run -d --name other {FLAGS} model:1 {IDLE}\n{name} run --restart always --name job-1 {RUNAWAY}",
    )
    result = shell.json(f"{GUARD} 'job-*' -- /opt/job.sh", 137)
    assert (result["abort_reason"], result["peak_gpu_memory"] > 15 * GIB, gpu_pids(spark)) == ("memory", True, set())
    assert engine.all() == {"job-older": ("running", "no"), "other": ("running", "no"), "job-1": ("exited", "no")}
    assert (
        "Container job-1 was stopped with the job, and its restart policy went from always to no." in result["warnings"]
    )
    assert lowest_available(spark) > 70


def test_without_the_option_the_container_dies_with_its_client(shell, docker, spark):
    docker.serve("older", command=IDLE)
    result = shell.json(f"run --abort-below 80GiB -- docker run --name job-1 {RUNAWAY}", 137)
    assert (result["abort_reason"], result["peak_gpu_memory"] > 15 * GIB, gpu_pids(spark)) == ("memory", True, set())
    wait_for(lambda: docker.all() == {"older": ("running", "no"), "job-1": ("exited", "no")}, "the engine to see it")
    assert lowest_available(spark) > 70


def test_it_dies_though_the_engine_hangs(shell, docker, spark):
    script(spark, "/opt/job.sh", f"docker run -d --name job-1 {RUNAWAY}\npkill -STOP -x dockerd\nsleep 99")
    result = shell.json(f"{GUARD} job-1 -- /opt/job.sh", 137)
    assert (result["abort_reason"], gpu_pids(spark), NO_ANSWER in result["warnings"]) == ("memory", set(), True)
    assert lowest_available(spark) > 70
    spark.run("pkill -CONT -x dockerd")


def test_a_runaway_build_dies_though_the_engine_hangs(shell, docker, spark):
    spark.write("/var/lib/gpulab/real", "ram-hold\n")
    spark.write("/build/Dockerfile", 'FROM scratch\nCOPY ram-hold /\nRUN ["/ram-hold", "-g", "400", "3000"]\n')
    script(spark, "/opt/helper.sh", "until pgrep -x ram-hold; do sleep 0.05; done; pkill -STOP -x dockerd")
    spark.run("cp /usr/local/bin/ram-hold /build; systemd-run --quiet /opt/helper.sh")
    result = shell.json("run --abort-below 112GiB --containers buildkit -- docker build --network host /build", 137)
    assert (result["abort_reason"], spark.run("pgrep -r RSD -x ram-hold", check=False)) == ("memory", "")
    assert lowest_available(spark) > 111
    spark.run("pkill -CONT -x dockerd")


def test_its_memory_is_the_leases_and_it_ends_with_the_job_or_its_supervisor(shell, docker, spark):
    shell.install(workloads="container=proxy memory=1GiB unit=web memory=1GiB")
    install(spark, "web", f"ExecStart=/usr/bin/docker run --rm --name web {FLAGS} model:1 {IDLE}")
    docker.create("proxy", command=IDLE)
    job = shell.job(
        "--no-exclusive --need-memory 10GiB --containers '*'",
        f"docker run --rm {FLAGS} model:1 /usr/local/bin/gpu-hold 8192",
    )
    wait_for(lambda: 1.9 * GIB < shell.json("admit", 5)["promised"] <= 2 * GIB, "the container to count")
    docker("start proxy; systemctl start web")
    wait_for(lambda: docker("ps --quiet --filter name=web"), "the unit's container")
    spark.run(f"systemctl kill --kill-whom=main --signal=KILL {shell.job_unit()}")
    assert (ended(job).returncode, gpu_pids(spark)) == (137, set())

    result = shell.json(
        f"run --no-exclusive --need-memory 1GiB --containers '*' -- docker run -d --name left {FLAGS} model:1 {IDLE}"
    )
    assert result["aborted"] is False
    wait_for(
        lambda: docker.all() == {"proxy": ("running", "no"), "web": ("running", "no"), "left": ("exited", "no")},
        "the engine to see it",
    )
    assert spark.run("ls /run/gpufleet | grep containers", check=False) == ""
