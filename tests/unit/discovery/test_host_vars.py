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


def test_every_member_of_two_servers_gets_a_blank_where_nothing_tells_them_apart():
    assert variables(a=[0], b=[1], c=[0], d=[1], idle=[]) == {**{host: ["FILL_IN"] for host in "abcd"}, "idle": None}


def linked(own, other, **keys):
    return found(connections=[[f"192.0.2.{own} {own}000", f"192.0.2.{other} {other}000"]], **keys)


def parsed(**results):
    return {host: yaml.safe_load("\n".join(lines)) for host, lines in host_vars(results).items()}


def test_connections_tell_two_pairs_apart():
    files = parsed(
        a=linked(1, 4, ranks=[0]), b=linked(2, 3, ranks=[1]), c=linked(3, 2, ranks=[0]), d=linked(4, 1, ranks=[1])
    )
    assert files == {host: {"gpufleet_pair": pair} for pair in (["a", "d"], ["c", "b"]) for host in pair}


def test_a_ray_pair_has_no_ranks_and_starts_with_its_head():
    files = parsed(w=linked(2, 1, lowest_port=10002, has_ray=True), h=linked(1, 2, lowest_port=6379, has_ray=True))
    assert files == {host: {"gpufleet_pair": ["h", "w"], "gpufleet_start_order": ["h", "w"]} for host in "hw"}


def test_a_pair_with_no_sign_of_its_head_and_ray_with_no_connection_are_left_to_fill_in():
    blanks = {host: {"gpufleet_pair": ["FILL_IN"]} for host in "ab"}
    assert parsed(a=linked(1, 2), b=linked(2, 1)) == parsed(a=found(has_ray=True), b=found(has_ray=True)) == blanks


def test_the_same_private_addresses_on_two_hosts_make_no_pair():
    inner = found(
        connections=[["172.18.0.2 80", "172.18.0.3 4000"], ["172.18.0.3 4000", "172.18.0.2 80"]], lowest_port=80
    )
    assert parsed(a=inner, b=inner) == {"a": None, "b": None}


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
