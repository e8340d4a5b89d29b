"""What a restart brings back, and what the watchdog and `status` make of the rest."""

import pytest

from lab.host import wait_for
from support.engines import MODEL, Engine, holds_the_model, serve_project
from support.serving import WORKER, gpu_pids, install, lowest_available, serve
from support.vacating import running, state

SMALL = "/usr/local/bin/gpu-hold 2000"
SERVING = {"llm-model-1", "llm-proxy-1"}
FINISHED = "Container llm-init-1 stays down: it has finished."
SET_ASIDE = "Container llm-spare-1 stays down: it was stopped while the rest of its project served."
GPU = {"environment": ["NVIDIA_VISIBLE_DEVICES=all"]}
OPTIONAL = "it is optional, and has not crashed."


def restart(runner):
    """Returns the warnings."""
    answers = runner.go_down(revive=True, fence=True).succeeds().progress.answers
    assert lowest_available(runner.hosts[0]) > 10
    return list(dict.fromkeys(warning for answer in answers for warning in answer["warnings"]))


def looks(direct):
    """To the watchdog, and to `status`."""
    fact = direct.call("spark", "host_occupancy")["ansible_facts"]["host_occupancy"]
    return direct.step("spark", "state=examined token=t")["msg"], fact["serving"]


def kill(engine, name):
    engine.host.run(f"kill -KILL {engine.inspect(name)['State']['Pid']}")
    wait_for(lambda: name not in engine.running(), f"{name} to end")


@pytest.mark.engines
def test_a_project_comes_back_without_its_spare_and_its_one_shot(direct, docker, listing, spark):
    serve_project(docker)
    runner, ran = listing({"compose": "llm", "memory": "98GiB"}), docker.started_at("llm-init-1")
    assert looks(direct) == ("Ready.", "up")
    assert (restart(runner), docker.running()) == ([FINISHED, SET_ASIDE], SERVING)

    for name in sorted(SERVING):
        kill(docker, name)
        assert looks(direct) == (f"Not ready: container {name} is down.", "partial")
        assert (restart(runner), docker.running()) == ([FINISHED, SET_ASIDE], SERVING)

    docker("compose -p llm stop")
    assert looks(direct) == ("Not ready: container llm-model-1 is down.", "down")
    assert (restart(runner), docker.running()) == ([FINISHED, SET_ASIDE], SERVING)

    spark.power_cycle()
    spark.run("docker ps")
    assert looks(direct) == ("Not ready: container llm-model-1 is down.", "down")
    assert (restart(runner), docker.running()) == ([FINISHED, SET_ASIDE], SERVING)
    assert (holds_the_model(spark), docker.started_at("llm-init-1"), looks(direct)) == (True, ran, ("Ready.", "up"))


@pytest.mark.engines
def test_a_crashed_container_comes_back_with_the_unit_that_runs_its_project(direct, docker, listing, spark):
    docker.compose("llm", {"model": {"command": MODEL}, "proxy": {}}, "create")
    compose = "/usr/bin/docker compose -f /opt/llm/compose.yml"
    serve(spark, "llm", f"Type=oneshot\nRemainAfterExit=yes\nExecStart={compose} up -d\nExecStop={compose} stop")
    runner = listing({"unit": "llm"}, {"compose": "llm", "memory": "98GiB"})
    kill(docker, "llm-model-1")
    assert looks(direct) == ("Not ready: container llm-model-1 is down.", "partial")
    assert (restart(runner), docker.running()) == ([], SERVING)
    spark.run("systemctl stop llm")
    assert (restart(runner), docker.running(), looks(direct)) == ([], SERVING, ("Ready.", "up"))


@pytest.mark.engines
def test_a_unit_that_would_start_the_spare_too_is_not_stopped(direct, docker, listing, spark):
    services = {"model": {**GPU, "command": MODEL}, "spare": {**GPU, "command": MODEL}}
    docker.compose("llm", services, "up -d spare")
    docker("stop llm-spare-1")
    compose = "/usr/bin/docker compose -f /opt/llm/compose.yml"
    unit = f"Type=oneshot\nRemainAfterExit=yes\nExecStop={compose} stop\nExecStart={compose} up -d"
    serve(spark, "llm", f"{unit} model")
    runner = listing({"unit": "llm"}, {"compose": "llm", "memory": "98GiB"})
    assert (restart(runner), docker.running()) == ([SET_ASIDE], {"llm-model-1"})

    install(spark, "llm", unit)
    spark.run("systemctl daemon-reload")
    started = docker.started_at("llm-model-1")
    assert runner.module("state=vacated", fails=True)["msg"] == (
        "Nothing was stopped, since the start of llm.service would also start container llm-spare-1, which is down and "
        "may not fit beside the model. Name the services to start in the unit's command, or give that one a Compose "
        "profile. If it does fit, list {container: llm-spare-1, memory: SIZE}."
    )
    assert (docker.running(), docker.started_at("llm-model-1")) == ({"llm-model-1"}, started)

    services["spare"]["profiles"] = ["spare"]
    docker.compose("llm", services, "config")
    assert (restart(runner), docker.running()) == ([SET_ASIDE], {"llm-model-1"})


@pytest.mark.engines
def test_a_one_shot_that_fails_causes_no_restart_and_keeps_none_open(direct, docker, listing, spark):
    docker.compose("llm", {"model": {**GPU, "command": MODEL}, "warmup": {"command": "/usr/bin/false"}})
    runner = listing({"compose": "llm", "memory": "98GiB"})
    assert (holds_the_model(spark), looks(direct)) == (True, ("Ready.", "partial"))
    assert restart(runner) == ["Container llm-warmup-1 has exited with 1, and stays down."]
    assert (docker.running(), state(spark)["record"]) == ({"llm-model-1"}, None)


@pytest.mark.engines
@pytest.mark.parametrize("name", ["docker", pytest.param("podman", marks=pytest.mark.long)])
def test_an_optional_container_stays_down_if_somebody_stopped_it(direct, listing, spark, name):
    engine = Engine(spark, name)
    engine.serve("spare", "--restart unless-stopped")
    engine("stop spare")
    engine.serve("embedder", command=SMALL)
    engine.serve("model", "--restart unless-stopped")
    for sizes in ({}, {"spare": "98GiB", "model": "98GiB", "embedder": "2GiB"}):
        entries = [
            {"container": each, "engine": name, "optional": each != "model", "memory": sizes.get(each)}
            for each in ("spare", "model", "embedder")
        ]
        started, spare = engine.started_at("model"), "Container spare" + " (podman)" * (name == "podman")
        assert restart(listing(*entries)) == [f"{spare} stays down: {OPTIONAL}"]
        assert (engine.running(), engine.started_at("model") > started) == ({"model", "embedder"}, True)
    kill(engine, "embedder")
    restart(listing(*entries))
    assert (engine.running(), looks(direct)) == ({"model", "embedder"}, ("Ready.", "up"))


def test_of_two_units_that_conflict_the_same_one_serves(alone, direct, spark):
    install(spark, "enabled", WORKER, "Conflicts=vllm.service")
    spark.run("systemctl enable --quiet --no-reload enabled")
    serve(spark, "vllm")
    direct.options["units"] = "enabled,vllm"
    assert looks(direct) == ("Ready.", "up")
    assert restart(alone) == ["Unit enabled.service stays down: it would stop vllm.service."]
    alone.assert_as_before()
    spark.run("systemctl kill -s KILL vllm")
    wait_for(lambda: "vllm.service" not in running(spark), "the model to end")
    assert restart(alone) == ["Unit enabled.service stays down: it would stop vllm.service."]
    alone.assert_as_before()


def test_a_second_model_that_does_not_fit_is_no_cause_for_a_restart(alone, direct, spark):
    install(spark, "spare", WORKER)
    serve(spark, "vllm")
    direct.options["units"] = "spare,vllm"
    assert looks(direct) == ("Ready.", "partial")
    assert restart(alone) == [
        "Unit spare.service stays down: it has no size of its own, and may not fit beside vllm.service. "
        "If it does, list {unit: spare.service, memory: SIZE}."
    ]
    alone.assert_as_before()


def test_a_command_workload_that_is_down_comes_back_unless_it_is_optional(listing, spark):
    entry = {"name": "model", "running": "test -e /up", "stop": "rm /up", "start": "touch /up"}
    assert restart(listing({**entry, "optional": True})) == [f"Workload model stays down: {OPTIONAL}"]
    assert (spark.run("ls /up", check=False), gpu_pids(spark)) == ("", set())
    assert (restart(listing(entry)), spark.run("ls /up")) == ([], "/up")
