"""Cutovers to and between containers. Whichever side wins, a reboot starts that side alone."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.turns import reports
from support.direct_vacate import DirectRunner
from support.engines import MODEL, Engine, holds_the_model, install_launcher
from support.serving import WORKER, gpu_pids, install
from support.vacating import outcomes

pytestmark = pytest.mark.engines
NEVER = {"argv": ["false"], "timeout": 0.5}


@pytest.fixture
def cutover(direct, spark):
    runner = DirectRunner(direct, "cutover")

    def cutover(old, new, **options):
        direct.options.update(units=None, workloads=old)
        return runner.run(cutover_workloads=new, **options)

    return cutover


def after_a_reboot(host, engine):
    host.power_cycle()
    assert holds_the_model(host)
    return {name: policy for name, (status, policy) in engine.all().items() if status == "running"}


def test_from_a_unit_to_a_container_and_back(cutover, docker, spark):
    def unit():
        return spark.run("systemctl is-active vllm; true", check=False), spark.run(
            "systemctl is-enabled vllm", check=False
        )

    install(spark, "vllm", WORKER)
    spark.run("systemctl enable --now vllm")
    docker.create("v2")
    assert cutover("unit=vllm", "container=v3").refusal == [
        "spark: Container v3 of cutover_workloads does not exist. Nothing was stopped."
    ]
    failed = cutover("unit=vllm", "container=v2", cutover_ready=NEVER)
    assert failed.failure[0] == "spark: Not ready within 0.5s: false exited 1."
    assert (unit(), docker.all(), outcomes(spark)) == (
        ("active", "enabled"),
        {"v2": ("exited", "no")},
        [("rolled_back", "bracket")],
    )

    assert cutover("unit=vllm", "container=v2").failure == []
    assert (after_a_reboot(spark, docker), unit()) == ({"v2": "unless-stopped"}, ("inactive", "disabled"))
    # The inventory still lists the unit alone, and the host knows better.
    assert reports.summary(cutover("unit=vllm", "container=v2").progress) == "spark: Already serves container v2."
    assert cutover("unit=vllm", "unit=vllm").failure == []
    assert (after_a_reboot(spark, docker), unit()) == ({}, ("active", "enabled"))


@pytest.mark.long
def test_from_one_container_to_another(cutover, docker, spark):
    docker.serve("v1", "--restart always")
    docker.create("v2", "--restart unless-stopped")
    docker.create("v3", "--restart always")
    docker.create("v4", "--restart always")
    assert cutover("container=v1", "container=v2", cutover_ready=NEVER).warnings == ""
    assert cutover("container=v1", "container=v3", cutover_ready=NEVER).warnings == (
        "Container v3 keeps the restart policy no, where it had always, so that no boot starts it."
    )
    assert after_a_reboot(spark, docker) == {"v1": "always"}
    assert [docker.all()[name] for name in ("v2", "v3")] == [("exited", "unless-stopped"), ("exited", "no")]

    assert cutover("container=v1", "container=v4").failure == []
    assert (after_a_reboot(spark, docker), docker.all()["v1"]) == ({"v4": "always"}, ("exited", "no"))
    docker("rm v1")
    assert cutover("container=v1", "container=v4").progress.is_current


@pytest.mark.long
def test_to_a_compose_project_that_was_only_created_and_on_to_a_launcher(cutover, docker, spark):
    docker.serve("v1", "--restart always")
    docker.compose("llm", verb="create", services={
        "setup": {"command": "/usr/bin/sh -c 'sleep 0.3; touch /var/lib/gpulab/weights'"},
        "vllm": {"command": f"/usr/bin/sh -c 'test -e /var/lib/gpulab/weights && exec {MODEL}'", "restart": "always",
                 "depends_on": {"setup": {"condition": "service_completed_successfully"}}},
        "api": {"depends_on": ["vllm"]},
    })  # fmt: skip
    assert cutover("container=v1", "compose=llm memory=98GiB").failure == []
    assert after_a_reboot(spark, docker) == {"llm-vllm-1": "always", "llm-api-1": "unless-stopped"}
    assert cutover("compose=llm", "compose=llm").progress.is_current

    install_launcher(spark)
    launcher = "container=vllm_node start=/opt/launch.sh"
    assert cutover("compose=llm", launcher, cutover_ready=NEVER).failure[0].startswith("spark: Not ready within")
    assert "vllm_node" not in docker.all()
    done = cutover("compose=llm", launcher)
    assert (done.failure, done.warnings) == (
        [],
        "Container vllm_node will not start at boot, unless something of yours starts it.",
    )
    assert {name: each for name, each in docker.all().items() if each != ("exited", "no")} == {
        "vllm_node": ("running", "no")
    }
    assert holds_the_model(spark)


@pytest.mark.long
def test_between_podman_containers(cutover, spark):
    podman = Engine(spark, "podman")
    podman.serve("v1", "--restart always")
    podman.create("v2")
    done = cutover("container=v1 engine=podman", "container=v2 engine=podman")
    assert (done.failure, done.warnings) == (
        [],
        "Container v2 (podman) will not start at boot until podman-restart.service is enabled.",
    )
    spark.run("systemctl enable podman-restart")
    assert (after_a_reboot(spark, podman), len(gpu_pids(spark))) == ({"v2": "always"}, 1)
