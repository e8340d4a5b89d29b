"""What `discover` says of pairs, and that a host's own words stay comments."""

import yaml

from ansible_collections.gpufleet.admission.plugins.module_utils._discovery.host_vars import host_vars


def found(**keys):
    return {"entries": [], "tolerate": [], "problems": [], "has_variables": False, "serving": [], "ranks": [], **keys}


def variables(**ranks):
    files = host_vars({host: found(ranks=own) for host, own in ranks.items()})
    return {host: (yaml.safe_load("\n".join(lines)) or {}).get("gpufleet_pair") for host, lines in files.items()}


def test_one_server_over_several_hosts_is_a_pair_with_its_head_first():
    assert variables(no=[2, 3], head=[0, 1], idle=[]) == {"no": ["head", "no"], "head": ["head", "no"], "idle": None}


def test_servers_that_are_whole_on_their_hosts_are_no_pair():
    assert variables(a=[0, 1], b=[0, 1]) == {"a": None, "b": None}


def test_the_workers_of_two_servers_are_left_to_fill_in():
    assert variables(a=[0], b=[1], c=[0], d=[1]) == {"a": None, "b": ["FILL_IN"], "c": None, "d": ["FILL_IN"]}


def test_members_that_disagree():
    pair = {"pair": ["a", "b"], "has_variables": True}
    files = host_vars({
        "a": found(**pair, start_order=["a", "b"], owned_by="x", serving=["container vllm"]),
        "b": found(**pair, start_order=["b", "a"], owned_by="y"),
    })  # fmt: skip
    assert files["b"] == [
        "# PROBLEM: Its gpufleet_start_order is not that of a.",
        "# PROBLEM: Its gpufleet_owned_by is not that of a, so nobody may vacate the pair.",
        "# PROBLEM: Its peer a serves container vllm, but none of its own workloads runs.",
    ]


def test_a_message_cannot_leave_its_comment():
    assert host_vars({"a": {"msg": "sudo:\ngpufleet_units: []\x1b[2J"}}) == {
        "a": ["# NOT READ: sudo: gpufleet_units: [] [2J"]
    }
