"""The main job from end to end: a Compose pair on real Docker, with the variables that `discover` wrote."""

import pytest

from support.direct import age
from support.engines import Engine, holds_the_model, rank, serve_project
from support.serving import gpu_pids, lowest_available, stray
from support.vacating import outcomes, problem_of, state

pytestmark = pytest.mark.engines
SERVING = {"llm-model-1", "llm-proxy-1"}
FOUND = """\
---
gpufleet_pair: [head, worker]  # By the ranks of their processes.
gpufleet_workloads:
  - compose: llm  # It has VLLM::Worker_TP{} on the GPU.
    memory: 98GiB
"""
BUILD = '{"argv": ["sh", "-c", "gpu-hold 40000 & sleep 1; kill $!"]}'


def test_the_same_containers_serve_after_a_build_a_restart_and_an_expired_hold(controller, boot):
    hosts = _head, worker = boot("head", "worker")
    engines = [Engine(host) for host in hosts]
    for number, docker in enumerate(engines):
        serve_project(docker, rank(number))

    def containers():
        return [
            (docker.ids(), docker.all(), *map(docker.started_at, ("llm-spare-1", "llm-init-1"))) for docker in engines
        ]

    def run(playbook, *variables):
        return controller.playbook(playbook, *(f"--extra-vars={each}" for each in ("target=all", *variables))).ends(0)

    def assert_the_same_serve(vacates):
        assert (containers(), [docker.running() for docker in engines]) == (before, [SERVING] * 2)
        assert [(holds_the_model(host), state(host)["record"]) for host in hosts] == [(True, None)] * 2
        assert [[result for result, _by in outcomes(host)] for host in hosts] == [["restored"] * vacates] * 2
        assert min(map(lowest_available, hosts)) > 10

    before = containers()
    run("discover", "dest=host_vars")
    written = [(controller.folder / f"host_vars/{name}.yml").read_text() for name in ("head", "worker")]
    assert written == [FOUND.format(0), FOUND.format(1)]

    run("build_image", "vacate=true", BUILD)
    assert_the_same_serve(vacates=1)

    assert "Container llm-spare-1 stays down" in " ".join(run("restart").output.split())
    assert_the_same_serve(vacates=2)
    assert run("restart", "only_unready=true").results("Outcome")["head"]["msg"] == "worker: Ready. head: Ready."

    run("hold", "duration=1h")
    leftover = stray(worker, "49000")
    for host in hosts:
        age(host, 2 * 3600)
    problem = problem_of(worker, 150)
    assert (problem.startswith("The workloads stay down: they need 98.0 GiB"), gpu_pids(worker)) == (
        True,
        {leftover},
    ), problem
    worker.run(f"kill {leftover}")
    run("restore")
    assert_the_same_serve(vacates=3)
