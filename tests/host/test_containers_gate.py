"""Reading containers, on real Docker and Podman."""

import pytest

from support.engines import MODEL, Engine
from support.serving import gpu_pids

pytestmark = pytest.mark.engines
GIB, VLLM = 1 << 30, [{"container": "vllm"}]


def verdict(direct, **options):
    return direct.call("spark", "admit", **options)


def test_a_listed_container_is_the_occupant_and_any_other_is_named(direct, docker):
    pid = docker.serve("vllm")
    short_id = docker.inspect("vllm")["Id"][:12]
    listed = verdict(direct, workloads=VLLM)
    assert listed["occupant"] == {
        "kind": "container", "name": "vllm", "state": "active", "pid": pid, "user": "root", "unit": None,
        "container": short_id, "container_name": "vllm", "gpu_memory": 99700 << 20,
    }  # fmt: skip
    assert listed["others"] == []
    assert listed["msg"].startswith("Occupied by container vllm (active), which holds 97.4 GiB of GPU memory; ")
    unlisted = verdict(direct)["msg"]
    assert unlisted.startswith(f"Occupied by GPU process gpu-hold (pid {pid}, user root, container vllm), which holds")
    assert unlisted.endswith(
        "If it serves a model, add {container: vllm} to gpufleet_workloads, so that a vacate stops it."
    )

    # Its memory is attributed, so what it has declared is not promised a second time.
    shared = verdict(direct, workloads="container=vllm memory=100GiB", exclusive=False, need_memory="2GiB")
    assert shared["admitted"] and 2.6 * GIB < shared["promised"] < 2.7 * GIB
    direct.options["workloads"] = VLLM
    assert "container vllm 97.4 GiB" in direct.table()[1]
    fact = direct.succeeds("host_occupancy")["ansible_facts"]["host_occupancy"]
    assert fact["units"] == []
    assert [(each["kind"], each["name"], each["engine"], each["state"]) for each in fact["workloads"]] == [
        ("container", "vllm", "docker", "active")
    ]

    docker("pause vllm")
    assert verdict(direct)["msg"].startswith("Occupied by container vllm (paused)")
    docker("stop vllm")
    assert verdict(direct)["verdict"] == "unoccupied"
    docker.serve("loop", "--restart always", "/usr/bin/false")
    assert verdict(direct, workloads=[{"container": "loop"}])["occupant"]["name"] == "loop"


def test_a_misspelt_container_is_not_read(direct, docker):
    docker.compose("stack", {"api": {}})
    short_id = docker.create("vllm")[:4]
    remedy = "correct the name, make it optional, or give it a start command"
    causes = {
        f"container vlm does not exist (there is vllm); {remedy}": {"container": "vlm"},
        f"container {short_id} does not exist; {remedy}": {"container": short_id},
        "Compose project stak does not exist; correct the name, or make it optional": {"compose": "stak"},
        "Compose project stack has no container of the service x; it has api": {"compose": "stack", "services": "x"},
    }
    for cause, entry in causes.items():
        found = verdict(direct, workloads=[entry])
        assert (found["verdict"], found["cause"], found["waiting_may_help"]) == ("not_read", cause, False)
        assert verdict(direct, workloads=[{**entry, "optional": True}])["verdict"] == "unoccupied"
    assert verdict(direct, workloads=[{"container": "vlm", "start": ["true"]}])["verdict"] == "unoccupied"


def test_a_read_never_starts_the_engine_and_sees_what_has_outlived_it(direct, docker, spark):
    docker.serve("vllm", "--restart always")
    spark.run("systemctl stop docker.service")
    assert verdict(direct, workloads=[*VLLM, {"compose": "stack"}])["verdict"] == "occupied"
    assert (spark.run("systemctl is-active docker.service docker.socket", check=False), gpu_pids(spark)) == (
        "inactive\nactive",
        set(),
    )

    # The control: any call of docker's own starts it, and the model with it.
    spark.run("sed -i 's/}$/, \"live-restore\": true}/' /etc/docker/daemon.json")
    assert docker.all() == {"vllm": ("running", "always")}
    short_id = docker.inspect("vllm")["Id"][:12]
    docker.serve("sidecar", command="/usr/bin/sleep infinity")
    spark.run("systemctl stop docker.service")
    assert verdict(direct, workloads=[{"container": "sidecar"}])["occupant"]["name"] == "sidecar"
    assert f"user root, container {short_id})" in verdict(direct)["msg"]
    assert direct.step("spark", "state=vacated", workloads=VLLM)["msg"] == (
        "Container vllm runs on while Docker is down, so it cannot be stopped. Start Docker."
    )
    assert spark.run("systemctl is-active docker.service", check=False) == "inactive"


def test_an_engine_that_hangs_or_denies_access_is_not_read(direct, shell, docker, spark):
    docker.create("vllm")
    shell.install(workloads=VLLM)
    denied = shell.run("admit", user="svc")
    assert (
        denied.returncode,
        "Docker denies access; use sudo, or join the group docker" in denied.stdout + denied.stderr,
    ) == (6, True)
    assert shell.run("admit").returncode == 0
    spark.run("pkill -STOP -x dockerd")
    assert verdict(direct, read_timeout=2)["cause"] == (
        "Docker does not answer (docker did not end within 2s); look at journalctl -u docker.service, and restart it"
    )
    spark.run("pkill -CONT -x dockerd")
    assert verdict(direct)["verdict"] == "unoccupied"


@pytest.mark.parametrize("user", [None, "svc"])
def test_podman(direct, spark, user):
    podman = Engine(spark, "podman", user)
    pid = podman.serve("vllm", command=MODEL)
    entry = {"container": "vllm", "engine": "podman", "user": user}
    listed = verdict(direct, workloads=[entry])
    assert (listed["occupant"]["kind"], listed["occupant"]["pid"], listed["others"]) == ("container", pid, [])
    assert f"add {{container: vllm, engine: podman{', user: 1001' if user else ''}}} to" in verdict(direct)["msg"]
    podman("stop vllm")
    assert verdict(direct, workloads=[entry])["verdict"] == "unoccupied"
