"""The status playbook beside a playbook that pings, on many inventory hosts that share four lab hosts."""

import time
from statistics import median

from lab.host import rack, renew
from support.controller import Controller
from support.serving import serve

ROUNDS = 2


def seconds(controller, hosts, count):
    controller.hosts.clear()
    for number in range(count):
        controller.add(f"spark-{number}", hosts[number % len(hosts)], gpufleet_optional_units="vllm")
    starts = {
        "ping": lambda: controller.play("- {hosts: all, tasks: [ansible.builtin.ping: ]}"),
        "status": lambda: controller.playbook("status"),
    }
    taken = {}
    for name, start in starts.items():
        before = time.monotonic()
        run = start().ends(0)
        taken[name] = time.monotonic() - before
    assert run.result["msg"][-1].strip() == f"{count // 2} occupied, {count // 2} unoccupied"
    return taken


def measure(folder):
    hosts, controller = rack(0), Controller(folder)
    renew(hosts)
    for host in hosts[:2]:
        serve(host, "vllm")
    seconds(controller, hosts, 4)  # It opens the connections.
    rounds = [(seconds(controller, hosts, 48), seconds(controller, hosts, 200)) for _round in range(ROUNDS)]
    yield "status on 200 hosts / ping on them", median(many["status"] / many["ping"] for _few, many in rounds), 1.5
    growth = median(many["status"] / 200 / (few["status"] / 48) for few, many in rounds)
    yield "status per host, on 200 / on 48", growth, 1.2
