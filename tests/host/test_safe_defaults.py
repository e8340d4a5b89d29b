"""Under default settings nothing starts a model beside the work: no colleague, no engine, and not the restore."""

import json

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import DirectRunner
from support.engines import IDLE, MODEL, Engine, holds_the_model
from support.serving import gpu_pids, lowest_available, refusal_of, serve, stray
from support.vacating import outcomes, problem_of, wait_until_closed

VLLM = {"container": "vllm"}
SMALL = "/usr/local/bin/gpu-hold 20480"
GROWING = "/usr/local/bin/gpu-hold -g 20480 1024"
STOPPED_AGAIN = "Container old was down before the vacate, and has been stopped again."


def docker_is(host):
    return host.run("systemctl is-active docker.service", check=False)


def admit(direct, *workloads, **options):
    return direct.call("spark", "admit", units=None, workloads=list(workloads), **options)


def with_an_old_model(docker, policy="always"):
    """A small model serves, and last month's large one has been stopped."""
    docker.serve("old", f"--restart {policy}", f"{MODEL} -x 143")
    docker("stop old")
    docker.serve("vllm", "--restart always", SMALL)


def blocked(host):
    age(host)
    return problem_of(host)


def test_a_listed_unit_cannot_be_started_unless_the_fence_is_off(alone, spark):
    serve(spark, "vllm")
    vacate = alone.in_body()
    assert (refusal_of(spark, "systemctl start vllm"), gpu_pids(spark)) == ("Job for vllm.service canceled.", set())
    vacate.succeeds()
    vacate = alone.in_body(fence=False)
    assert refusal_of(spark, "systemctl start vllm") == "started"
    vacate.succeeds()
    alone.assert_as_before()


@pytest.mark.engines
@pytest.mark.parametrize("policy", ["always", "on-failure"])
def test_docker_is_not_woken_until_what_it_would_start_fits(listing, docker, spark, policy):
    with_an_old_model(docker, policy)
    before = docker.all()
    listing(VLLM).in_body()
    spark.run("systemctl stop docker.service")
    pid = stray(spark, "61440")
    assert blocked(spark) == (
        "The workloads stay down: an engine that is down would start container old, so they need 97.4 GiB plus 6.1 GiB "
        f"of headroom, and the host has 53.1 GiB available. Memory is held by gpu-hold (pid {pid}, user root, unit "
        "stray.scope) with 60.0 GiB. The host starts them by itself once they fit; force overrides."
    )
    assert (docker_is(spark), gpu_pids(spark)) == ("inactive", {pid})
    spark.run("systemctl stop stray.scope")
    age(spark)
    wait_until_closed(spark)
    assert (docker.all(), outcomes(spark)) == (before, [("restored", "deadline")])
    assert lowest_available(spark) > 15


@pytest.mark.engines
def test_docker_is_woken_beside_a_build_if_it_would_start_no_model(listing, docker, spark):
    with_an_old_model(docker, "unless-stopped")
    docker.serve("proxy", "--restart always", IDLE)
    before = docker.all()
    vacate = listing(VLLM).in_body()
    spark.run("systemctl stop docker.service")
    stray(spark, "61440")
    vacate.succeeds()
    assert docker.all() == before


@pytest.mark.engines
def test_docker_is_not_woken_beside_a_model_to_put_a_policy_back(listing, docker, spark):
    with_an_old_model(docker)
    docker("stop vllm")
    serve(spark, "model")
    vacate = listing({"unit": "model"}, {**VLLM, "optional": True}).in_body()
    spark.run("systemctl stop docker.service")
    assert vacate.succeeds().warnings == STOPPED_AGAIN
    assert (docker.all(), holds_the_model(spark)) == (dict.fromkeys(("old", "vllm"), ("exited", "always")), True)
    assert lowest_available(spark) > 15


@pytest.mark.engines
def test_a_rollback_does_not_wake_docker_until_what_it_would_start_fits(direct, docker, spark):
    docker.serve("old", "--restart always")
    docker("stop old")
    docker.compose("llm", {"model": {"command": SMALL, "restart": "always"}})
    assert holds_the_model(spark)
    before, upgrade = docker.all(), DirectRunner(direct, "cutover")
    direct.options.update(units=None, workloads=[{"compose": "llm"}])
    upgrade.in_body(cutover_in_place=True)
    spark.run("systemctl stop docker.service")
    pid = stray(spark, "61440")
    assert blocked(spark).startswith("The workloads stay down: an engine that is down would start container old, so ")
    assert (docker_is(spark), gpu_pids(spark)) == ("inactive", {pid})
    spark.run("systemctl stop stray.scope")
    age(spark)
    wait_until_closed(spark)
    assert (docker.all(), outcomes(spark)) == (before, [("rolled_back", "deadline")])


@pytest.mark.engines
def test_a_stopped_on_failure_container_that_a_restart_of_docker_starts_is_stopped_again(listing, docker, spark):
    with_an_old_model(docker, "on-failure")
    docker.create("done", "--restart on-failure", "/usr/bin/true")
    docker("start --attach done")
    before = docker.all()
    vacate = listing(VLLM).in_body()
    spark.run("systemctl restart docker.service")
    assert docker.running() == {"old"}
    assert (vacate.succeeds().warnings, docker.all()) == (STOPPED_AGAIN, before)


@pytest.mark.engines
def test_what_docker_would_start_occupies_the_host_while_docker_is_down(direct, docker, spark):
    policies = {
        "always": "always",
        "kept": "unless-stopped",
        "failed": "on-failure",
        "off": "unless-stopped",
        "no": "no",
    }
    for name, policy in policies.items():
        docker.serve(name, f"--restart {policy}", IDLE)
    docker.create("new", "--restart always", IDLE)
    docker.compose("llm", {"model": {"restart": "always"}, "ui": {}})
    docker("stop always failed off")
    spark.run("systemctl stop docker.service")
    entries = {name: {"container": name} for name in (*policies, "new")}
    entries.update({"llm-model-1": {"compose": "llm"}, "llm-ui-1": {"compose": "llm", "services": "ui"}})
    verdicts = {name: admit(direct, entry)["verdict"] for name, entry in entries.items()}
    occupied = {"always", "kept", "failed", "llm-model-1"}
    assert verdicts == {name: "occupied" if name in occupied else "unoccupied" for name in entries}
    assert admit(direct, entries["always"])["msg"] == (
        "Occupied by container always (starts with Docker); 113.1 GiB of host memory is available. "
        "Run the work inside the vacate role, or use another host."
    )
    assert docker_is(spark) == "inactive"
    assert docker.running() == occupied


@pytest.mark.engines
def test_files_of_docker_that_cannot_be_read_never_make_a_host_vacant(direct, shell, docker, spark):
    docker.serve("vllm", "--restart always")
    shell.install(workloads=[VLLM])
    spark.run("usermod -aG docker svc; systemctl stop docker.service")
    denied = shell.run("admit", user="svc")
    assert (denied.returncode, "would start; use sudo" in denied.stdout + denied.stderr) == (6, True)
    settings = json.loads(spark.run("cat /etc/docker/daemon.json"))
    root = settings.get("data-root", "/var/lib/docker")
    spark.write("/etc/docker/daemon.json", json.dumps({**settings, "data-root": "/data"}))
    found = admit(direct, VLLM)
    assert (found["verdict"], found["cause"]) == (
        "not_read",
        "Docker is down, and /data/containers does not tell what it would start; start it",
    )
    spark.run(f"ln -s {root} /data")
    assert admit(direct, VLLM)["verdict"] == "occupied"


@pytest.mark.engines
def test_with_docker_down_only_a_fenced_vacate_goes_on(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    spark.run("systemctl stop docker.service")
    assert (
        listing(VLLM)
        .run(fence=False)
        .refusal[0]
        .startswith(
            "spark: Container vllm starts with its engine, which is down, and the fence is off. Start the engine."
        )
    )
    listing(VLLM).in_body(revive=True).succeeds()
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)


@pytest.mark.engines
@pytest.mark.parametrize(("name", "user"), [("docker", None), ("podman", None), ("podman", "svc")])
def test_a_fenced_container_is_killed_on_sight(listing, spark, name, user):
    engine = Engine(spark, name, user)
    engine.serve("vllm", command=SMALL)
    vacate = listing({**VLLM, "engine": name, "user": user}).in_body()
    engine("rm vllm")
    engine.create("vllm", "--restart always", f"/usr/bin/sh -c 'trap \"\" TERM; {GROWING} & wait; sleep 99'")
    engine.serve("build", command=IDLE)
    for _round in range(3):
        engine("start vllm")
        wait_for(lambda: engine.all()["vllm"][0] == "exited" and not gpu_pids(spark), "the fence")
        assert engine.inspect("vllm")["State"]["ExitCode"] == 137
    assert (engine.running(), lowest_available(spark) > 80) == ({"build"}, True), lowest_available(spark)
    engine("rm vllm")
    engine.create("vllm", command=SMALL)
    assert vacate.succeeds().warnings.endswith(", and the fence kept it down.")
    assert engine.running() == {"build", "vllm"}


@pytest.mark.engines
def test_a_trial_does_not_start_beside_what_docker_starts_with_itself(direct, docker, spark):
    with_an_old_model(docker)
    docker.create("new")
    cutover = DirectRunner(direct, "cutover")
    direct.options.update(units=None, workloads=[VLLM])
    entry = cutover.in_body(cutover_workloads=[{"container": "new"}])
    spark.run("systemctl stop docker.service")
    assert (entry.succeeds().warnings, docker.running()) == (STOPPED_AGAIN, {"new"})
    assert lowest_available(spark) > 15
