import itertools
import json

import pytest
from ansible.errors import AnsibleFilterError
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.filter.layout import layout
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.selection import Room, Selector
from lab.image import ROOT

SLURM = [json.loads(line) for line in (ROOT / "tests/data/slurm_layouts.jsonl").read_text().splitlines()]


def pool(*cpus_used, gpus_used=(0, 0, 0, 0)):
    return [
        {"name": f"n{n}", "cpus": 4, "cpus_used": cpus, "gpus": 4, "gpus_used": gpus, "memory": "4000M"}
        for n, (cpus, gpus) in enumerate(zip(cpus_used or (0, 0, 0, 0), gpus_used), 1)
    ]


def column(result, key):
    return [host[key] for host in result["hosts"]]


@pytest.mark.parametrize("case", SLURM, ids=lambda case: f"{case['cpus_used']} {case['request']}")
def test_it_answers_as_slurm_did(case):
    expect = case["expect"]
    for distribution in ("even", "pack"):
        request = {**case["request"], "distribution": distribution}
        if any(value == 0 for value in request.values()):
            with pytest.raises(AnsibleFilterError, match="must be at least 1"):
                layout(pool(), request)
            assert expect["state"] == "rejected"
            continue
        result = layout(pool(*case["cpus_used"]), request)
        found = {
            "state": result["state"],
            "shrunk": any(warning.startswith("requested") for warning in result["warnings"]),
            "nodes": len(result["hosts"]),
            "total_cpus": sum(column(result, "cpus")),
            "packed_cpus": sorted(column(result, "cpus"))[::-1]
            if distribution == "pack"
            else expect.get("packed_cpus"),
        }
        assert {key: found[key] for key in expect} == expect


@pytest.mark.parametrize(
    ("request_", "hosts", "tasks", "gpus"),
    [
        ("nodes=4", "1234", [1, 1, 1, 1], [0, 0, 0, 0]),
        ({"nodes": "4", "ntasks": None, "gpus": ""}, "1234", [1, 1, 1, 1], [0, 0, 0, 0]),
        ("nodes=4 ntasks=1 gpus=2", "1", [1], [2]),
        ("nodes=4 gpus=8", "1234", [1, 1, 1, 1], [2, 2, 2, 2]),
        ("nodes=4 gpus=8 distribution=pack", "1234", [1, 1, 1, 1], [4, 2, 1, 1]),
        ("nodes=4 ntasks=1 mpi=pmix", "1", [1], [0]),
        ("nodes=3 ntasks=7", "123", [3, 2, 2], [0, 0, 0]),
        ("nodes=2 gpus_per_node=3", "12", [1, 1], [3, 3]),
        ("nodes=2 ntasks=2 ntasks_per_node=2 distribution=pack", "12", [1, 1], [0, 0]),
        ("gpus=6 gpus_per_node=2", "123", [1, 1, 1], [2, 2, 2]),
        ("ntasks=5 ntasks_per_node=2", "123", [2, 2, 1], [0, 0, 0]),
        ("nodes=3 ntasks=1 ntasks_per_node=1", "123", [1, 0, 0], [0, 0, 0]),
        ("ntasks=4 min_nodes=2", "12", [2, 2], [0, 0]),
        ("exclusive=yes", "1", [1], [4]),
        ({"nodes": 3, "nodelist": "n4,n2"}, "421", [1, 1, 1], [0, 0, 0]),
        ({"nodes": 1, "nodelist": ["n4", "n2"]}, "4", [1], [0]),
        ({"nodes": 2, "exclude": "n1"}, "23", [1, 1], [0, 0]),
    ],
)
def test_rules_beyond_slurms_answers(request_, hosts, tasks, gpus):
    result = layout(pool(), request_)
    assert (column(result, "name"), column(result, "tasks"), column(result, "gpus")) == (
        [f"n{n}" for n in hosts],
        tasks,
        gpus,
    )
    assert min(column(result, "cpus")) >= 1


def test_the_whole_result():
    assert layout(pool(), "nodes=4 ntasks=1 cpus_per_task=2 mem=1000M exclude=n9") == {
        "state": "placed",
        "hosts": [{"name": "n1", "tasks": 1, "cpus": 2, "gpus": 0, "memory": 1000 << 20}],
        "warnings": ["requested 4 nodes but only 1 task; using 1 node", "exclude names n9, which is not in the pool"],
        "reason": None,
    }


def test_a_host_without_a_task_still_needs_a_free_cpu():
    assert layout(pool(0, 4, 4, 3), "nodes=2 ntasks=1 ntasks_per_node=1")["hosts"][1]["name"] == "n4"


def test_even_fills_the_small_hosts_and_levels_the_rest():
    hosts = [{"name": name, "cpus": cpus} for name, cpus in zip("abcde", (1, 3, 9, 9, 9))]
    assert column(layout(hosts, "nodes=5 ntasks=14"), "tasks") == [1, 3, 4, 3, 3]
    assert column(layout(hosts, "nodes=5 ntasks=21"), "tasks") == [1, 3, 6, 6, 5]
    assert column(layout(pool(2, 0, 1, 4), "nodes=2 ntasks=6"), "name") == ["n2", "n3"]
    assert column(layout(pool(gpus_used=(3, 0, 0, 0)), "nodes=2 gpus=4"), "name") == ["n2", "n3"]


def test_earlier_hosts_are_kept_by_giving_up_the_smallest_of_the_later():
    rooms = [Room(0, 2, 1), Room(1, 9, 1), Room(2, 3, 1), Room(3, 3, 2)]
    assert Selector(rooms, 11, 0).earliest(rooms[1:3]) == rooms[:2]
    assert Selector(rooms, 5, 3).earliest(rooms[2:]) == [rooms[0], rooms[3]]


def test_cpus_are_a_vector_and_even_prefers_hosts_that_can_be_level():
    assert column(layout(pool(1, 0, 4, 4), "nodes=2 ntasks=7"), "cpus") == [3, 4]
    assert column(layout(pool(2, 0, 0, 0), "nodes=2 ntasks=6"), "name") == ["n2", "n3"]
    assert column(layout(pool(2, 0, 0, 0), "nodes=2 ntasks=6 distribution=pack"), "cpus") == [2, 4]


@pytest.mark.parametrize(
    ("request_", "state", "reason"),
    [
        ("nodes=4 ntasks=4 mpi=pmix", "rejected", "It takes 4 nodes for the job, but mpi: pmix allows only 1."),
        ("nodes=4 max_nodes=2", "rejected", "It takes 4 nodes for the job, but the pool's max_nodes allows only 2."),
        ("nodes=2 ntasks=5 ntasks_per_node=2", "rejected", "It takes 3 nodes for ntasks with ntasks_per_node, but the"),
        ("gpus=5 gpus_per_node=2", "rejected", "It takes 3 nodes for gpus with gpus_per_node, but the count of gpus"),
        ("ntasks=17", "rejected", "Even idle, a pool of 4 hosts cannot run 17 tasks of 1 CPU."),
        (
            "ntasks=9 max_nodes=2",
            "rejected",
            "Even idle, a pool of 4 hosts cannot run 9 tasks of 1 CPU on at most 2 nodes.",
        ),
        (
            "nodes=2 ntasks=9 nodelist=n1",
            "rejected",
            "Even idle, a pool of 4 hosts cannot run 9 tasks of 1 CPU on 2 nodes",
        ),
        ("nodes=1 ntasks=5 nodelist=n1", "rejected", "Even idle, a pool of 1 host cannot run"),
        ("nodelist=n9", "rejected", "nodelist names n9, which is not in the pool."),
        ("nodelist=n1 exclude=n1", "rejected", "n1 is in both nodelist and exclude."),
        ("nodes=4 exclusive=true", "queued", "There is no room now for 1 task of 1 CPU a node on 4 whole nodes."),
        ("nodelist=n1 gpus=4", "placed", ""),
        (
            "nodes=1 nodelist=n1 gpus=4",
            "queued",
            "There is no room now for 1 task of 1 CPU a node and 4 GPUs on 1 node,",
        ),
    ],
)
def test_reasons(request_, state, reason):
    result = layout(pool(gpus_used=(1, 0, 0, 0)), request_)
    assert (result["state"], (result["reason"] or "")[: len(reason)]) == (state, reason)


@pytest.mark.parametrize(
    ("hosts", "request_", "error"),
    [
        (pool(), {"node": 2}, "request: unknown key 'node'"),
        (pool(), {"nodes": -1}, "nodes: -1 is negative"),
        (pool(), {"mem": 1000}, "mem: 1000 is ambiguous: add a unit; Slurm would read it as 1000M"),
        (pool(), {"mem": 1}, "mem: 1 is ambiguous: add a unit"),
        ([{"name": "a", "cpus": True}], {}, "hosts.a.cpus: True is not a whole number"),
        ([{"name": "a", "cpus": -1}], {}, "hosts.a.cpus: -1 is negative"),
        (pool(), {"mpi": "open"}, "mpi: 'open' is not one of none, pmi2, pmix"),
        (pool(), {"distribution": "block"}, "distribution: 'block' is not one of even, pack"),
        (pool(), {"exclusive": "maybe"}, "exclusive: 'maybe' is not true or false"),
        ("n1", {}, "hosts: must be a list"),
        (["n1"], {}, "hosts: 'n1' is not a mapping"),
        ([{"cpus": 1}], {}, "hosts: an entry has no name"),
        ([{"name": "a", "cpu": 1}], {}, "hosts: unknown key 'cpu'"),
        ([{"name": "a", "cpus": 1, "cpus_used": None}], {}, "hosts.a.cpus_used: None is not a whole number"),
        ([{"name": "a"}, {"name": "a"}], {}, "hosts: a is listed twice"),
    ],
)
def test_bad_input_names_the_option(hosts, request_, error):
    with pytest.raises(AnsibleFilterError) as caught:
        layout(hosts, request_)
    assert str(caught.value).startswith(error)


@st.composite
def unequal_hosts(draw):
    hosts = []
    for number in range(draw(st.integers(1, 6))):
        host = {"name": f"n{number}"}
        for kind, most in (("cpus", 12), ("gpus", 8), ("memory", 4)):
            size, scale = draw(st.integers(0, most)), 1 << 30 if kind == "memory" else 1
            host.update(
                {kind: size * scale, f"{kind}_used": draw(st.sampled_from([0, 0, size // 2, size + 1])) * scale}
            )
        hosts.append(host)
    return hosts


REQUESTS = st.fixed_dictionaries(
    {"distribution": st.sampled_from(["even", "pack"])},
    optional={
        "nodes": st.integers(1, 4),
        "ntasks": st.integers(4, 14),
        "cpus_per_task": st.integers(1, 2),
        "ntasks_per_node": st.integers(1, 5),
        "gpus": st.integers(0, 12),
        "mem": st.sampled_from([0, 1 << 30]),
    },
)


def fewest_that_fit(hosts, request, idle=False):
    """By trying every set of hosts."""

    def free(host, kind):
        return max(0, host[kind] - (0 if idle else host[f"{kind}_used"]))

    per_node, tasks, gpus = request.get("ntasks_per_node"), request.get("ntasks"), request.get("gpus", 0)
    for size in [request["nodes"]] if "nodes" in request else range(1, len(hosts) + 1):
        for chosen in itertools.combinations(hosts, size):
            room = [min(free(host, "cpus") // request.get("cpus_per_task", 1), per_node or 99) for host in chosen]
            cards = [free(host, "gpus") for host in chosen]
            if (
                (size <= tasks <= sum(room) and min(room) >= 1 if tasks else min(room) >= (per_node or 1))
                and (not gpus or (size <= gpus <= sum(cards) and min(cards) >= 1))
                and all(free(host, "memory") >= request.get("mem", 0) for host in chosen)
            ):
                return size
    return None


@settings(max_examples=1000)
@given(unequal_hosts(), REQUESTS)
def test_on_unequal_hosts_what_fits_is_placed_on_the_fewest_and_within_capacity(hosts, request):
    result, fewest = layout(hosts, request), fewest_that_fit(hosts, request)
    if fewest is None:
        assert result["state"] == ("queued" if fewest_that_fit(hosts, request, idle=True) else "rejected")
        return
    assert len(set(column(result, "name"))) == len(result["hosts"]) == fewest
    assert sum(column(result, "tasks")) == request.get("ntasks", fewest * request.get("ntasks_per_node", 1))
    assert sum(column(result, "gpus")) == request.get("gpus", 0)
    most = max(column(result, "tasks"))
    for share in result["hosts"]:
        host, each = hosts[int(share["name"][1:])], request.get("cpus_per_task", 1)
        assert 1 <= share["cpus"] == share["tasks"] * each
        assert share["tasks"] <= request.get("ntasks_per_node", most)
        assert all(share[kind] <= max(0, host[kind] - host[f"{kind}_used"]) for kind in ("cpus", "gpus", "memory"))
        if request["distribution"] == "even" and share["tasks"] < most - 1:
            assert share["cpus"] + each > host["cpus"] - host["cpus_used"]


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 8)), min_size=2, max_size=9), st.data())
def test_a_fit_is_found_where_cpus_and_gpus_pull_apart(pairs, data):
    """The target is some set's exact totals, and hosts with more GPUs have fewer CPUs."""
    rooms = [Room(rank, 2 * (8 - gpus) + noise, gpus) for rank, (noise, gpus) in enumerate(pairs)]
    target = data.draw(st.sets(st.sampled_from(rooms), min_size=1))
    tasks, gpus = sum(room.tasks for room in target), sum(room.gpus for room in target)
    for more in (0, 1, 2):
        selector = Selector(rooms, tasks + more, gpus)
        fitting = [
            set(chosen)
            for chosen in itertools.combinations(rooms, len(target))
            if sum(room.tasks for room in chosen) >= tasks + more and sum(room.gpus for room in chosen) >= gpus
        ]
        found = selector.some(len(target))
        assert (set(found) in fitting and set(selector.earliest(found)) in fitting) if fitting else found is None
