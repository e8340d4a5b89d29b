"""A switch can return to the model that it has stopped, whatever has been cleaned up since."""

import re

import pytest

from support.engines import MODEL, Engine, holds_the_model
from support.serving import WORKER, as_user, gpu_pids, install, linger, serve

CHAT = {"unit": "chat", "model": "chat"}
REMADE = "had been removed, and was made again from its copy."


def switch(shell, model, code=0):
    done = shell.run(f"switch {model}")
    assert done.returncode == code, done.stderr
    return done.stderr


def copies(spark):
    return spark.run("cd /var/lib/gpufleet; stat -c '%a %n' model-* | sed 's/-[0-9a-f]*//'", check=False).splitlines()


@pytest.mark.engines
@pytest.mark.parametrize("name", ["docker", pytest.param("podman", marks=pytest.mark.long)])
def test_a_pruned_container_is_made_again_with_its_files(shell, spark, name):
    engine = Engine(spark, name)
    engine.serve("coder", "--restart always -e KEY=hunter2 -v weights:/weights")
    engine.shell("coder", "echo warm >/cache; echo big >/weights/file")
    install(spark, "chat", WORKER)
    shell.install(workloads=[CHAT, {"container": "coder", "engine": name, "model": "coder"}], stable_for=0.2)
    switch(shell, "chat")
    assert (engine.helpers(), copies(spark)) == ([], ["600 model.json", "600 model.tar"])

    engine("import --message newer /image.tar model:1")
    engine("system prune --force")
    assert engine.all() == {}
    assert re.search(f"{REMADE}\n.*That copy is of 20.*Z, and has no later change to container", switch(shell, "coder"))
    assert (engine.running(), len(gpu_pids(spark)), engine.helpers()) == ({"coder"}, 1, [])
    assert engine.shell("coder", "cat /cache /weights/file; echo $KEY").split() == ["warm", "big", "hunter2"]

    switch(shell, "chat")
    # Podman names the new container's image by the first tag, which therefore stays.
    assert engine.litter() == (["gpufleet-model"] if name == "docker" else ["localhost/gpufleet-model"] * 2)
    engine("system prune --force --all")
    serving = gpu_pids(spark)
    gone = r"has gone too. Get that back, or create the container anew; \S+ has its settings. Nothing was stopped."
    assert re.search(gone, switch(shell, "coder", 1))
    assert gpu_pids(spark) == serving


@pytest.mark.long
@pytest.mark.engines
def test_a_prune_after_the_claim_or_of_one_service_loses_nothing_and_a_docker_that_is_down_stays_down(shell, spark):
    docker = Engine(spark)
    docker.compose("llm", {"model": {"command": MODEL}, "proxy": {"stop_signal": "KILL"}})
    assert holds_the_model(spark)
    install(spark, "chat", WORKER)
    drain = {"begin": [["sh", "-c", "test ! -e /clean || docker rm llm-model-1"]], "end": [["true"]]}
    shell.install(workloads=[CHAT, {"compose": "llm", "model": "llm"}], stable_for=0.2, drain=drain)
    switch(shell, "chat")

    spark.run("systemctl stop docker.service 2>&1")
    assert "cannot be looked up while Docker is down. Nothing was stopped." in switch(shell, "llm", 1)
    assert spark.run("systemctl is-active docker || true") == "inactive"

    spark.run("systemctl start docker; touch /clean")
    assert REMADE in switch(shell, "llm")
    assert (docker.running(), len(gpu_pids(spark))) == ({"llm-model-1", "llm-proxy-1"}, 1)


@pytest.mark.parametrize("user", [None, pytest.param("svc", marks=pytest.mark.long)])
def test_a_unit_whose_file_is_a_link_is_still_there_once_it_has_been_disabled(shell, spark, user):
    spark.write("/opt/coder.service", f"[Service]\n{WORKER}\n[Install]\nWantedBy=default.target\n")
    install(spark, "chat", WORKER)
    if user:
        linger(spark, user)

    def systemctl(words):
        return spark.run(as_user(user, f"systemctl --user {words}") if user else f"systemctl {words}")

    systemctl("enable --quiet --now /opt/coder.service")
    assert holds_the_model(spark)
    shell.install(workloads=[CHAT, {"unit": "coder", "model": "coder", "user": user}], stable_for=0.2)
    switch(shell, "chat")
    assert systemctl("is-enabled coder || true") == "linked"
    switch(shell, "coder")
    assert (systemctl("is-enabled coder"), systemctl("is-active coder")) == ("enabled", "active")


@pytest.mark.long
def test_a_rollback_leaves_a_linked_unit_linked_so_that_it_can_be_tried_again(shell, spark):
    unit = f"[Service]\nExecStartPre=test -e /mended\n{WORKER}\n[Install]\nWantedBy=default.target\n"
    spark.write("/opt/coder.service", unit)
    spark.run("systemctl link --quiet /opt/coder.service")
    serve(spark, "chat")
    shell.install(workloads=[CHAT, {"unit": "coder", "model": "coder"}], stable_for=0.2)
    assert "Rolled back" in switch(shell, "coder", 1)
    assert spark.run("systemctl is-enabled coder || true; systemctl is-active chat").split() == ["linked", "active"]
    spark.run("touch /mended")
    switch(shell, "coder")
    assert spark.run("systemctl is-enabled coder; systemctl is-active coder").split() == ["enabled", "active"]


@pytest.mark.long
@pytest.mark.engines
@pytest.mark.parametrize("case", ["launcher", "keep_copy off"])
def test_no_copy_is_kept_where_a_launcher_makes_its_own_or_copies_are_off(shell, spark, case):
    docker, coder = Engine(spark), {"container": "coder", "model": "coder"}
    docker.serve("coder")
    install(spark, "chat", WORKER)
    shell.install(workloads=[CHAT, coder], stable_for=0.2)
    switch(shell, "chat")
    assert (copies(spark)[0], docker.litter()) == ("600 model.json", ["gpufleet-model"])
    if case == "launcher":
        coder["start"] = ["docker", "run", "-d", "--name", "coder", "model:1", "sleep", "1d"]
    shell.install(workloads=[CHAT, coder], stable_for=0.2, keep_copy=case == "launcher")
    assert shell.run("run --vacate -- true").returncode == 0
    assert (copies(spark), docker.litter()) == ([], [])
