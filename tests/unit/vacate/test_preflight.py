"""No outage for nothing: what would make a vacate fail is found, and waited for, before anything stops."""

import pytest

from support.fake_host import WRAPPER

SERVICE, BOX = "/system.slice/ocr.service", f"/system.slice/docker-{'b' * 64}.scope"
REFUSAL = (
    "No stop would end GPU process ocr (pid 101, user root, unit ocr.service), which holds 8.0 GiB. "
    "If it serves a model, add ocr.service to gpufleet_units, so that a vacate stops it."
)
PAIR = {"pair": "head,worker", "members": ["head", "worker"]}


def untouched(host):
    return host.systemd.log == [] and not host.list_dir("/var/lib/gpufleet")


@pytest.mark.parametrize(("state", "check_mode"), [("vacated", False), ("claimed", False), ("vacated", True)])
def test_an_unrelated_service_is_refused_with_nothing_stopped(host, state, check_mode):
    host.serve()
    pid = host.spawn("ocr", SERVICE, gpu=8)
    assert (host.refuses(state, check_mode=check_mode), untouched(host)) == (f"{REFUSAL} Nothing was stopped.", True)
    host.end(pid)
    host.does(state, check_mode=check_mode)


@pytest.mark.parametrize(
    ("options", "msg"),
    [
        ({"waited": 0}, f"2m left: {REFUSAL}"),
        ({"waited": 119}, f"1s left: {REFUSAL}"),
        ({"waited": 120}, None),
        ({"waited": 120, "wait": "1h"}, f"58m left: {REFUSAL}"),
        ({"waited": 10, "settle_timeout": 10}, None),
        ({"waited": 0, "wait": 0}, None),
        ({"waited": 0, "check_mode": True}, None),
    ],
)
def test_it_is_waited_for_with_no_claim(host, options, msg):
    host.serve()
    host.spawn("ocr", SERVICE, gpu=8)
    result = host.call("vacated", **options)
    assert (result["done"], result["pending"], result["changed"], untouched(host)) == (False, bool(msg), False, True)
    assert result["msg"] == (msg or f"{REFUSAL} Nothing was stopped.")


@pytest.mark.parametrize("other", ["lease", "vacate"])
def test_leases_and_other_vacates_are_waited_for_only_if_asked_and_never_behind_a_claim(host, other):
    host.add(running=False)
    assert host.leasing().acquire(0).lease if other == "lease" else host.does("vacated", token="other")
    calls = {
        ("claimed", None, None): False,
        ("claimed", "1h", None): True,
        ("checked", "1h", "worker"): True,
        ("claimed", "1h", "head"): True,
        ("claimed", "1h", "worker"): False,
        ("stopped", "1h", None): False,
    }
    for (state, wait, member), waits in calls.items():
        result = host.call(state, waited=0, wait=wait, member=member, **(PAIR if member else {}))
        assert (result["done"], result["pending"]) == (False, waits), (state, wait, member)


def test_a_wrapper_whose_stop_ends_nothing_is_refused_and_told_what_it_lacks(host):
    wrapper = host.add(outside={"gpu": 90}, **WRAPPER)
    assert host.refuses("vacated") == (
        "No stop would end GPU process model (pid 100, user root, container 6d6f64656c2e), which holds 90.0 GiB. "
        "Stopping model.service ends nothing; if it started that process, give it an ExecStop=. "
        "End it, or wait for it to end. Nothing was stopped."
    )
    wrapper.properties["ExecStop"] = "docker stop model"
    host.does("vacated", "restored")


def test_also_beside_a_unit_that_serves_from_its_own_processes(host):
    host.options["units"] = "model embedder"
    host.add(outside={"gpu": 90}, **WRAPPER)
    host.serve("embedder", 5)
    assert ("Stopping model.service ends nothing" in host.refuses("vacated"), untouched(host)) == (True, True)


def test_a_wrapper_that_is_still_starting_is_waited_for(host):
    wrapper = host.add(outside={}, ExecStop="docker stop model", takes=30, running=False, **WRAPPER)
    host.systemd.start(wrapper)
    assert host.call("vacated", waited=0)["msg"] == (
        "2m left: Unit model.service is still starting, so its stop would not end what it starts."
    )
    host.sleep(30)
    host.does("vacated")
    assert host.pids_in(wrapper.container) == []


@pytest.mark.parametrize("traits", [{"ExecStop": "kill"}, {"Type": "oneshot", "RemainAfterExit": "yes"}])
def test_any_other_unit_that_is_still_starting_is_stopped(host, traits):
    host.systemd.start(host.serve(takes=30, running=False, **traits))
    host.does("vacated")
    assert host.systemd.units["model.service"].state == "inactive"


@pytest.mark.parametrize(
    ("model", "stray", "peers_stop_scope", "passes"),
    [
        ({"holds": {"gpu": 1}}, {"cgroup": SERVICE}, 0, False),
        ({"holds": {"gpu": 1}}, {"cgroup": "/user.slice/session-1.scope"}, 0, False),
        ({"holds": {"gpu": 1}}, {"cgroup": "/user.slice/session-1.scope", "parent": 100}, 0, True),
        ({"holds": {"gpu": 1}}, {"cgroup": BOX}, 0, True),
        ({"holds": {"gpu": 1}, "ExecStop": "stop-all"}, {"cgroup": SERVICE}, 0, True),
        ({"holds": {}}, {"cgroup": SERVICE}, 0, True),
        ({"holds": {"gpu": 1}}, {"cgroup": SERVICE}, 1, False),
        ({"holds": {"gpu": 1}}, {"cgroup": SERVICE}, 2, True),
        ({"running": False}, {"cgroup": SERVICE}, 1, True),
        ({"running": False}, {"cgroup": BOX}, 0, False),
    ],
    ids=[
        "a service", "a login", "its own login", "a container", "a stop command", "a mere client", "beside a head",
        "a head's stop command", "a worker that the head started", "nothing stops",
    ],
)  # fmt: skip
def test_a_process_that_may_belong_to_a_workload_of_any_member_is_no_obstacle(
    host, model, stray, peers_stop_scope, passes
):
    host.add(**model)
    host.spawn("python", gpu=8, **stray)
    assert host.call("checked", member="worker", peers_stop_scope=peers_stop_scope, **PAIR)["done"] == passes
    assert untouched(host)


@pytest.mark.parametrize(
    ("model", "peers_stop_scope", "stop_scope"),
    [({"running": False}, 0, 0), ({"holds": {"gpu": 1}}, 0, 1), ({"ExecStop": "x", **WRAPPER}, 1, 2), (WRAPPER, 2, 2)],
)
def test_the_stop_scope_is_handed_on(host, model, peers_stop_scope, stop_scope):
    host.add(**model)
    assert host.does("checked", member="head", peers_stop_scope=peers_stop_scope, **PAIR)["stop_scope"] == stop_scope


def test_a_sidecar_that_only_stops_along_reaches_nothing_and_a_tolerated_process_is_no_obstacle(host):
    host.serve()
    host.spawn("ocr", SERVICE, gpu=8)
    host.add("proxy", Requires="model.service")
    assert host.refuses("vacated").startswith("No stop would end")
    host.does("vacated", tolerate=[{"name": "ocr", "max_memory": "8GiB"}])


def test_a_member_is_not_asked_again_after_its_pairs_check_nor_where_its_peers_are_unknown(host):
    host.serve()
    host.spawn("ocr", SERVICE, gpu=8)
    host.does("claimed", member="head", check_mode=True, **PAIR)
    host.does("claimed", member="head", pair="head,worker", alone=True, check_mode=True)
    assert host.refuses("claimed", member="head", members=["head"]).startswith("No stop would end")


def test_the_check_needs_root_and_the_same_pair(host):
    host.serve()
    assert host.refuses("checked", member="head", pair="head,other", members=PAIR["members"]) == (
        "Its gpufleet_pair is head, other, but the vacate is of head, worker. Give every member the same list."
    )
    assert host.refuses("vacated", member="head", pair="head,other").startswith("This host is one of the pair head, ")
    host.user = 1000
    assert host.refuses("checked", member="head", **PAIR) == "Changing a host needs root: use become."
    assert host.does("checked", member="head", check_mode=True, **PAIR)["msg"] == "Can stop model.service."


def test_what_would_refuse_on_an_empty_host_refuses_at_once(host):
    host.serve()
    assert host.refuses("vacated", need_memory="115GiB", waited=0).startswith("The need of 115.0 GiB plus 6.0 GiB")
    assert host.refuses("vacated", owned_by="other").startswith("This host is owned by other")
    host.failing.add("the GPUs")
    assert host.refuses("vacated").startswith("Could not read this host: reading the GPUs")
    assert untouched(host)


def test_a_job_is_named_with_the_way_to_end_it_and_waited_for_only_if_asked(host):
    host.add(running=False)
    assert host.leasing(job="j").acquire(0).lease
    host.spawn("train", "/system.slice/gpufleet-job-j.service/job")
    assert host.refuses("vacated", waited=0) == (
        "Nothing was stopped, since the job work (j) of ci runs here. "
        "Wait for it to end, as vacate_wait does, or end it with gpufleet cancel j."
    )
    assert host.call("vacated", waited=0, wait="1h")["pending"]


def test_the_stop_command_of_a_unit_that_is_down_reaches_nothing(host):
    host.options["units"] = "model other"
    host.serve()
    host.spawn("ocr", SERVICE, gpu=8)
    other = host.add("other", running=False, ExecStop="stop-all")
    assert host.refuses("claimed") == f"{REFUSAL} Nothing was stopped."
    host.systemd.start(other)
    host.does("claimed")


@pytest.mark.parametrize("trouble", ["high", "unread after the stop"])
def test_the_load_neither_refuses_a_vacate_nor_delays_it(host, trouble):
    host.serve(stop_takes=1)
    host.files["/proc/loadavg"] = b"99.0 99.0 99.0 1/9 9\n"
    if trouble == "unread after the stop":
        host.after(0.5, lambda: host.failing.add("/proc/loadavg"))
    start = host.now
    host.does("vacated")
    assert host.now - start < 5
