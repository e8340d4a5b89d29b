"""Containers that a script, a unit or a swapper launches, and what else is tied to a container."""

import json

import pytest

from lab.host import wait_for
from support.direct_vacate import DirectRunner
from support.engines import FLAGS, IDLE, MODEL, Engine, holds_the_model, run_until_it_holds, script
from support.serving import gpu_pids, http_server, install, serve
from support.vacating import outcomes, state

pytestmark = pytest.mark.engines
VLLM = {"container": "vllm"}
RUN = f"docker run -d --name vllm {FLAGS} model:1 {MODEL}"
LAB = "/var/lib/gpulab"


def refusal(listing, name="docker"):
    result = listing({**VLLM, "engine": name}).direct.call("spark", "pair_vacated", "state=vacated", check=True)
    return result["msg"].partition(" that came from")[0] if result["failed"] else result["warnings"]


@pytest.mark.parametrize("name", ["docker", "podman"])
def test_a_process_from_exec_needs_a_start_if_it_is_detached_or_listens(listing, spark, name):
    engine, title = Engine(spark, name), "Container vllm" + " (podman)" * (name == "podman")
    engine.serve("vllm")
    spark.run(f"systemd-run --quiet --unit=colleague {name} exec vllm tail -f /dev/null")
    wait_for(lambda: spark.run("pgrep -x tail", check=False), "the colleague's tail")
    assert refusal(listing, name) == []
    http_server(spark)
    spark.run(f"cp /opt/server.py {LAB}; systemd-run --quiet {name} exec vllm python3 {LAB}/server.py")
    wait_for(lambda: spark.run("grep ':1F40 ' /proc/net/tcp", check=False), "the server")
    pid = spark.run("pgrep -f '^python3 .*server.py'")
    assert refusal(listing, name) == f"{title} has a listening process (pid {pid})"
    spark.run(f"kill {pid} $(pgrep -x tail)")
    wait_for(lambda: not spark.run(f"pgrep -f '^[^ ]*{name} exec'", check=False), "their clients to end")
    engine("exec -d vllm sleep 999")
    pid = wait_for(lambda: spark.run("pgrep -xf 'sleep 999'", check=False), "the exec")
    assert refusal(listing, name) == f"{title} has a detached process (pid {pid})"


def test_a_server_from_exec_is_seen_where_the_entrypoint_only_waits(listing, docker, spark):
    docker(f"run -d --name vllm {FLAGS.replace('--pid host', '')} --entrypoint sleep model:1 infinity")
    docker.shell("vllm", "setsid -f sleep 999 >/dev/null 2>&1")
    pid = wait_for(lambda: spark.run("pgrep -xf 'sleep 999'", check=False), "the orphan")
    assert refusal(listing) == f"Container vllm has a detached process (pid {pid})"


def test_a_start_that_only_execs_gets_its_container_started(listing, docker, spark):
    docker.serve("vllm", "--stop-signal KILL", IDLE)
    docker.exec("vllm")
    entry = listing({**VLLM, "start": f"docker exec -d vllm {MODEL}"}).in_body()
    docker("rm vllm")
    entry.succeeds()
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "no")}, True)


@pytest.mark.parametrize(
    ("launcher", "is_new"),
    [
        (RUN, True),
        ("docker start vllm", False),
        (f"docker start vllm || {RUN}", False),
        # These two show nothing of what they do. The first guess is wrong for the second.
        (f"$(echo docker) {RUN[7:]}", True),
        ("$(echo docker) start vllm", False),
    ],
    ids=["run", "start", "either", "hidden run", "hidden start"],
)
def test_a_launcher_finds_the_stopped_container_as_it_needs_it(listing, docker, spark, launcher, is_new):
    script(spark, "/opt/up.sh", launcher)
    docker.serve("vllm", "--restart always")
    old = docker.ids()
    listing({**VLLM, "start": "/opt/up.sh"}).run().succeeds()
    assert (docker.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)
    assert (docker.ids() != old, docker.litter()) == (is_new, [])


def test_a_container_that_was_set_aside_gets_its_name_back_if_nothing_replaces_it(listing, docker, spark):
    script(spark, "/opt/up.sh", f"exit 3; {RUN}")
    docker.serve("vllm")
    old, vacate = docker.ids(), listing({**VLLM, "start": "/opt/up.sh"})
    entry = vacate.in_body()
    vacate.module(f"state=prepared token={entry.token}")
    assert set(docker.all()) == {"gpufleet-old-vllm"}
    assert (
        entry.finish().failure[0].startswith("spark: Not restored: container vllm has a start command that exited 3.")
    )
    vacate.module(f"state=abandoned token={entry.token}")
    assert (docker.all(), docker.ids(), docker.litter()) == ({"vllm": ("exited", "no")}, old, [])


def test_a_pattern_follows_a_launcher_that_names_each_launch_anew(listing, docker, spark):
    half = f"{FLAGS} model:1 {MODEL.replace('99700', '40000')}"
    script(spark, "/opt/up.sh", f"for rank in 0 1; do docker run -d --restart always --name job_$$_$rank {half}; done")
    spark.run("/opt/up.sh")
    wait_for(lambda: len(gpu_pids(spark)) == 2, "both halves")
    docker.serve("jobs", command=IDLE)
    old, vacate = docker.running() - {"jobs"}, listing({"container": "job_*", "start": "/opt/up.sh"})
    verdict = vacate.direct.call("spark", "admit")
    assert (verdict["occupant"]["name"], verdict["occupant"]["gpu_memory"], verdict["others"]) == (
        "job_*",
        80000 << 20,
        [],
    )
    entry = vacate.in_body()
    assert (docker.running(), gpu_pids(spark)) == ({"jobs"}, set())
    spark.run("/opt/up.sh")
    wait_for(lambda: docker.running() == {"jobs"} and not gpu_pids(spark), "the fence")
    assert entry.succeeds().progress.answers[-1]["msg"] == "Restored container job_*."
    wait_for(lambda: len(gpu_pids(spark)) == 2, "both halves")
    assert sorted(docker.all().values()) == [*[("exited", "no")] * 4, *[("running", "always")] * 2, ("running", "no")]
    assert (len(docker.running() - old - {"jobs"}), state(spark)["record"], docker.litter()) == (2, None, [])


@pytest.mark.parametrize("launcher", [RUN.replace("vllm", "$NAME --restart always"), "docker start $NAME"])
def test_a_listed_unit_whose_stop_leaves_its_container_running(listing, docker, spark, launcher):
    script(spark, "/opt/up.sh", f"NAME=${{NAME:-vllm}}\n{launcher}")
    if "start" in launcher.split():
        docker.create("vllm", "--restart always")
    install(spark, "model", "Type=oneshot\nRemainAfterExit=yes\nExecStart=/opt/up.sh")
    run_until_it_holds(spark, "systemctl start model")
    entry = listing({"unit": "model"}).in_body()
    assert (docker.all(), gpu_pids(spark)) == ({"vllm": ("exited", "no")}, set())
    entry.succeeds()
    assert (docker.all(), holds_the_model(spark), docker.litter()) == ({"vllm": ("running", "always")}, True, [])


def test_a_listed_swapper_takes_its_models_container_along_and_comes_back_idle(listing, docker, spark):
    spark.run(f"cp /usr/bin/dash {LAB}/llama-swap; touch {LAB}/requested")
    inner = f"rm {LAB}/requested && docker run --rm {FLAGS} model:1 {MODEL}; sleep infinity"
    socket = "-v /run/docker.sock:/run/docker.sock -e DOCKER_HOST=unix:///run/docker.sock"
    docker.serve("swapper", f"{socket} --stop-signal KILL", f"{LAB}/llama-swap -c '{inner}'")
    entry = listing({"container": "swapper"}).in_body()
    assert (docker.all(), gpu_pids(spark)) == ({"swapper": ("exited", "no")}, set())
    assert (entry.succeeds().warnings, docker.all()) == ("", {"swapper": ("running", "no")})


def test_a_launchers_own_watchdog_draws_a_warning(listing, docker, spark):
    docker.serve("vllm")
    script(spark, "/opt/watchdog.sh", "while docker inspect vllm >/dev/null; do sleep 9; done")
    assert refusal(listing) == []
    spark.run("systemd-run --quiet /opt/watchdog.sh")
    pid = wait_for(lambda: spark.run("pgrep -x watchdog.sh", check=False), "the watchdog")
    assert refusal(listing) == [
        f"The script watchdog.sh (pid {pid}) watches container vllm, and may end with it. Only the container comes "
        "back, unless its entry has that script as its start."
    ]


def test_a_clone_gets_the_saved_policy_and_no_policy_changes_while_a_container_runs(listing, docker, spark):
    docker.serve("vllm", "--restart unless-stopped")
    since = spark.run("date +%s.%N")
    entry = listing(VLLM).in_body()
    policy = docker.inspect("vllm")["HostConfig"]["RestartPolicy"]["Name"]
    docker("rm vllm")
    docker.create("vllm", f"--restart {policy}")
    warning = "Container vllm was made anew with no restart policy, and was given unless-stopped."
    assert (entry.succeeds().warnings, docker.all()) == (warning, {"vllm": ("running", "unless-stopped")})
    filters = "--filter container=vllm --filter event=update --filter event=start --filter event=stop"
    events = docker(f"events --since {since} --until $(date +%s.%N) {filters} --format '{{{{.Action}}}}'")
    assert events.split() == ["update", "stop", "update", "start"]


@pytest.mark.parametrize(("failures", "is_back"), [(1, True), (99, False)])
def test_a_first_start_that_exits_is_retried_as_docker_would(listing, docker, spark, failures, is_back):
    spark.write(f"{LAB}/left", "0")
    flaky = f"n=$(cat {LAB}/left); [ $n = 0 ] && exec {MODEL}; echo $((n - 1)) >{LAB}/left; sleep 0.1; exit 1"
    docker.serve("vllm", "--restart unless-stopped", f"sh -c '{flaky}'")
    entry = listing(VLLM).in_body(stable_for=1)
    spark.write(f"{LAB}/left", str(failures))
    assert bool(entry.finish().failure) != is_back
    if is_back:
        assert (docker.inspect("vllm")["RestartCount"], holds_the_model(spark)) == (1, True)
    else:
        assert entry.failure[0].startswith("spark: Not restored: container vllm died and ")
        wait_for(lambda: docker.all() == {"vllm": ("exited", "no")}, "the loop to end")


@pytest.mark.compose
def test_a_proxy_on_the_models_network_answers_again(listing, docker, spark):
    proxy = {"network_mode": "service:model", "restart": "always", "stop_signal": "SIGKILL"}
    docker.compose("llm", {"model": {"command": MODEL, "network_mode": "none"}, "proxy": proxy, "db": {}})
    assert holds_the_model(spark)
    before, started = docker.all(), docker.started_at("llm-db-1")
    for clean_up in ("version", "rm llm-model-1"):
        entry = listing({"compose": "llm", "services": ["model"]}).in_body()
        assert docker.running() == {"llm-db-1"}
        docker(clean_up)
        entry.succeeds()
        assert len({docker.shell(name, "readlink /proc/self/ns/net") for name in ("llm-model-1", "llm-proxy-1")}) == 1
        assert (docker.all(), docker.started_at("llm-db-1")) == (before, started)


def test_a_project_in_a_folder_below_another_is_a_workload_of_its_own(listing, docker, spark):
    docker.compose("llm", {"model": {"command": MODEL}})
    docker.compose("llm/embed", {"model": {"command": MODEL.replace("99700", "9000")}}, "config")
    serve(spark, "embed", "WorkingDirectory=/opt/llm/embed\nExecStart=/usr/bin/docker compose up")
    wait_for(lambda: len(gpu_pids(spark)) == 2, "both models")
    verdict = listing({"compose": "llm"}, {"unit": "embed"}, {"compose": "embed"}).direct.call("spark", "admit")
    assert [(each["name"], each["gpu_memory"] >> 20) for each in (verdict["occupant"], *verdict["others"])] == [
        ("llm-model-1", 99700),
        ("embed.service", 9000),
    ]


def test_a_swarm_task_is_refused_as_one(listing, docker, spark):
    docker.serve("vllm", "--label com.docker.swarm.service.name=llm_vllm")
    assert listing(VLLM).run().refusal == [
        "spark: Container vllm is a task of the swarm service llm_vllm, which would start another in its place. "
        "List commands that scale the service; gpufleet.admission.discover prints them."
    ]
    (entry,) = listing().direct.call("spark", "_discover")["entries"]
    assert (entry["commands"]["stop"], entry["blanks"]) == (["docker", "service", "scale", "llm_vllm=0"], ["start"])


def test_an_upgrade_rolls_a_launcher_back_to_the_image_that_its_tag_had(direct, docker, spark):
    script(spark, "/opt/up.sh", RUN)
    run_until_it_holds(spark, "/opt/up.sh")
    image, cutover = docker.inspect("vllm")["Image"], DirectRunner(direct, "cutover")
    direct.options.update(units=None, workloads=[{**VLLM, "start": "/opt/up.sh", "start_timeout": 3}])
    entry = cutover.in_body(cutover_in_place=True)
    docker.build("model:1", f"ENTRYPOINT {json.dumps(['/usr/bin/false'])}")
    assert entry.finish().failure[0].startswith("spark: The new workloads did not stay up: container vllm ")
    assert (docker.inspect("vllm")["Image"], outcomes(spark)[0][0], docker.litter()) == (image, "rolled_back", [])
    assert (set(docker.all()), holds_the_model(spark)) == ({"vllm"}, True)
