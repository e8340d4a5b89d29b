"""How long a pair is down around one short task: under the role, with the watcher and without, and by hand."""

import json
from statistics import median

from lab.host import rack, renew
from support.controller import Controller
from support.serving import serve
from support.vacating import RoleRunner, started_at, stopped_at
from support.watching import UNIT

ROUNDS = 7
BODY = [{"name": "body", "ansible.builtin.command": "true"}]


def by_hand(state, *members):
    task = {"ansible.builtin.systemd_service": {"name": "vllm", "state": state}, "run_once": True}
    return [{**task, "delegate_to": member} for member in members]


BLOCK = {"block": [*by_hand("stopped", "head", "worker"), *BODY], "always": by_hand("started", "worker", "head")}


def measure(folder):
    hosts, controller = rack(0)[:2], Controller(folder)
    renew(hosts)
    for name, host in zip(("head", "worker"), hosts):
        serve(host, "vllm")
        controller.add(name, host, gpufleet_pair=["head", "worker"])
    runner = RoleRunner(controller, hosts)

    def outage(run):
        """From the first stop to the last start, less the body's own time."""
        records = run.ends(0).records
        body = [index for index, record in enumerate(records) if record["task"] == "body"]
        down = max(started_at(host, "vllm") for host in hosts) - min(stopped_at(host, "vllm") for host in hosts)
        return down / 1e6 - (records[body[-1]]["at"] - records[body[0] - 1]["at"])

    def under_the_role(watch):
        """The watcher stays on after a vacate. It is stopped, so that each vacate has to set it up."""
        seconds = outage(runner.run(json.dumps(BODY), "-e", f"gpufleet_watch={watch}", stable_for="3s"))
        for host in hosts:
            assert (host.run(f"systemctl is-active {UNIT}", check=False) == "active") == (watch != "off")
            host.run(f"systemctl stop {UNIT}")
        return seconds

    rounds = [
        (
            under_the_role("kill"),
            under_the_role("off"),
            outage(controller.play(json.dumps([{"hosts": "all", "tasks": [BLOCK]}]))),
        )
        for _round in range(ROUNDS)
    ]
    yield "outage that the hand-written block adds, in seconds", median(block for _role, _off, block in rounds), None
    yield "outage that the role adds / the block's", median(role / block for role, _off, block in rounds), 3
    yield "outage with the watcher / without", median(role / off for role, off, _block in rounds), 1.1
