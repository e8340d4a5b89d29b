"""What a container's copy adds to a pair's outage."""

import json
from datetime import datetime
from statistics import median

from lab.host import rack, renew
from lab.image import DOCKER_28
from support.controller import Controller
from support.engines import Engine
from support.vacating import RoleRunner

ROUNDS = 7


def measure(folder):
    hosts, controller = rack(0)[:2], Controller(folder)
    renew(hosts, DOCKER_28)
    engines = [Engine(host) for host in hosts]
    for name, docker in zip(("head", "worker"), engines):
        docker.serve("vllm", "--restart always")
        docker.shell("vllm", "head -c 200M /dev/zero >/cache")
        controller.add(name, docker.host, gpufleet_pair=["head", "worker"], gpufleet_workloads="container=vllm")
    runner = RoleRunner(controller, hosts)
    del controller.variables["gpufleet_units"]

    def outage(keep_copy):
        """From the first stop to the last start."""
        runner.run(json.dumps([{"ansible.builtin.command": "true"}]), keep_copy=keep_copy).ends(0)
        states = [docker.inspect("vllm")["State"] for docker in engines]
        starts, stops = ([datetime.fromisoformat(each[key]) for each in states] for key in ("StartedAt", "FinishedAt"))
        return (max(starts) - min(stops)).total_seconds()

    yield "outage with the copy / without", median(outage(True) / outage(False) for _round in range(ROUNDS)), 1.1
