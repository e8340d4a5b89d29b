import pytest
from ansible.errors import AnsibleFilterError
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.filter.route import route
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.routing import makes_offer, shares_a_gpu
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.shape import parse_shape
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.work import Route


def host(name, offers, **changes):
    gpus = int("gpu" in offers)
    return {"name": name, "offers": offers, "verdict": "unoccupied", "cpus": 8, "gpus": gpus, "load": 0.5, **changes}


def chosen(hosts, request):
    result = route(hosts, request)
    return result["state"], result["lane"], [each["name"] for each in result["hosts"]]


IMAGE, VIDEO, PLAIN = (
    host("image", "gpu-image,cpu"),
    host("video", "gpu-video", load=0.1),
    host("plain", "cpu", load=0.9),
)
FLEET = [IMAGE, VIDEO, PLAIN]
REFUSALS = ("unreachable", "not_read", "occupied", "overloaded", "memory_short", "queued")


@pytest.mark.parametrize(
    ("names", "lane", "first"),
    [
        ("image img render gen train Render", "gpu", "image"),
        ("video vid", "gpu", "video"),
        ("cpu tile transcode hash index", "cpu", "plain"),
    ],
)
def test_first_choice(names, lane, first):
    for name in names.split():
        assert chosen(FLEET, name) == ("placed", lane, [first])


@pytest.mark.parametrize(
    "trouble",
    [
        *({"verdict": verdict} for verdict in REFUSALS),
        {"verdict": "not_owner", "waiting_may_help": False},
        {"verdict": None},
        {"verdict": "owner"},
        {"gpus": 0},
        {"gpus_used": 1},
    ],
)
def test_a_gpu_job_goes_to_another_gpu_or_waits_and_never_to_a_cpu_host(trouble):
    first = {**IMAGE, **trouble}
    assert chosen([first, VIDEO, PLAIN], "render") == ("placed", "gpu", ["video"])
    assert chosen([first, PLAIN], "render") == ("queued", "gpu", [])
    assert chosen([first, PLAIN], {"gpus": 1})[2] == []


def test_reasons_name_what_is_in_the_way():
    hosts = [{**IMAGE, "verdict": "occupied", "msg": "Occupied by unit vllm."}, {**VIDEO, "gpus": 0}, PLAIN]
    assert route(hosts, "render")["reason"] == (
        "There is no room now for 1 task of 1 CPU a node and 1 GPU a node. "
        "image is occupied: Occupied by unit vllm. video has no GPU."
    )
    assert route([PLAIN], "render")["reason"] == "No host makes any gpu-* offer in gpufleet_offers."
    assert route([VIDEO], "tile")["reason"] == "No host makes the offer cpu in gpufleet_offers."


def test_what_could_never_run_is_rejected_unless_a_host_went_unread():
    busy = [{**IMAGE, "verdict": "occupied"}, VIDEO]
    assert chosen(busy, "class=render nodes=3") == ("rejected", "gpu", [])
    assert chosen([*busy, host("lost", "gpu-image", verdict="unreachable")], "class=render nodes=3")[0] == "queued"
    too_small = {**IMAGE, "verdict": "memory_short", "waiting_may_help": False}
    assert chosen([too_small], "render")[0] == "rejected"
    assert chosen([], "class=render nodes=2 mpi=pmix")[0] == "rejected"
    assert chosen(FLEET, "class=render nodelist=typo")[0] == "rejected"


def test_the_cpu_lane_goes_by_load_then_energy_cost_and_gpu_hosts_last():
    hosts = [
        host("idle-gpu", "gpu-image,cpu", load=0, cpus=64),
        host("busy", "cpu", load=0.8, energy_cost=1),
        host("dear", "cpu", load=0.2, energy_cost=9),
        host("frugal", "cpu", load=0.2, energy_cost="0.5"),
    ]
    assert chosen(hosts, "class=tile nodes=4")[2] == ["frugal", "dear", "busy", "idle-gpu"]
    assert chosen(hosts, "class=tile ntasks=12")[2] == ["frugal", "dear"]
    assert chosen(hosts, "class=tile exclude=frugal")[2] == ["dear"]
    assert chosen(hosts, "class=tile ntasks=30")[2] == ["idle-gpu"]


def test_the_cloud_lane_takes_the_first_endpoint_that_answered():
    down, up = {"url": "http://a", "answered": False, "msg": "status 503"}, {"url": "http://b", "answered": True}
    for name in ("llm", "embed", "text"):
        result = route(FLEET, {"class": name, "endpoints": [down, up, {**up, "url": "http://c"}]})
        assert (result["state"], result["lane"], result["endpoint"], result["hosts"]) == (
            "placed",
            "cloud",
            "http://b",
            [],
        )
    result = route(FLEET, {"class": "llm", "endpoints": [down]})
    assert (result["state"], result["reason"]) == ("queued", "No cloud endpoint answers: http://a (status 503).")


def test_an_unknown_class_is_rejected_until_the_table_has_it():
    result = route(FLEET, "speech")
    assert (result["state"], result["lane"]) == ("rejected", None)
    assert result["reason"].startswith("There is no class speech. The classes are cpu, embed, gen,")
    assert chosen(FLEET, {"class": "speech", "classes": {"speech": "gpu-image"}})[2] == ["image"]
    zipping = {"class": "zip", "classes": {"zip": {"lane": "cpu", "offer": "disks"}}}
    assert chosen([*FLEET, host("store", "disks")], zipping) == ("placed", "cpu", ["store"])
    assert route(FLEET, "class=tile gpus=1")["reason"] == "The class tile takes the cpu lane, which has no GPUs."
    with pytest.raises(AnsibleFilterError, match=r"^classes\.speech: 'audio' names no lane"):
        route(FLEET, {"classes": {"speech": "audio"}})


@given(st.permutations([host(name, "gpu-image,cpu") for name in "abcd"] + FLEET), st.sampled_from(["render", "tile"]))
def test_the_same_hosts_in_any_order_give_the_same_answer(hosts, name):
    assert chosen(hosts, {"class": name, "nodes": 2})[2] == {"render": ["a", "b"], "tile": ["plain", "a"]}[name]


def test_a_nodelist_to_choose_from_may_name_hosts_that_are_of_no_use():
    hosts = [{**IMAGE, "verdict": "unreachable"}, VIDEO, PLAIN]
    assert chosen(hosts, {"class": "render", "nodes": 1, "nodelist": "image,plain,video"})[2] == ["video"]
    assert chosen(hosts, {"class": "render", "nodelist": "image,video"})[0] == "queued"
    result = route(FLEET, {"class": "render", "nodelist": "plain,video"})
    assert (result["state"], result["reason"].partition(". ")[2]) == ("rejected", "plain does not make the offer.")


def test_a_reason_says_how_much_is_in_use():
    hosts = [{**IMAGE, "gpus": 4, "gpus_used": 1}, {**VIDEO, "cpus_used": 8}]
    assert route(hosts, "class=render gpus=4")["reason"] == (
        "There is no room now for 1 task of 1 CPU a node and 4 GPUs. "
        "image has 1 of 4 GPUs in use. video has 8 of 8 CPUs in use."
    )


@pytest.mark.parametrize(
    ("hosts", "request_", "error"),
    [
        (FLEET, {"lane": "cpu"}, "lane: can only be gpu"),
        (FLEET, {"endpoints": ["http://a"]}, "endpoints: 'http://a' does not say whether it answered"),
        (FLEET, {"endpoints": ["http://a?key=hunter2"]}, "endpoints: 'http://a' does not say whether it answered"),
        ([{**PLAIN, "offers": ["cpu", 4]}], {}, "hosts.plain.offers: must be a list of names"),
        ([{**PLAIN, "load": -0.5}], {}, "hosts.plain.load: -0.5 is negative"),
    ],
)
def test_bad_input_names_the_option(hosts, request_, error):
    with pytest.raises(AnsibleFilterError, match=f"^{error}"):
        route(hosts, request_)


def test_only_a_gpu_job_that_shares_and_counts_no_gpu_goes_to_a_gpu_in_use():
    busy = [{**IMAGE, "gpus_used": 1}]
    assert route(busy, "class=render exclusive=false")["hosts"][0]["gpus"] == 0
    for request in ("", "exclusive=true", "exclusive=false gpus=1", "exclusive=false gpus_per_node=1"):
        assert chosen(busy, f"class=render {request}")[0] == "queued"


def test_one_gpu_offer_among_others_counts_and_so_does_a_gpu_without_one():
    assert chosen([IMAGE], "video")[2] == ["image"]
    for gpu_host in (host("a", "cpu", gpus=1), host("a", "gpu-image,cpu", gpus=0)):
        assert chosen([gpu_host, PLAIN], "tile")[2] == ["plain"]
    assert not makes_offer(["cpu"], Route("cloud"))


def test_nodelist_and_exclude_are_checked_against_all_of_the_hosts():
    assert route(FLEET, {"class": "tile", "exclude": "video,typo"})["warnings"] == [
        "exclude names typo, which is not in the pool"
    ]
    assert chosen([PLAIN], "class=render nodelist=plain")[0] == "queued"
    assert chosen([{**IMAGE, "verdict": "unreachable"}], "class=render nodelist=image")[0] == "queued"
    assert chosen([VIDEO, PLAIN], "class=tile nodelist=video")[0] == "rejected"


def test_a_reason_names_three_hosts_and_counts_the_rest():
    hosts = [host(name, "cpu", verdict="unreachable") for name in "abcde"]
    assert route(hosts, "tile")["reason"] == (
        "Too few hosts are usable. a is unreachable. b is unreachable. c is unreachable. And 2 more."
    )
    assert route([*hosts, PLAIN], "class=tile nodes=2")["reason"].startswith("Too few hosts are usable.")


def test_a_shared_job_that_counts_its_gpus_gets_them():
    for count in ("gpus", "gpus_per_node"):
        assert not shares_a_gpu(Route("gpu"), parse_shape({"exclusive": False, count: 1}))
    assert shares_a_gpu(Route("gpu"), parse_shape({"exclusive": False}))


def test_a_missing_offer_is_named_even_if_the_nodelist_is_the_whole_fleet():
    result = route([PLAIN], {"class": "render", "nodelist": ["plain"]})
    assert (result["state"], result["reason"]) == ("queued", "No host makes any gpu-* offer in gpufleet_offers.")
