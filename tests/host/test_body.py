"""A restore that cuts a body short ends its tasks. An attached container belongs to its job or its body."""

import json
import re
import shlex

import pytest

from lab.host import wait_for
from support.direct import age
from support.engines import FLAGS, IDLE, Engine, script
from support.serving import gpu_pids, install, serve
from support.shell import ended
from support.vacating import BY_AN_OPERATOR, messages_of, outcomes, state, wait_until_closed

ENDED = "The restore ended what was left of the body: "


def begin(host, command, token=None):
    """In the background, and with a token as a task of that vacate's body."""
    mark = f"GPUFLEET_VACATE={token}" if token else ""
    host.run(f"{mark} setsid -f systemd-run --quiet --scope sh -c {shlex.quote(command)} >/dev/null 2>&1 </dev/null")


def sleepers(host):
    """Each process of these tests is `sleep` with a number of its own. None may be left stopped."""
    found = re.findall(r"(?m)^(\S+) +\S*sleep (9\d\d)$", host.run("ps -eo stat,args"))
    assert [number for status, number in found if status.startswith("T")] == []
    return {int(number) for _status, number in found}


def await_sleepers(host, *numbers):
    wait_for(lambda: sleepers(host) >= set(numbers), f"the processes {numbers}", 60)


def pid_of(host, pattern):
    return host.run(f"pgrep -xf {shlex.quote(pattern)}")


@pytest.fixture
def vacated(alone, spark):
    serve(spark, "vllm")
    return alone.in_body(cleanup=[["sh", "-c", "ps -eo args >/at-cleanup"]])


def test_a_restore_ends_the_bodys_processes_before_the_cleanup_and_no_others(alone, spark, vacated):
    begin(spark, "setsid -f sleep 901; env -i sh -c 'sleep 902; :' & su - svc -c 'sleep 903' & wait", vacated.token)
    begin(spark, "exec sleep 904")
    begin(spark, "exec sleep 905", f"{vacated.token}0")
    await_sleepers(spark, 901, 902, 903, 904, 905)

    warnings = alone.restore().warnings
    assert (sleepers(spark), outcomes(spark)) == ({904, 905}, BY_AN_OPERATOR)
    assert re.findall(r"sleep (9\d\d)", spark.run("sort /at-cleanup")) == ["904", "905"]
    assert re.fullmatch(rf"{ENDED}(sleep \(pid \d+\)(, | and \d more\.)){{3}}", warnings)
    assert [warnings in each for each in messages_of(spark, "body_ended")] == [True]


def test_the_deadline_ends_a_build_that_holds_the_models_memory_and_one_that_keeps_forking(spark, vacated):
    begin(spark, "exec gpu-hold 48000", vacated.token)
    begin(spark, "while :; do env -i sleep 901 & sleep 0.05; done", vacated.token)
    (build,) = wait_for(lambda: gpu_pids(spark), "the build")
    age(spark)
    wait_until_closed(spark)
    assert (outcomes(spark), sleepers(spark), len(gpu_pids(spark) - {build})) == ([("restored", "deadline")], set(), 1)


def test_a_body_that_ended_by_itself_keeps_its_daemons(spark, vacated):
    begin(spark, "exec sleep 901", vacated.token)
    await_sleepers(spark, 901)
    assert (vacated.succeeds().warnings, sleepers(spark), messages_of(spark, "body_ended")) == ("", {901}, [])


def test_it_spares_itself_its_ancestors_sshd_and_a_login_shell(shell, spark, vacated):
    login = "import os, pty; pty.fork()[0] or os.execv('/bin/bash', ['-bash']); os.wait()"
    begin(spark, f'python3 -c "{login}" & /usr/sbin/sshd -D -o ListenAddress=127.0.0.1:2222 & sleep 901', vacated.token)
    await_sleepers(spark, 901)
    find = "pgrep -xf '[-]bash'; pgrep -f '^[^ ]*sshd.*:2222'"
    wait_for(lambda: len(spark.run(find, check=False).split()) == 2, "the shell and sshd")
    spared = spark.run(find).split()

    begin(spark, "sleep 902 & gpufleet restore 2>&1 | cat >/said; echo survived >>/said", vacated.token)
    wait_for(lambda: "survived" in spark.run("cat /said", check=False), "the restore")
    assert "Restored vllm.service." in spark.run("cat /said")
    assert (sleepers(spark), outcomes(spark)) == (set(), BY_AN_OPERATOR)
    assert [spark.run(f"ps -o state= -p {pid}") for pid in spared] == ["S", "S"]


@pytest.fixture
def installing(spark, vacated):
    """The body runs a package manager in a pipeline, beside a build. It gives the name that messages use."""
    script(spark, "/opt/apt-get", "sleep 901 || :\necho installed")
    begin(spark, "sleep 902 & /opt/apt-get | cat | cat >/installed; sleep 903", vacated.token)
    await_sleepers(spark, 901, 902)
    return f"apt-get (pid {pid_of(spark, '/bin/sh /opt/apt-get')})"


def test_it_waits_for_a_package_manager_and_then_the_host_finishes(alone, spark, installing):
    problem = f"The workloads stay down until {installing}, a package manager of the body, has ended; force overrides."
    assert alone.restore(settle_timeout=1).failure == [f"spark: {problem}"]
    assert (sleepers(spark), gpu_pids(spark), state(spark)["record"]["problem"]) == ({901}, set(), problem)
    assert spark.run("ls /at-cleanup", check=False) == ""

    spark.run(f"kill {pid_of(spark, 'sleep 901')}")
    wait_until_closed(spark)
    assert (spark.run("cat /installed"), sleepers(spark), outcomes(spark)) == ("installed", set(), BY_AN_OPERATOR)


def test_force_neither_waits_for_a_package_manager_nor_kills_it(alone, spark, installing):
    build = pid_of(spark, "sleep 902")
    warnings = alone.restore(force=True).warnings
    assert f"{ENDED}sleep (pid {build})." in warnings
    assert f"The restore does not wait for {installing}, a package manager of the body. Its task runs on." in warnings
    assert (sleepers(spark), outcomes(spark)) == ({901}, BY_AN_OPERATOR)


def test_abandoning_neither_waits_nor_kills(alone, spark, installing):
    assert alone.module("state=abandoned any_token=true")["msg"] == "Abandoned; nothing was started."
    assert sleepers(spark) == {901, 902}


def run(engine, number, flags=""):
    return f"{engine} run {flags} {FLAGS} model:1 /usr/bin/sleep {number}"


@pytest.mark.engines
@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_restore_ends_the_attached_containers_of_the_body_and_no_others(alone, spark, name):
    engine = Engine(spark, name)
    serve(spark, "vllm")
    token = alone.in_body().token
    engine.create("made", command="/usr/bin/sleep 903")
    for number, command, mark in (
        (905, run(name, 905), None),
        (901, run(name, 901, "--restart always --name build"), token),
        (902, run(name, 902, "--rm"), token),
        (903, f"{name} start -a made", token),
        (904, f"{run(name, 904, '-d')}; sleep 999", token),
        (906, run(name, 906), None),
    ):
        begin(spark, command, mark)
        await_sleepers(spark, number)

    warnings = alone.restore().warnings
    assert (sleepers(spark), outcomes(spark)) == ({904, 905, 906}, BY_AN_OPERATOR)
    assert re.search(r"; container build; container [a-z]+_[a-z]+; container made\.", warnings)
    assert "Container build was stopped with the body, and its restart policy went from always to no." in warnings
    assert engine.all()["build"] == ("exited", "no")


@pytest.mark.engines
def test_a_cancelled_job_takes_its_attached_containers_along_and_no_others(shell, docker, spark):
    shell.install(workloads="container=proxy memory=1GiB unit=web memory=1GiB")
    install(spark, "web")
    docker.create("proxy", command="/usr/bin/sleep 905")
    docker.compose("tools", {"task": {"command": "/usr/bin/sleep 903"}}, "config")
    begin(spark, run("docker", 906))
    await_sleepers(spark, 906)
    # No client passes a signal on, so only the tie can end these.
    script(spark, "/opt/job.sh", f"""
        trap '' TERM
        after() {{ until pgrep -xf "/usr/bin/sleep $1" >/dev/null; do sleep 0.1; done; }}
        {run("docker", 901, "--sig-proxy=false --name build")} & after 901
        {run("docker", 902, "--sig-proxy=false --rm")} & after 902
        docker compose -f /opt/tools/compose.yml run -T task & after 903
        {run("docker", 904, "-d")}
        docker start -a proxy & after 905
        echo ready; wait
    """)  # fmt: skip
    job = shell.job("--name build --no-exclusive --need-memory 1GiB", "/opt/job.sh")
    await_sleepers(spark, 901, 902, 903, 904, 905)
    begin(spark, run("docker", 907))
    await_sleepers(spark, 907)

    def own():
        return json.loads(spark.run("cat /run/gpufleet/containers-*.json"))["own"]

    wait_for(lambda: len(own()) == 3, "the job's containers to be tracked", 20)
    spark.run("pkill -STOP -f '^docker start -a proxy'")
    assert shell.run("cancel build").returncode == 0
    assert (ended(job).returncode, sleepers(spark), shell.leases()) == (137, {904, 905, 906, 907}, {})


@pytest.mark.engines
def test_a_container_that_a_stranger_starts_again_is_no_longer_the_jobs(shell, docker, spark):
    docker.create("tool", command=IDLE)
    job = shell.job("--name build", "sh -c 'echo ready; docker start -a tool; sleep 999'")

    def own():
        return json.loads(spark.run("cat /run/gpufleet/containers-*.json"))["own"]

    wait_for(own, "the container to be tracked", 20)
    docker("kill tool")
    wait_for(lambda: not own(), "the container to be forgotten", 20)
    docker("start tool")
    shell.run("cancel build")
    assert (ended(job).returncode, docker.running()) == (137, {"tool"})


@pytest.mark.engines
def test_the_step_of_a_build_ends_with_its_job_or_its_body_though_the_engine_hangs(alone, shell, docker, spark):
    spark.run(
        "mkdir -p /build/root; cd /build; "
        "cp --parents -L -t root /usr/bin/sleep $(ldd /usr/bin/sleep | grep -o '/[^ ]*')"
    )
    spark.write("/build/Dockerfile", 'FROM scratch\nCOPY root /\nRUN ["/usr/bin/sleep", "901"]\n')
    shell.install(units=None, optional_units="vllm")
    job = shell.job("--name build", "sh -c 'echo ready; docker build --network host /build'")
    await_sleepers(spark, 901)
    spark.run("pkill -STOP -x dockerd")
    shell.run("cancel build")
    assert (ended(job).returncode, sleepers(spark)) == (137, set())
    spark.run("pkill -CONT -x dockerd")

    serve(spark, "vllm")
    begin(spark, "docker buildx build --network host /build", alone.in_body().token)
    await_sleepers(spark, 901)
    spark.run("pkill -STOP -x dockerd")
    assert (alone.restore().warnings.endswith("; a step of its build."), sleepers(spark)) == (True, set())
    spark.run("pkill -CONT -x dockerd")
