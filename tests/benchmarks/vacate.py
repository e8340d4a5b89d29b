"""The bracket's own cost, and whether a second pair makes the first wait."""

from collections import Counter

from lab.host import rack, renew
from support.controller import Controller
from support.serving import WORKER, serve
from support.vacating import RoleRunner


def measure(folder):
    hosts = rack(0)
    renew(hosts)
    controller = Controller(folder)
    for name, host in zip(("a1", "a2", "b1", "b2"), hosts):
        serve(host, "vllm", f"{WORKER}\nExecStop=sleep 5")
        controller.add(name, host, gpufleet_pair=[f"{name[0]}1", f"{name[0]}2"])
    runner = RoleRunner(controller, hosts)
    one, two = (runner.run(stable_for=3, play={"hosts": pattern}).ends(0).records for pattern in ("a*", "all"))
    runs = Counter(each["__vacate_member"] for record in two for each in record["result"].get("results", ()))
    yield "module runs per member of a vacated pair", max(runs.values()), 12
    yield (
        "two pairs / one pair (2 if they took turns)",
        (two[-1]["at"] - two[0]["at"]) / (one[-1]["at"] - one[0]["at"]),
        1.5,
    )
