"""The copy of a stopped container: whatever cleans up meanwhile, the same container serves again."""

import pytest

from lab.host import wait_for
from support.direct import age
from support.engines import FLAGS, IDLE, MODEL, Engine, holds_the_model, run_until_it_holds, script
from support.serving import gpu_pids, serve, suspend
from support.vacating import outcomes, state, wait_until_closed

pytestmark = pytest.mark.engines
VLLM = {"container": "vllm"}
REMADE = "Container vllm had been removed, and was made again from its copy."
PRUNE = "system prune --all --force --volumes"
MOUNTS = "--pid host -v /usr:/usr:ro -v /var/lib/gpulab:/var/lib/gpulab"
WRITE = (
    "mkdir -p '/opt/a b'; echo patch >'/opt/a b/c'; chown 12:34 '/opt/a b/c'; chmod 640 '/opt/a b/c'; "
    "ln -s /etc /opt/l; echo weights >/named/w; echo cache >/unnamed/c; rm -r /stale; echo new >/changed"
)
READ = "stat -c '%N %a %u:%g' /opt/*/c /opt/l; cat /opt/*/c /named/w /unnamed/c /changed; ls -d /stale 2>&1 || true"


def serve_with_everything(engine):
    """A model with an image, a network, two volumes, a secret, and files that it has written and removed."""
    # To docker diff, a file of the same size that was written in the same second as the image's is unchanged.
    engine.host.run("cd /image; mkdir -p stale; echo old | tee stale/file >changed; tar cf ../own.tar --mtime=@1 .")
    engine("import --change 'LABEL com.docker.compose.project=llm' /own.tar own:1")
    engine("network create --subnet 192.0.2.0/24 --label a=b inner")
    engine.host.write("/opt/run/vars", "TOKEN=hunter2\n")
    flags = (
        "--restart always --network inner --ip 192.0.2.7 --network-alias model -v named:/named -v /unnamed "
        "--env-file /opt/run/vars -e 'TWO=one\ntwo' --label 'x=y z' --shm-size 128m --cap-add SYS_NICE --stop-timeout 7"
    )
    before = gpu_pids(engine.host)
    engine(f"run -d --name vllm {MOUNTS} {flags} own:1 {MODEL}")
    wait_for(lambda: gpu_pids(engine.host) - before, "the model")
    engine.host.run("rm /opt/run/vars")
    engine.shell("vllm", WRITE)


def essence(engine):
    """All of it that must be the same afterwards."""
    found = engine.inspect("vllm")
    config = {key: value for key, value in found["Config"].items() if key not in ("CreateCommand", "Annotations")}
    config["Env"] = sorted(each for each in config["Env"] if not each.startswith("HOSTNAME="))
    host = {key: value for key, value in found["HostConfig"].items() if key not in ("Binds", "Annotations") and value}
    mounts = sorted((each["Destination"], each["Source"], each["RW"]) for each in found["Mounts"])
    networks = {
        name: (each["IPAddress"], "model" in each["Aliases"])
        for name, each in found["NetworkSettings"]["Networks"].items()
    }
    if engine.name == "podman":
        del config["Hostname"]  # It is the start of the id.
    files = engine.shell("vllm", READ)
    return {**config, **host, "image": found["Image"], "mounts": mounts, "networks": networks, "files": files}


@pytest.mark.parametrize(
    ("name", "user", "who"),
    [
        pytest.param("docker", None, "the role", marks=pytest.mark.docker28),
        ("docker", None, "a power cut"),
        ("podman", None, "the host"),
        pytest.param("docker", None, "the role", marks=pytest.mark.long),
        pytest.param("docker", None, "the host", marks=pytest.mark.long),
        pytest.param("podman", None, "the role", marks=pytest.mark.long),
        pytest.param("podman", None, "a power cut", marks=pytest.mark.long),
    ],
)
def test_after_a_prune_the_same_container_serves_again(listing, spark, name, user, who):
    engine = Engine(spark, name, user)
    serve_with_everything(engine)
    before, old = essence(engine), engine.ids()
    assert before["files"].endswith("patch\nweights\ncache\nnew\nls: cannot access '/stale': No such file or directory")
    entry = listing({**VLLM, "engine": name, "user": user}).in_body(reboot=who == "a power cut")
    if who == "a power cut":
        spark.power_cycle()
        wait_for(engine.helpers, "the helper to return")
    engine(PRUNE)
    assert (engine.all(), "inner" in engine("network ls"), gpu_pids(spark)) == ({}, False, set())
    assert engine("ps --all --quiet --filter label=com.docker.compose.project=llm") == ""
    if who == "the role":
        assert entry.succeeds().warnings == REMADE.replace("vllm", "vllm (podman)" if name == "podman" else "vllm")
    else:
        age(spark)
        wait_until_closed(spark)
    assert essence(engine) == before
    assert (engine.all(), holds_the_model(spark)) == ({"vllm": ("running", "always")}, True)
    assert (engine.ids() != old, engine.litter(), outcomes(spark)[0][0]) == (True, [], "restored")


def test_a_rootless_container_comes_back_with_its_files(listing, spark):
    podman = Engine(spark, "podman", "svc")
    spark.run("cd /image; mkdir -p stale; tar cf ../own.tar .")
    podman("import /own.tar model:1")
    podman.serve("vllm", "--restart always -e TOKEN=hunter2")
    podman.shell("vllm", "echo patch >/f; chown 12:34 /f; rmdir /stale")
    entry = listing({**VLLM, "engine": "podman", "user": "svc"}).in_body()
    podman(PRUNE)
    assert podman.all() == {}
    entry.succeeds()
    assert podman.shell("vllm", "stat -c %u:%g /f; cat /f; echo $TOKEN /sta*").split() == [
        "12:34",
        "patch",
        "hunter2",
        "/sta*",
    ]
    assert (podman.all(), holds_the_model(spark), podman.litter()) == ({"vllm": ("running", "always")}, True, [])


def test_the_copy_is_made_before_the_stop_and_shows_no_secret(listing, docker, spark):
    docker.serve("vllm", "-e TOKEN=hunter2")
    docker.shell("vllm", "echo hunter2 >/key; ln -s /etc/shadow /link")
    vacate = listing(VLLM)
    assert vacate.direct.call("spark", "pair_vacated", "state=vacated", check=True)["changed"]
    assert docker.litter() == []
    vacate.module("state=claimed token=t")
    (helper,) = docker.helpers()
    assert (docker.all(), "vllm" in helper) == ({"vllm": ("running", "no")}, False)
    made = spark.run("stat -c %y /var/lib/gpufleet/copy-*")
    vacate.module("state=stopped token=t")
    assert (spark.run("stat -c %y /var/lib/gpufleet/copy-*"), docker.helpers()) == (made, [helper])
    assert spark.run("grep -rl hunter2 /var/lib/gpufleet /run/gpufleet /etc | xargs stat -c %a").split() == ["600"] * 2
    assert "root:" not in spark.run("cat /var/lib/gpufleet/copy-*.tar | tr -d '\\0'")
    seen = docker(f"inspect {helper} $(docker images --quiet)") + spark.run("journalctl; ps axww")
    assert "hunter2" not in seen
    assert vacate.direct.call("spark", "admit", token="t")["verdict"] == "unoccupied"
    assert (vacate.module("state=restored token=t")["warnings"], docker.litter()) == ([], [])
    assert docker("images --format '{{.Repository}}:{{.Tag}}'") == "model:1"


@pytest.mark.compose
@pytest.mark.docker28
def test_a_project_that_the_body_takes_down_serves_again_and_is_still_composes(listing, docker, spark):
    model = {"command": MODEL, "restart": "always", "network_mode": None, "volumes": [*FLAGS.split()[5::2], "data:/d"]}
    proxy = {"network_mode": "service:model", "stop_signal": "SIGKILL"}
    docker.compose("llm", {"model": model, "proxy": proxy}, volumes={"data": {}})
    assert holds_the_model(spark)
    docker.shell("llm-model-1", "echo weights >/d/w")
    before = docker.all()
    entry = listing({"compose": "llm"}).in_body()
    docker("compose -f /opt/llm/compose.yml down --volumes --remove-orphans")
    assert (docker.all(), len(docker.helpers())) == ({}, 2)
    entry.succeeds()
    assert (docker.all(), holds_the_model(spark), docker.shell("llm-model-1", "cat /d/w")) == (before, True, "weights")
    assert len({docker.shell(name, "readlink /proc/self/ns/net") for name in before}) == 1
    model = docker.inspect("llm-model-1")["Id"]
    docker("compose -f /opt/llm/compose.yml up -d model")
    assert (docker.inspect("llm-model-1")["Id"], docker.litter()) == (model, [])


def test_a_launcher_in_the_foreground_removes_its_container_and_that_comes_back(listing, docker, spark):
    clean_up = "trap 'sleep 1; docker stop $NAME; docker rm $NAME' EXIT"
    script(spark, "/opt/run_cluster.sh", f"NAME=node-$$\n{clean_up}\ndocker run --name $NAME {FLAGS} model:1 {MODEL}")
    run_until_it_holds(spark, "setsid -f /opt/run_cluster.sh")
    (name,), pid = docker.all(), spark.run("pgrep -x run_cluster.sh")
    entry = listing({"container": name}).in_body()
    assert docker.all() == {}
    assert entry.warnings.startswith(
        f"The script run_cluster.sh (pid {pid}) watches container {name}, and may end with"
    )
    assert entry.succeeds().warnings.endswith(REMADE.replace("vllm", name))
    assert (docker.all(), holds_the_model(spark)) == ({name: ("running", "no")}, True)


def test_what_was_renamed_is_not_made_again_and_nor_is_anything_without_a_copy(listing, docker, spark):
    docker.serve("vllm")
    vacate = listing(VLLM)
    entry = vacate.in_body()
    docker("rename vllm old")
    gone = "spark: Not restored: container vllm does not exist. The record stays open."
    assert (entry.finish().failure[0], docker.all()) == (gone, {"old": ("exited", "no")})
    docker("rename old vllm")
    assert vacate.restore().failure == []
    for workload, options in ((VLLM, {"keep_copy": False}), ({**VLLM, "keep_copy": False}, {})):
        entry = listing(workload).in_body(**options)
        assert docker.litter() == []
        docker("rm vllm")
        assert entry.finish().failure[0] == gone
        docker.create("vllm")
        assert vacate.restore().failure == []


def test_a_prune_in_a_trial_costs_no_rollback_and_what_is_retired_stays_gone(listing, direct, docker, spark):
    docker.serve("vllm", "--restart always")
    docker("import --change 'ENV V=2' /image.tar model:2")
    cutover = listing(VLLM)
    cutover._role = "cutover"
    for commits in (False, True):
        docker.create("next", image="model:2")
        entry = cutover.in_body(cutover_workloads=[{"container": "next"}])
        for step in ("tried", "proven"):
            cutover.module(f"state={step} token={entry.token}", cutover_workloads=[{"container": "next"}])
        docker(PRUNE)
        assert set(docker.all()) == {"next"}
        if commits:
            assert entry.succeeds() and docker.all() == {"next": ("running", "unless-stopped")}
        else:
            assert cutover.module(f"state=restored token={entry.token}")["msg"] == "Rolled back to container vllm."
            assert docker.all() == {"vllm": ("running", "always"), "next": ("exited", "no")}
            docker("rm next")
        assert (holds_the_model(spark), docker.litter()) == (True, [])


@pytest.mark.docker28
def test_the_image_outlives_a_build_over_its_tag_and_the_removal_of_every_container(listing, docker, spark):
    docker.serve("vllm")
    image = docker.inspect("vllm")["Image"]
    entry = listing(VLLM).in_body()
    docker.build("model:1", "ENV V=2")
    docker("rm --force $(docker ps --all --quiet)")
    wait_for(docker.helpers, "the host to start the helper again")
    docker(PRUNE)
    entry.succeeds()
    assert (docker.inspect("vllm")["Image"], holds_the_model(spark), docker.litter()) == (image, True, [])

    docker("rm -f vllm; docker tag " + image + " model:1")
    docker.serve("vllm")
    docker.build("model:1", "ENV V=3")
    spark.run(f"ctr --namespace moby images rm moby-dangling@{image}", check=False)
    warning = (
        "Container vllm could not be made again if it were removed, since Docker no longer has its image, as after a "
        "build over its tag."
    )
    assert listing(VLLM).direct.call("spark", "pair_vacated", "state=vacated", check=True)["warnings"] == [warning]
    assert warning in [each["msg"] for each in listing(VLLM).direct.call("spark", "_doctor")["findings"]]


def test_a_launchers_image_is_kept_whether_or_not_its_container_is_listed(listing, docker, spark):
    serve(spark, "model", f"ExecStart=/usr/bin/docker run --rm --pull never {FLAGS} model:1 {MODEL}")
    entry = listing({"unit": "model"}).in_body()
    docker(PRUNE)
    assert (entry.succeeds().warnings, holds_the_model(spark), docker.litter()) == ("", True, [])


def test_a_network_that_is_pruned_under_a_stopped_container_returns(listing, docker, spark):
    serve_with_everything(docker)
    before, ids = essence(docker), docker.ids()
    entry = listing(VLLM).in_body()
    docker("network prune --force")
    assert (entry.succeeds().warnings, essence(docker), docker.ids()) == ("", before, ids)


def test_abandoning_leaves_the_container_and_nothing_of_the_copy(listing, docker, spark):
    docker.serve("vllm", "--restart unless-stopped")
    vacate = listing(VLLM)
    entry = vacate.in_body()
    docker("rm vllm")
    assert vacate.module(f"state=abandoned token={entry.token}")["warnings"] == [REMADE]
    assert (docker.all(), docker.litter(), gpu_pids(spark)) == ({"vllm": ("created", "unless-stopped")}, [], set())


def test_large_files_and_a_copy_that_fails_are_warnings_before_the_stop(listing, docker, spark):
    docker.serve("vllm", command=IDLE)
    docker.shell("vllm", "fallocate -l 3G /large; echo small >/small")
    vacate = listing({**VLLM, "stop_timeout": 1})
    too_much = (
        "Container vllm has written 3.0 GiB of files, and a copy keeps 1.0 GiB. "
        "Keep such files in a volume, or a prune could destroy them."
    )
    assert vacate.direct.call("spark", "pair_vacated", "state=vacated", check=True)["warnings"] == [too_much]
    assert vacate.module("state=claimed token=t")["warnings"] == [
        too_much,
        "The copy of container vllm lacks the largest 1 of the files that it has written, with 3.0 GiB. "
        "Keep such files in a volume, or a prune could destroy them.",
    ]
    vacate.module("state=stopped token=t")
    docker("rm vllm")
    assert vacate.module("state=restored token=t")["warnings"] == [f"{REMADE} It lacks files that it had written."]
    assert docker.shell("vllm", "ls /small /larg* 2>/dev/null || true") == "/small"

    docker(f"create --name gpufleet-copy-{docker.inspect('vllm')['Id'][:12]} model:1 true")
    warnings = vacate.module("state=claimed token=u")["warnings"]
    assert (
        warnings[0]
        == "The copy of container vllm failed, so a prune could destroy it once it stops: docker run exited 125."
    )
    assert (docker.all()["vllm"][0], state(spark)["record"]["phase"]) == ("running", "claimed")
    vacate.module("state=restored token=u")
    assert docker.litter() == []


def test_a_full_disk_is_named(listing, spark):
    spark.run("mount -t tmpfs -o size=20M full /var/lib/docker")
    docker = Engine(spark)
    docker.serve("vllm", "--restart always")
    vacate = listing(VLLM)
    entry = vacate.in_body()
    spark.run("cat /dev/zero >/var/lib/docker/build || true")
    assert "exited 1, since the disk with the files of Docker is full; free some of it" in entry.finish().failure[0]
    assert "the disk with the files of Docker is full" in state(spark)["record"]["problem"]
    spark.run("rm /var/lib/docker/build")
    assert (vacate.restore().failure, docker.all()) == ([], {"vllm": ("running", "always")})


@pytest.mark.parametrize("name", ["docker", pytest.param("podman", marks=pytest.mark.long)])
def test_odd_containers_come_back_too(listing, spark, name):
    """One is read-only, and the other has no entrypoint, and a link where its image has a folder."""
    engine = Engine(spark, name)
    spark.run("cd /image; mkdir models; echo old | tee models/a >changed; tar cf ../own.tar .")
    engine("import --change 'ENTRYPOINT [\"/usr/bin/false\"]' /own.tar model:1")
    engine.serve(
        "sealed", "--read-only --entrypoint /usr/bin/env -v cache:/root/.cache", "/usr/local/bin/gpu-hold 9000"
    )
    engine.serve("vllm", '--entrypoint ""', "/usr/local/bin/gpu-hold 9000")
    engine.shell("vllm", "rm -r /models /changed; ln -s /usr /models; mkdir /changed")
    entry = listing(*({"container": each, "engine": name} for each in ("sealed", "vllm"))).in_body()
    engine(PRUNE)
    assert "lacks" not in entry.succeeds().warnings
    assert (engine.running(), len(gpu_pids(spark)), engine.litter()) == ({"sealed", "vllm"}, 2, [])
    assert engine.shell("vllm", "stat -c %F /models /changed") == "symbolic link\ndirectory"


def remove_everything(engine):
    """As a thorough clean-up does, faster than the host could start the helper again."""
    suspend(engine.host, "gpufleet-restore-*")
    engine.host.run("sleep 1")  # Docker finishes what the unit has just asked of it.
    engine(f"rm --force {engine('ps --all --quiet').replace(chr(10), ' ')}")
    engine(PRUNE)
    for volume in engine("volume ls --quiet").split():
        engine(f"volume rm {volume}")
    assert (engine("images --quiet"), engine("ps --all --quiet")) == ("", "")
    engine.host.run("systemctl kill --signal=CONT 'gpufleet-restore-*'")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("docker", marks=pytest.mark.docker28),
        *(pytest.param(it, marks=pytest.mark.long) for it in ("docker", "podman")),
    ],
)
def test_after_a_clean_up_that_removes_the_helper_too_the_same_container_serves_again(listing, spark, name):
    engine = Engine(spark, name)
    serve_with_everything(engine)
    before, image = essence(engine), engine.inspect("vllm")["Config"]["Image"]
    volumes = [each["Name"] for each in engine.inspect("vllm")["Mounts"] if each["Type"] == "volume"]
    entry = listing({**VLLM, "engine": name}).in_body()
    remove_everything(engine)
    assert sorted(f"{each.rstrip('.')}." for each in entry.succeeds().warnings.split(". ")) == sorted(
        [
            *(
                f"The volume {each} had been removed, and was made again with its files from before the stop."
                for each in volumes
            ),
            f"The image {image} had been removed, and was made again from its files, with a new id.",
            REMADE.replace("vllm", "vllm (podman)" if name == "podman" else "vllm"),
        ]
    )
    assert {**essence(engine), "image": None} == {**before, "image": None}
    assert (engine.all(), holds_the_model(spark), engine.litter()) == ({"vllm": ("running", "always")}, True, [])


@pytest.mark.parametrize(("name", "user"), [("podman", "svc"), pytest.param("docker", None, marks=pytest.mark.long)])
def test_an_image_that_is_made_again_has_its_layers_and_settings_for_a_launcher(listing, spark, name, user):
    engine = Engine(spark, name, user)
    engine.serve("base", command=IDLE)
    engine.shell("base", "mkdir -p /a /b; touch /a/old /b/old /gone")
    engine("commit base low:1")
    engine(f"run --name base2 {FLAGS} low:1 sh -c 'rm -r /a /gone; mkdir /a; touch /a/new /b/new; chown 12:34 /b/new'")
    engine("commit --change 'ENV FROM=image' base2 model:1")
    engine("rm --force base base2")
    script(spark, "/opt/serve.sh", f"{name} run -d --rm --pull=never --name vllm {FLAGS} model:1 {MODEL}")
    engine.serve("vllm", "--rm")
    entry = listing({**VLLM, "engine": name, "user": user, "start": ["/opt/serve.sh"]}).in_body()
    remove_everything(engine)
    entry.succeeds()
    seen = engine.shell("vllm", "echo $FROM /a/* /b/* /gon*; stat -c %u:%g /b/new")
    assert (seen, holds_the_model(spark), engine.litter()) == ("image /a/new /b/new /b/old /gon*\n12:34", True, [])


def test_a_volume_that_somebody_has_replaced_is_left_as_it_is_and_named(listing, docker, spark):
    docker.serve("vllm", "-v weights:/weights")
    docker.shell("vllm", "touch /weights/old")
    entry = listing(VLLM).in_body()
    suspend(spark, "gpufleet-restore-*")
    docker("rm --force $(docker ps --all --quiet); docker volume rm weights")
    docker(f"run --rm {FLAGS} -v weights:/weights model:1 touch /weights/new")
    spark.run("systemctl kill --signal=CONT 'gpufleet-restore-*'")
    lost = "The volume weights of container vllm had been removed, and all that was in it is lost."
    assert (entry.succeeds().warnings, docker.shell("vllm", "ls /weights")) == (f"{lost} {REMADE}", "new")


def test_a_launcher_that_looks_for_its_image_does_not_take_the_helper_for_its_model(listing, docker, spark):
    check = 'test -z "$(docker ps --quiet --filter ancestor=model:1)" || exit 0'
    script(spark, "/opt/serve.sh", f"{check}\ndocker run -d --rm --name vllm {FLAGS} model:1 {MODEL}")
    run_until_it_holds(spark, "/opt/serve.sh")
    vacate = listing({**VLLM, "start": ["/opt/serve.sh"], "start_timeout": 20})
    assert (vacate.in_body().succeeds().warnings, holds_the_model(spark), docker.litter()) == ("", True, [])

    spark.run("sed -i 's/run -d/run -it/' /opt/serve.sh")
    assert vacate.direct.call("spark", "pair_vacated", "state=vacated", check=True)["msg"] == (
        "Container vllm is started with docker run -it, which fails without a terminal. Take out the -it."
    )


@pytest.mark.compose
@pytest.mark.long
def test_a_units_project_keeps_the_images_and_volumes_of_all_its_services(listing, docker, spark):
    for image in ("web", "fetch"):
        docker(f"import --change 'ENV IS={image}' /image.tar {image}:1")
    services = {
        "fetch": {"image": "fetch:1", "command": "/usr/bin/true"},
        "model": {"command": MODEL, "depends_on": {"fetch": {"condition": "service_completed_successfully"}}},
        "web": {"image": "web:1", "volumes": [*FLAGS.split()[5::2], "chats:/chats"], "stop_signal": "SIGKILL"},
    }
    docker.compose("llm", services, "config", volumes={"chats": {}})
    commands = "ExecStart=/usr/bin/docker compose up -d --pull never\nExecStop=/usr/bin/docker compose down"
    serve(spark, "llm", f"Type=oneshot\nRemainAfterExit=yes\nWorkingDirectory=/opt/llm\n{commands}")
    assert holds_the_model(spark)
    docker.shell("llm-web-1", "echo hello >/chats/1")
    entry = listing({"unit": "llm"}).in_body()
    docker("system prune --all --force; docker volume prune --all --force")
    assert (entry.succeeds().warnings, holds_the_model(spark)) == ("", True)
    assert (docker.shell("llm-web-1", "cat /chats/1"), docker.litter()) == ("hello", [])


@pytest.mark.compose
@pytest.mark.long
def test_a_service_that_was_left_running_and_has_been_removed_is_named(listing, docker, spark):
    docker.compose("llm", {"model": {"command": MODEL}, "db": {"stop_signal": "SIGKILL"}})
    assert holds_the_model(spark)
    entry = listing({"compose": "llm", "services": ["model"]}).in_body()
    docker("compose -f /opt/llm/compose.yml down")
    assert entry.succeeds().warnings.endswith(
        "Container llm-db-1 ran beside container llm-model-1, and has been removed. It is not listed, so nothing has "
        "made it again: run docker compose up -d."
    )
    assert (docker.running(), docker.litter()) == ({"llm-model-1"}, [])


def test_a_prune_in_a_cutovers_body_does_not_cost_the_new_container(listing, docker, spark):
    docker.serve("vllm", "--restart always")
    docker("import --change 'ENV V=2' /image.tar model:2")
    docker.create("next", image="model:2")
    cutover = listing(VLLM)
    cutover._role = "cutover"
    entry = cutover.in_body(cutover_workloads=[{"container": "next"}])
    docker(PRUNE)
    assert REMADE.replace("vllm", "next") in entry.succeeds().warnings
    assert (docker.all(), docker.shell("next", "echo $V")) == ({"next": ("running", "unless-stopped")}, "2")
    assert (holds_the_model(spark), docker.litter()) == (True, [])
