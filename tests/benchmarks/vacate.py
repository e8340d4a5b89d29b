"""The role's module runs, and whether a second pair makes the first wait."""

import re
from collections import Counter

from lab.host import rack, renew
from support.controller import Controller
from support.serving import WORKER, serve
from support.vacating import RoleRunner


def measure(folder):
    hosts = rack(0)
    renew(hosts)
    controller = Controller(folder)
    controller.env["ANSIBLE_VERBOSITY"] = "3"
    for name, host in zip(("a1", "a2", "b1", "b2"), hosts):
        serve(host, "vllm", f"{WORKER}\nExecStop=sleep 5")
        controller.add(name, host, gpufleet_pair=[f"{name[0]}1", f"{name[0]}2"])
    runner = RoleRunner(controller, hosts)
    one, two = (runner.run(stable_for=3, play={"hosts": pattern}).ends(0) for pattern in ("a*", "all"))
    yield "two pairs / one pair (2 if they took turns)", seconds(two) / seconds(one), 1.5
    yield "module runs per member of a pair", most_runs(one), 6
    for variables in controller.hosts.values():
        variables["gpufleet_pair"] = list(controller.hosts)
    yield "module runs per member of a group of four", most_runs(runner.run(stable_for=3).ends(0)), 6


def seconds(run):
    return run.records[-1]["at"] - run.records[0]["at"]


def most_runs(run):
    """Counted where they arrive, since a turn that has to wait runs the module again."""
    return max(Counter(re.findall(r"<(\w+)> SSH: EXEC .*python", run.output)).values())
