"""A gate beside ping and beside the usual hand-written gate, taken in turns over one SSH connection."""

import json
from statistics import median

from lab.host import rack, renew
from support.controller import Controller
from support.serving import serve

ROUNDS = 40
LIMITS = {"admit": 1.2, "lease": 1.5, "beside": 1.35}
SHARING = {"units": [{"name": "vllm", "memory": "98GiB"}], "need_memory": "4GiB", "exclusive": False}


def admit(source):
    arguments = {"units": "vllm", "need_memory": "48GiB", "gpu_source": source, "on_refusal": "report"}
    return [{"gpufleet.admission.admit": arguments}]


CONTENDERS = {
    "ping": [{"ansible.builtin.ping": None}],
    "admit through nvidia-smi": admit("nvidia-smi"),
    "admit through NVML": admit("nvml"),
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
    one_round = [{"name": name, **task} for name, tasks in CONTENDERS.items() for task in tasks]
    records = controller.play(json.dumps([{"hosts": "spark", "tasks": one_round * (ROUNDS + 1)}])).ends(0).records
    times = {name: [0] * ROUNDS for name in CONTENDERS}
    # The first round opens the connection and packs the modules.
    for index in range(len(one_round), len(records)):
        times[records[index]["task"]][index // len(one_round) - 1] += records[index]["at"] - records[index - 1]["at"]
    pings = times.pop("ping")
    yield "ping, in seconds", median(pings), None
    for name, taken in times.items():
        ratio = median(seconds / ping for seconds, ping in zip(taken, pings))
        yield f"{name} / ping", ratio, LIMITS.get(name.split()[0])
