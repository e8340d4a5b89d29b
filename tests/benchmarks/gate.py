"""A gate beside ping and beside the usual hand-written gate, taken in turns over one SSH connection."""

import json
import operator
from statistics import median

from lab.host import rack, renew
from lab.image import DEBIAN_13
from support.controller import Controller
from support.engines import MODEL, Engine
from support.serving import serve

LIMITS = {"admit": 1.4, "lease": 1.7, "beside": 1.4, "containers:": 1.7}
SHARING = {"units": [{"name": "vllm", "memory": "98GiB"}], "need_memory": "4GiB", "exclusive": False}


def admit(source):
    arguments = {"units": "vllm", "need_memory": "48GiB", "gpu_source": source, "on_refusal": "report"}
    return [{"gpufleet.admission.admit": arguments}]


GATES = {"admit through nvidia-smi": admit("nvidia-smi"), "admit through NVML": admit("nvml")}
OTHERS = {
    "lease through NVML": [{"gpufleet.admission.lease": {**SHARING, "name": "a"}}],
    "beside that lease, admit through NVML": admit("nvml"),
    "its release": [{"gpufleet.admission.lease": {"name": "a", "state": "absent"}}],
    "hand-written gate": [
        {"ansible.builtin.command": "systemctl is-active vllm", "register": "unit"},
        {"ansible.builtin.command": "nvidia-smi --query-compute-apps=pid --format=csv,noheader", "register": "apps"},
        {"ansible.builtin.slurp": {"src": "/proc/meminfo"}, "register": "meminfo"},
        {"ansible.builtin.assert": {"that": ["unit.rc == 0", "apps.stdout != ''", "meminfo.content != ''"]}},
    ],
}


def measure(folder):
    host = rack(0)[0]
    renew([host])
    serve(host, "vllm")
    controller = Controller(folder)
    controller.add("spark", host)
    ping, ratios = in_turns(controller, GATES, 100)
    yield "ping, in seconds", ping, None
    for name, ratio in {**ratios, **in_turns(controller, OTHERS, 20)[1]}.items():
        yield f"{name} / ping", ratio, LIMITS.get(name.split()[0])
    yield logging(controller, host)
    yield from with_containers(controller, rack(0)[1])


def logging(controller, host):
    """In check mode the same refusal logs nothing."""
    refusal = admit("nvml")[0]
    host.run("journalctl --rotate --vacuum-time=1s")
    ratios = in_turns(controller, {"logged": [refusal], "silent": [{**refusal, "check_mode": True}]}, 60)[1]
    assert len(host.run("journalctl --quiet --output=cat GPUFLEET_EVENT=refused").splitlines()) >= 60
    return "a refusal that is logged / one that is not", ratios["logged"] / ratios["silent"], 1.05


def with_containers(controller, host):
    renew([host], DEBIAN_13)
    docker, podman = Engine(host), Engine(host, "podman")
    docker.compose("llm", {"vllm": {"command": MODEL}, "api": {}})
    podman.serve("proxy", command="/usr/bin/sleep infinity")
    controller.add("spark", host)
    listed = {
        "two of Docker": "container=llm-vllm-1 container=llm-api-1",
        "a Compose project": "compose=llm",
        "one of Docker and one of Podman": "container=llm-vllm-1 container=proxy engine=podman",
    }
    gates = {
        name: [{"gpufleet.admission.admit": {"workloads": each, "on_refusal": "report"}}]
        for name, each in listed.items()
    }
    for name, ratio in in_turns(controller, gates, 40)[1].items():
        yield f"containers: admit with {name} / ping", ratio, LIMITS["containers:"]


def in_turns(controller, contenders, rounds):
    """The median time of ping, and each contender's median ratio to the ping of its round."""
    contenders = {"ping": [{"ansible.builtin.ping": None}], **contenders}
    one_round = [{"name": name, **task} for name, tasks in contenders.items() for task in tasks]
    records = controller.play(json.dumps([{"hosts": "spark", "tasks": one_round * (rounds + 1)}])).ends(0).records
    times = {name: [0] * rounds for name in contenders}
    # The first round opens the connection and packs the modules.
    for index in range(len(one_round), len(records)):
        times[records[index]["task"]][index // len(one_round) - 1] += records[index]["at"] - records[index - 1]["at"]
    pings = times.pop("ping")
    return median(pings), {name: median(map(operator.truediv, taken, pings)) for name, taken in times.items()}
