"""Vacating containers, on real Docker and Podman: the same ones run afterwards, with the same restart policies."""

import pytest

from lab.host import wait_for
from support.direct import age
from support.direct_vacate import once_told
from support.engines import FLAGS, IDLE, MODEL, Engine, holds_the_model, install_launcher, run_until_it_holds, script
from support.serving import gpu_pids, install, serve
from support.vacating import outcomes, state, wait_until_closed

pytestmark = pytest.mark.engines
VLLM = {"container": "vllm"}
POLICIES = {"c1": "no", "c2": "on-failure:3", "c3": "unless-stopped", "vllm": "always"}
NEEDS_START = (
    "List it with the command that starts it: {container: vllm_node, start: [/path/to/its/launcher]}. "
    "Where a peer's command starts it, that is [/bin/true]."
)


def test_each_policy_is_held_through_a_restart_of_the_daemon_and_put_back(listing, docker, spark):
    for name, policy in POLICIES.items():
        docker.serve(name, f"--restart {policy}", MODEL if name == "vllm" else IDLE)
    docker.serve("off", "--restart always", IDLE)
    docker.serve("paused", command=IDLE)
    docker("stop off; docker pause paused")
    before, ids = docker.all(), docker.ids()
    entry = listing(*({"container": name} for name in (*POLICIES, "off", "paused"))).in_body()
    assert (docker.all(), gpu_pids(spark)) == (dict.fromkeys(before, ("exited", "no")), set())
    spark.run("systemctl restart docker")
    assert docker.all() == dict.fromkeys(before, ("exited", "no"))
    answer = entry.succeeds().progress.answers[-1]
    assert (docker.all(), docker.ids()) == ({**before, "paused": ("running", "no")}, ids)
    assert sorted(POLICIES, key=docker.started_at) == list(POLICIES)
    assert answer["msg"] == "Restored container c1, container c2, container c3, container vllm, container paused."
    assert (answer["units"], answer["stopped"], answer["restored"]) == ([], [], [])
    assert answer["workloads"][3] == {
        "kind": "container", "name": "vllm", "user": None, "engine": "docker", "project": None,
        "state": "active", "stopped": True, "restored": True,
    }  # fmt: skip
    assert (holds_the_model(spark), entry.warnings) == (True, "")


@pytest.mark.compose
@pytest.mark.long
def test_a_compose_project_keeps_its_order_its_health_check_and_its_stopped_service(listing, docker, spark):
    healthy = {"test": ["CMD", "/usr/bin/test", "-e", "/var/lib/gpulab/healthy"], "interval": "100ms", "retries": 1}
    spark.run("touch /var/lib/gpulab/healthy")
    docker.compose("llm", {
        "setup": {"command": "/usr/bin/sh -c 'echo ran >>/var/lib/gpulab/setup'"},
        "vllm": {"command": MODEL, "restart": "always", "healthcheck": healthy,
                 "depends_on": {"setup": {"condition": "service_completed_successfully"}}},
        "api": {"restart": "unless-stopped", "depends_on": {"vllm": {"condition": "service_healthy"}}},
        "debug": {},
    })  # fmt: skip
    docker("stop llm-debug-1")
    before = docker.all()
    vacate = listing({"compose": "llm", "memory": "98GiB"})
    entry = vacate.in_body(
        waiting=once_told("its health check says unhealthy", spark, "touch /waited /var/lib/gpulab/healthy")
    )
    ended = {name: docker.inspect(f"llm-{name}-1")["State"]["FinishedAt"] for name in ("vllm", "api")}
    assert (ended["api"] < ended["vllm"], gpu_pids(spark)) == (True, set())
    spark.run("rm /var/lib/gpulab/healthy")
    entry.succeeds()
    assert docker.started_at("llm-api-1") > spark.run("date -ur /waited +%FT%T.%N")
    assert (docker.all(), spark.run("cat /var/lib/gpulab/setup")) == (before, "ran")

    model = docker.started_at("llm-vllm-1")
    narrowed = listing({"compose": "llm", "services": "vllm"}).in_body()
    assert {name for name, (status, _policy) in docker.all().items() if status == "running"} == {"llm-api-1"}
    narrowed.succeeds()
    assert (docker.all(), docker.started_at("llm-vllm-1") > model) == (before, True)


def test_a_stop_that_cannot_be_undone_is_refused_without_start_and_restored_with_it(listing, docker, spark):
    docker.serve("vllm_node", command=IDLE)
    pid = docker.exec("vllm_node")
    assert listing({"container": "vllm_node"}).run().refusal == [
        f"spark: Container vllm_node has a GPU process (pid {pid}) that came from docker exec or from a prompt, "
        f"so starting the container would not bring it back. {NEEDS_START}"
    ]
    assert gpu_pids(spark) == {pid}
    script(spark, "/opt/again.sh", f"docker start vllm_node; docker exec -d vllm_node {MODEL}")
    listing({"container": "vllm_node", "start": "/opt/again.sh"}).run().succeeds()
    assert holds_the_model(spark) and gpu_pids(spark) != {pid}
    docker("rm -f vllm_node")

    install_launcher(spark)
    pid = run_until_it_holds(spark, "/opt/launch.sh")
    refusals = {
        f"was made with --rm, so its stop would remove it. {NEEDS_START}": {},
        "has the start command /opt/lunch.sh, which is no program on this host.": {"start": ["/opt/lunch.sh"]},
    }
    for why, keys in refusals.items():
        assert listing({"container": "vllm_node", **keys}).run().refusal == [f"spark: Container vllm_node {why}"]
    assert gpu_pids(spark) == {pid}
    spark.run("usermod -aG docker ops")
    entry = listing({"container": "vllm_node", "start": ["/opt/launch.sh", "-d"], "user": "ops"}).in_body()
    assert (docker.all(), gpu_pids(spark)) == ({}, set())
    entry.succeeds()
    assert (docker.all(), holds_the_model(spark)) == ({"vllm_node": ("running", "no")}, True)


@pytest.mark.long
def test_a_launcher_that_fails_half_way_fails_the_restore_and_is_run_afresh(listing, docker, spark):
    install_launcher(spark)
    run_until_it_holds(spark, "/opt/launch.sh")
    vacate = listing({"container": "vllm_node", "start": ["/opt/launch.sh"]})
    entry = vacate.in_body()
    spark.run("sed -i 's/^docker exec/echo no worker; exit 3 #/' /opt/launch.sh")
    assert entry.finish().failure == [
        "spark: Not restored: container vllm_node has a start command that exited 3. The record stays open.",
        "The last log lines of container vllm_node:",
        docker.inspect("vllm_node")["Id"],
        "no worker",
    ]
    install_launcher(spark)
    assert vacate.restore().failure == []
    assert holds_the_model(spark)


def test_a_container_that_a_listed_unit_runs_is_recorded_once(listing, docker, spark):
    serve(spark, "model", f"ExecStart=/usr/bin/docker run --rm --name vllm {FLAGS} model:1 {MODEL}")
    vacate = listing({"unit": "model"}, {**VLLM, "memory": "98GiB"})
    verdict = vacate.direct.call("spark", "admit")
    assert (verdict["occupant"]["name"], verdict["occupant"]["gpu_memory"], verdict["others"]) == (
        "model.service",
        99700 << 20,
        [],
    )
    entry = vacate.in_body()
    assert ([each["unit"]["name"] for each in state(spark)["record"]["units"]], docker.all()) == (["model.service"], {})
    entry.succeeds()
    assert (holds_the_model(spark), docker.all()) == (True, {"vllm": ("running", "no")})
    spark.run("systemctl stop model")
    assert vacate.direct.call("spark", "admit")["verdict"] == "unoccupied"

    # The container runs on when its client is killed, and is stopped after the unit.
    script(spark, "/opt/run.sh", f"NAME=vllm; docker run --rm --name $NAME {FLAGS} model:1 {MODEL}")
    install(spark, "wrapped", "ExecStart=/opt/run.sh\nKillSignal=SIGKILL")
    run_until_it_holds(spark, "systemctl start wrapped")
    entry = listing({"unit": "wrapped"}, VLLM).in_body()
    assert (docker.all(), gpu_pids(spark)) == ({}, set())
    entry.succeeds()
    assert (holds_the_model(spark), docker.all()) == (True, {"vllm": ("running", "no")})


def test_a_quadlet(listing, spark):
    podman = Engine(spark, "podman")
    spark.write(
        "/etc/containers/systemd/model.container",
        f"[Container]\nImage=localhost/model:1\nContainerName=vllm\nExec={MODEL}\nPodmanArgs={FLAGS}\n",
    )
    pid = run_until_it_holds(spark, "systemctl daemon-reload; systemctl start model")
    container = {**VLLM, "engine": "podman"}
    assert listing(container).run().refusal == [
        "spark: Container vllm (podman) is run by model.service, which would not leave it down. "
        "List {unit: model.service}."
    ]
    assert gpu_pids(spark) == {pid}
    for workloads in ([{"unit": "model"}], [container, {"unit": "model"}]):
        entry = listing(*workloads).in_body()
        assert (state(spark)["record"]["units"][0]["unit"]["name"], podman.all()) == ("model.service", {})
        entry.succeeds()
        assert (holds_the_model(spark), podman.all()) == (True, {"vllm": ("running", "no")})


@pytest.mark.parametrize("user", [None, "svc"])
def test_the_host_restores_a_podman_container_that_outlives_the_restore_unit(listing, spark, user):
    podman = Engine(spark, "podman", user)
    podman.serve("vllm", "--restart always")
    listing({**VLLM, "engine": "podman", "user": user}).in_body()
    assert (podman.all(), gpu_pids(spark)) == ({"vllm": ("exited", "no")}, set())
    age(spark)
    wait_until_closed(spark)
    assert (podman.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)
    assert spark.run("pgrep -c conmon") == "1"


def test_a_container_that_the_body_recreates_keeps_its_own_policy(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    vacate = listing(VLLM)
    entry = vacate.in_body()
    docker("rm vllm; docker import /image.tar model:2")
    assert vacate.direct.call("spark", "admit", token=entry.token)["verdict"] == "unoccupied"
    docker.create("vllm", "--restart on-failure", image="model:2")
    entry.succeeds()
    assert (docker.all(), docker.inspect("vllm")["Config"]["Image"]) == ({"vllm": ("running", "on-failure")}, "model:2")

    # Abandoning puts the policy back, and starts nothing.
    entry = vacate.in_body()
    vacate.module(f"state=abandoned token={entry.token}")
    assert docker.all() == {"vllm": ("exited", "on-failure")}


@pytest.mark.long
def test_the_daemon_is_down_at_the_restore_and_then_hangs_at_the_next(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    vacate = listing(VLLM)
    entry = vacate.in_body()
    spark.run("systemctl stop docker.service docker.socket")
    entry.succeeds()
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)

    entry = vacate.in_body(read_timeout=1)
    spark.run("pkill -STOP -x dockerd")
    assert entry.finish().failure[0] == (
        "spark: Not restored: container vllm could not be started (Docker does not answer (docker did not end within "
        "1s); look at journalctl -u docker.service, and restart it). The record stays open."
    )
    spark.run("pkill -CONT -x dockerd")
    age(spark)
    wait_until_closed(spark)
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)


def test_after_a_power_cut_the_container_waits_for_room_and_then_has_its_policy_back(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    listing(VLLM).in_body()
    install(
        spark,
        "leftover",
        "ExecStart=/usr/local/bin/gpu-hold 60000\nExecStartPost=sleep 0.3",
        "DefaultDependencies=no\nAfter=systemd-gpulab.service\nBefore=basic.target",
        target="sysinit.target",
    )
    spark.run("systemctl enable --no-reload leftover")
    spark.power_cycle()
    wait_for(lambda: "The workloads stay down" in (state(spark)["record"]["problem"] or ""), "the memory guard")
    assert docker.all() == {"vllm": ("exited", "no")}
    spark.run("systemctl stop leftover")
    wait_until_closed(spark)
    assert (docker.all(), outcomes(spark)) == ({"vllm": ("running", "always")}, [("restored", "boot")])


def test_another_gpu_container_is_refused_before_anything_stops_and_named_when_it_is_left_over(listing, docker, spark):
    model = docker.serve("vllm")
    other = docker.serve("notebook", command="/usr/local/bin/gpu-hold 4000")
    vacate = listing(VLLM)
    assert vacate.run(wait=0).refusal == [
        f"spark: No stop would end GPU process gpu-hold (pid {other}, user root, container notebook), which holds 3.9 "
        "GiB. If it serves a model, add {container: notebook} to gpufleet_workloads, so that a vacate stops it. "
        "Nothing was stopped."
    ]
    assert gpu_pids(spark) == {model, other}
    docker("rm -f notebook")
    entry = vacate.in_body(
        waiting=once_told("container build) with 58.6 GiB", spark, "docker rm -f build; touch /named")
    )
    docker.serve("build", command="/usr/local/bin/gpu-hold 60000")
    entry.succeeds()
    assert (spark.run("ls /named"), docker.all()) == ("/named", {"vllm": ("running", "no")})


def test_a_stop_that_outlives_its_caller_is_finished_before_the_start(listing, docker, spark):
    slow = f"/usr/bin/bash -c 'trap \"touch /var/lib/gpulab/told; sleep 2; exit\" TERM; {MODEL} & wait'"
    docker.serve("vllm", command=slow)
    vacate = listing(VLLM)
    vacate.module("state=claimed token=t")
    script(spark, "/opt/kill.sh", "until [ -e /var/lib/gpulab/told ]; do sleep 0.05; done; pkill -KILL -nf call.py")
    spark.run("systemd-run --quiet /opt/kill.sh")
    with pytest.raises(ValueError, match="Expecting value"):
        vacate.module("state=stopped token=t")
    began = docker.started_at("vllm")
    vacate.direct.close()
    vacate.module("state=restored token=t")
    assert (docker.started_at("vllm") > began, holds_the_model(spark)) == (True, True)


def test_a_stopped_model_that_docker_starts_with_itself_is_stopped_again_first(listing, docker, spark):
    docker.serve("old", "--restart always", IDLE)
    docker("stop old")
    docker.serve("vllm", "--restart always")
    before = docker.all()
    entry = listing(VLLM).in_body()
    spark.run("systemctl stop docker.service")
    assert entry.succeeds().warnings == "Container old was down before the vacate, and has been stopped again."
    assert docker.all() == before
    assert docker.started_at("old") < docker.inspect("old")["State"]["FinishedAt"] < docker.started_at("vllm")


def test_a_container_that_the_body_renames_and_replaces_stays_down_at_boot(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    entry = listing(VLLM).in_body()
    docker("rename vllm old")
    docker.create("vllm", "--restart always")
    assert entry.succeeds().warnings == (
        "Container vllm was renamed to old. That keeps the restart policy no, where it had always, "
        "so that no boot starts it."
    )
    assert docker.all() == {"vllm": ("running", "always"), "old": ("exited", "no")}


@pytest.mark.compose
@pytest.mark.long
def test_a_project_that_a_unit_runs_comes_back_as_it_was_and_not_as_the_unit_would_have_it(listing, docker, spark):
    services = {"vllm": {"command": MODEL, "profiles": ["big"], "restart": "always"}, "api": {}, "debug": {}}
    docker.compose("llm", services, "--profile big up -d")
    commands = "ExecStart=/usr/bin/docker compose up -d\nExecStop=/usr/bin/docker compose stop"
    serve(spark, "stack", f"Type=oneshot\nRemainAfterExit=yes\nWorkingDirectory=/opt/llm\n{commands}")
    docker("stop llm-debug-1")
    before = docker.all()
    entry = listing({"unit": "stack"}, {"compose": "llm"}).in_body()
    assert docker.all() == dict.fromkeys(before, ("exited", "no"))
    assert (entry.succeeds().warnings, docker.all(), holds_the_model(spark)) == ("", before, True)


def test_a_server_that_was_typed_at_the_containers_prompt_is_refused(listing, docker, spark):
    spark.run(f"tmux new-session -d 'docker run -it --name vllm_node {FLAGS} model:1 /usr/bin/bash'")
    wait_for(lambda: "#" in spark.run("tmux capture-pane -p"), "the prompt")
    pid = run_until_it_holds(spark, f"tmux send-keys '{MODEL}' Enter")
    vacate = listing({"container": "vllm_node", "stop_timeout": 1})
    assert vacate.run().refusal[0].startswith(f"spark: Container vllm_node has a GPU process (pid {pid}) that came")
    spark.run(f"kill {pid}")
    wait_for(lambda: not spark.run(f"ls -d /proc/{pid}", check=False), "the server to end")
    assert vacate.run().succeeds().warnings == ""
