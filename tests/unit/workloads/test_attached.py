"""Which client a container belongs to."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.attached import (
    Client,
    Order,
    parse_order,
    tie,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.container import Container

BUILD = Order("docker", is_build=True)


@pytest.mark.parametrize(
    ("line", "order"),
    [
        ("docker run --rm -it -v /a:/b -eA=b --gpus all img -d --name x", Order("docker", image="img")),
        ("/usr/bin/docker -D --config /c container run --name=x img", Order("docker", "x", "img")),
        ("docker -H unix:///run/docker.sock run -a stdout -itw /src -- img", Order("docker", image="img")),
        ("podman run --detach=false --restart always --replace img", Order("podman", image="img", restarts=True)),
        ("docker start -ai x", Order("docker", "x")),
        ("podman container start --attach x", Order("podman", "x")),
        ("docker compose -f c.yml run --rm -T task make", Order("docker", service="task")),
        ("docker-compose run --name x task", Order("docker", "x", service="task")),
        ("docker build .", BUILD),
        ("docker buildx --builder b build .", BUILD),
        ("docker compose up -d --build", BUILD),
        ("docker run -itd img", None),
        ("docker run --name x --detach img", None),
        ("docker compose run -d task", None),
        ("docker start x", None),
        ("docker exec x run", None),
        ("docker -H ssh://other run img", None),
        ("docker run --name", None),
        ("docker run -", None),
        ("docker", None),
        ("make run img", None),
        ("", None),
    ],
)
def test_a_command_line(line, order):
    assert parse_order(line.split()) == order


def client(since, is_own, line="docker run img"):
    return Client(since, since, parse_order(line.split()), is_own)


def tied(clients, attached=True, **containers):
    """The names of those that are tied. Each is given with its start time, and `step` is a build's."""
    started = {
        f"/docker-{name}": (since, Container("ab12cd", name, "active", image="img", is_attached=attached))
        for name, since in containers.items()
    }
    if "step" in containers:
        started["/docker-step"] = containers["step"], None
    return {cgroup.removeprefix("/docker-") for cgroup in tie(started, clients)}


def test_a_client_has_one_container_which_started_after_it():
    assert tied([client(10, True)], old_one=9, its_own=11, later_one=12) == {"its_own"}


def test_no_container_is_tied_that_is_detached_or_was_asked_for_otherwise():
    assert tied([client(10, True)], attached=False, its_own=11) == set()
    assert tied([client(10, True)], named=11) == set()
    assert tied([client(10, True, "docker run other")], its_own=11) == set()
    assert tied([client(10, True, "podman run img")], its_own=11) == set()


def test_a_stranger_who_matches_equally_well_leaves_both_alone():
    assert tied([client(10, True), client(11, False)], first_one=12, second_one=13) == set()
    assert tied([client(10, True, "docker start -a x"), client(11, False, "docker start -a x")], x=12) == set()


def test_a_stranger_who_has_a_container_or_matches_less_well_is_no_rival():
    assert tied([client(1, False), client(10, True)], their_own=2, its_own=11) == {"its_own"}
    assert tied([client(1, False), client(10, True, "docker run --name its_own img")], its_own=11) == {"its_own"}
    assert tied([client(1, True), client(10, False, "docker start -a ab12")], their_own=11) == set()


def test_a_step_is_tied_unless_a_stranger_was_building_too():
    own = client(10, True, "docker build .")
    assert tied([own, client(12, False, "docker build .")], step=11) == {"step"}
    assert tied([own, client(1, False, "docker build .")], step=11) == set()
