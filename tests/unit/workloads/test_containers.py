"""What the engines print, and which unit runs a container. The samples, shortened, are of Docker 26 and Podman 5.4."""

import json

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.container import (
    Container,
    parse_config,
    parse_inspect,
    services_of,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.owners import owner_of
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import Run, UnitName
from lab.image import ROOT

SAMPLES = ROOT / "tests/data/engines"
UNIT = UnitName("model.service")


def sample(name):
    return (SAMPLES / f"{name}.json").read_text()


def test_docker():
    (found,) = parse_inspect(sample("docker-inspect"))
    labels = json.loads(sample("docker-inspect"))[0]["Config"]["Labels"]
    assert found._replace(id="", pid=found.pid > 1) == Container(
        "", "llm-vllm-1", "active", "running", True, 0, "starting", "on-failure:3", False, True,
        Run(pytest.approx(1798304174.0276315)), 90,
        None, "llm", "vllm", "/opt/llm", False, ("setup",), ("setup",), image="model:1", is_attached=True,
        compose_files=("/opt/llm/compose.yml",), made_as=labels["com.docker.compose.config-hash"][:4],
    )  # fmt: skip
    assert parse_config(sample("docker-config")) == found._replace(policy="no")


def test_podman():
    (found,) = parse_inspect(sample("podman-inspect"))
    assert found._replace(id="") == Container(
        "",
        "vllm",
        "inactive",
        "created",
        auto_remove=True,
        stop_time=10,
        unit="model.service",
        image="localhost/model:1",
    )


@pytest.mark.parametrize(
    "change", [("running", "dozing"), ('"State"', '"Stat"'), ("[", "{"), ('"Pid": ', '"Pid": "x", "_": ')]
)
def test_what_is_not_understood_is_unread(change):
    with pytest.raises(ReadError, match=r"^the engine's description of a container is not understood$"):
        parse_inspect(sample("docker-inspect").replace(*change))
    assert parse_config("") is None


@pytest.mark.parametrize(
    ("command", "only_waits"),
    [
        (["sleep", "infinity"], True),
        (["/bin/bash"], True),
        (["bash", "-lc", "tail -f /dev/null"], True),
        (["bash", "-c", "sleep 5; vllm serve"], False),
        (["bash", "/serve.sh"], False),
        (["catalog-server"], False),
    ],
)
def test_a_command_that_only_waits(command, only_waits):
    data = json.loads(sample("docker-inspect"))
    data[0]["Config"]["Cmd"] = command
    assert parse_inspect(json.dumps(data))[0].only_waits is only_waits


@pytest.mark.parametrize(("entrypoint", "only_waits"), [(["sleep"], True), ("/usr/bin/sleep", True), ("serve", False)])
def test_an_entrypoint_that_only_waits_may_be_a_string_as_in_podman_4(entrypoint, only_waits):
    data = json.loads(sample("podman-inspect"))
    data[0]["Config"].update(Entrypoint=entrypoint, Cmd=["infinity"])
    assert parse_inspect(json.dumps(data))[0].only_waits is only_waits


def test_podmans_limits_are_kept_as_the_flags_that_an_update_must_repeat():
    data = json.loads(sample("podman-inspect"))
    data[0]["HostConfig"].update(
        Memory=1 << 30, PidsLimit=1024, CpuShares=0, BlkioDeviceReadBps=[{"Path": "/dev/a", "Rate": 5}]
    )
    assert parse_inspect(json.dumps(data))[0].limits == (
        "--memory=1073741824",
        "--pids-limit=1024",
        "--device-read-bps=/dev/a:5",
    )


@pytest.mark.parametrize(
    ("section", "key", "value", "asks"),
    [
        ("HostConfig", "DeviceRequests", [{"Capabilities": [["gpu"]]}], True),
        ("HostConfig", "Devices", [{"PathOnHost": "/dev/nvidia0"}], True),
        ("HostConfig", "Privileged", True, True),
        ("HostConfig", "Runtime", "nvidia", True),
        ("HostConfig", "Runtime", "runc", False),
        ("Config", "Env", ["NVIDIA_VISIBLE_DEVICES=all"], True),
        ("Config", "Env", ["NVIDIA_VISIBLE_DEVICES=void", "PATH=/bin"], False),
    ],
)
def test_the_ways_to_ask_for_a_gpu(section, key, value, asks):
    data = json.loads(sample("docker-inspect"))
    data[0][section][key] = value
    assert parse_inspect(json.dumps(data))[0].asks_for_gpu is asks


def test_podmans_times_have_an_offset():
    data = json.loads(sample("podman-inspect"))
    data[0]["State"].update(StartedAt="1970-01-02T01:00:00.25+01:00", FinishedAt="1970-01-02T00:00:07Z")
    assert parse_inspect(json.dumps(data))[0].last_run == Run(86400.25, 86407)


def service(name, *needs, state="active", **more):
    return Container(name, name, state, service=name.rstrip("12"), needs=needs, **more)


def test_a_projects_order():
    project = [
        service("api", "model", "setup", awaits_end_of=("setup",)),
        service("model2", "ray"),
        service("model1", "ray"),
        service("ray", state="inactive"),
        service("setup", state="inactive"),
        service("shell", one_off=True),
    ]
    assert [each.name for each in services_of(project, ())] == ["ray", "model1", "model2", "api"]
    assert [each.name for each in services_of(project, ("api", "ray"))] == ["ray", "api"]
    assert [each.name for each in services_of([service("a", "b"), service("b", "a")], ())] == ["b", "a"]


@pytest.mark.parametrize(
    ("command", "runs_it"),
    [
        ("/usr/bin/docker run --rm --name vllm image", True),
        ("/usr/bin/docker --log-level error run --name=vllm", True),
        ("/usr/bin/docker start -a vllm ; ignore_errors=no", True),
        ("/usr/bin/docker compose -f /srv/stack/compose.yml up -d", True),
        ("/usr/bin/docker-compose up\nWorkingDirectory=/srv/stack", True),
        ("/usr/bin/docker compose up\nWorkingDirectory=/srv/stack/embed", False),
        ("/usr/bin/docker compose -f /srv/stack/embed/compose.yml up", False),
        ("/usr/bin/docker compose -f embed/compose.yml up\nWorkingDirectory=/srv/stack", False),
        ("/usr/bin/docker compose -f /etc/c.yml --project-directory /srv/stack/ up", True),
        ("/usr/bin/docker compose up\nWorkingDirectory=/srv/llm/embed", False),
        ("/usr/bin/docker compose -p other up\nWorkingDirectory=/srv/stack", False),
        ("/usr/bin/docker compose --project-name=llm up", True),
        ("cd /srv\ncd stack && docker compose up -d", True),
        ("/usr/bin/docker run --name vllm-2 image vllm serve", False),
        ("/usr/bin/docker restart vllm", False),
        ("/usr/bin/docker exec vllm vllm serve", False),
        ("/usr/bin/podman run --name vllm image", False),
        ("/usr/bin/docker compose -p other up", False),
        ("/usr/bin/docker compose -p llm logs", False),
    ],
)
def test_which_unit_runs_a_container(command, runs_it):
    container = Container("id", "vllm", "active", project="llm", folder="/srv/stack")
    assert owner_of(UnitName("vllm", None, "docker"), container, {UNIT: command}) == (UNIT if runs_it else None)


@pytest.mark.parametrize(
    ("policy", "ending", "starts"),
    [
        ("always", {"was_stopped": True}, True),
        ("always", {"last_run": None}, False),
        ("unless-stopped", {}, True),
        ("unless-stopped", {"was_stopped": True}, False),
        ("on-failure", {"exit_code": 143, "was_stopped": True}, True),
        ("on-failure", {}, False),
        ("on-failure", {"pid": 7}, True),
        ("on-failure:3", {"exit_code": 1, "restarts": 2}, True),
        ("on-failure:3", {"exit_code": 1, "restarts": 3}, False),
        ("no", {"exit_code": 1}, False),
    ],
)
def test_what_docker_starts_with_itself(policy, ending, starts):
    container = Container("", "vllm", "inactive", policy=policy, last_run=Run(1, 2))._replace(**ending)
    assert container.starts_with_docker is starts


@pytest.mark.parametrize(
    ("traits", "may_be"),
    [
        ({"is_attached": True}, True),
        ({"is_podmans": True}, True),
        ({}, False),
        ({"is_attached": True, "project": "llm"}, False),
        ({"is_attached": True, "state": "inactive"}, False),
    ],
)
def test_which_containers_may_have_a_client_waiting_for_them(traits, may_be):
    assert Container("", "vllm", "active")._replace(**traits).may_be_attached is may_be


def test_a_start_within_half_a_minute_of_its_making_is_the_launch():
    made = Container("", "vllm", "active", created=100)
    assert [made._replace(last_run=run).is_as_launched for run in (Run(129), Run(130), None)] == [True, False, False]


def test_what_a_container_shares_and_how_it_was_stopped():
    data = json.loads(sample("docker-inspect"))
    data[0].update(RestartCount=2, Image="sha256:1", ExecIDs=["e1"])
    data[0]["HostConfig"].update(NetworkMode="container:vpn", IpcMode="host", MemoryReservation=1)
    data[0]["Config"]["Labels"]["com.docker.swarm.service.name"] = "web"
    data[0]["Config"].update(AttachStderr=False, OpenStdin=True, Entrypoint=["/init"], Cmd=["bash"])
    (found,) = parse_inspect(json.dumps(data))
    assert (found.joins, found.swarm_service, found.execs, found.image_id) == (("vpn",), "web", ("e1",), "sha256:1")
    assert (found.restarts, found.has_memory_limit, found.is_attached, found.is_shell) == (2, True, True, True)
    endings = [[{**data[0], "State": {"Status": "exited", "ExitCode": code}}] for code in (130, 137, 143)]
    assert [parse_inspect(json.dumps(each))[0].was_stopped for each in endings] == [True, False, True]
