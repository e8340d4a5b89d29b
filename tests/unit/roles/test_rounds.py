"""What a placement asks of its hosts, and when it tries again."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._placement.shape import Share
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.work import parse_work
from ansible_collections.gpufleet.admission.plugins.plugin_utils import _placing

GRANTED = {"admitted": True, "verdict": "unoccupied", "granted": {"gpu_ids": [2]}, "cuda_visible_devices": "2"}
REFUSED = {"admitted": False, "verdict": "queued", "msg": "Queued\nbehind x."}
BROKEN, LOST, SKIPPED = {"msg": "The disk is full."}, {"unreachable": True, "msg": "No route."}, {"skipped": True}
LEASE = {"name": "job", "entry": "e", "holder": "ci", "resources": {"slots": 1}, "gpu_ids": "all"}


def after(leases, now=100, hopeful="abc", state="placed", lane="gpu", **last):
    placement = {"state": state, "lane": lane, "hosts": [{"name": name} for name in leases]}
    choice = {"placement": placement, "hopeful": list(hopeful)}
    return _placing.after_round(choice, leases, {"start": 100, "wait": 0, "lost": 0, "broken": {}, **last}, now)


def test_a_job_that_every_host_has_granted_is_placed_with_ranks():
    outcome = after({"b": GRANTED, "a": GRANTED}, wait=60)
    assert (outcome["again"], outcome["to_give_back"], outcome["round"]["lost"]) == (False, [], 0)
    assert [(host["name"], host["rank"], host["gpu_ids"]) for host in outcome["placement"]["hosts"]] == [
        ("b", 0, [2]),
        ("a", 1, [2]),
    ]


def test_a_lost_race_gives_back_what_may_be_held_and_tries_again_at_once():
    outcome = after({"a": GRANTED, "b": SKIPPED, "c": REFUSED, "d": LOST})
    assert (outcome["again"], outcome["at_once"], outcome["to_give_back"]) == (True, True, ["a", "d"])
    assert outcome["placement"]["reason"] == "c did not grant its lease: Queued behind x."
    assert outcome["round"]["broken"] == {}


@pytest.mark.parametrize(
    ("lost", "wait", "again", "at_once"), [(8, 0, True, True), (9, 0, False, False), (9, 5, True, False)]
)
def test_after_ten_lost_races_only_its_wait_keeps_it_trying(lost, wait, again, at_once):
    outcome = after({"a": REFUSED}, lost=lost, wait=wait)
    assert (outcome["again"], outcome["at_once"]) == (again, at_once)


@pytest.mark.parametrize(
    ("state", "now", "again"), [("queued", 159.9, True), ("queued", 160, False), ("rejected", 100, False)]
)
def test_a_queued_job_waits_until_its_time_is_up(state, now, again):
    assert after({}, now, state=state, wait=60)["again"] is again


def test_it_gives_up_once_no_host_is_left_that_could_admit():
    first = after({"a": BROKEN}, hopeful="ab", wait=60)
    assert (first["again"], first["round"]["broken"]) == (True, {"a": BROKEN})
    assert after({"b": BROKEN}, hopeful="ab", **first["round"])["again"] is False
    assert [after({}, hopeful="", state="queued", lane=lane, wait=60)["again"] for lane in ("gpu", "cloud")] == [
        False,
        True,
    ]


def test_the_pause_grows_with_the_wait():
    assert [_placing.pause_after(waited) for waited in (0, 10, 100)] == [2, 2, 20]


@pytest.mark.parametrize("ttl", [{}, {"ttl": "9h"}])
def test_leases_are_short_until_all_have_granted(ttl):
    work, lease = parse_work({"gpus": 2}), {**LEASE, **ttl}
    share = Share(name="a", tasks=1, cpus=3, gpus=2, memory=0)
    alone, short = (_placing.lease_options(work, lease, share, {"gpu_ids": []}, is_alone) for is_alone in (True, False))
    assert alone == {
        **lease,
        "exclusive": True,
        "resources": {"slots": 1, "cpus": 3, "gpus": 2},
        "on_refusal": "report",
    }
    assert short == {**alone, "ttl": "5m"}
    asked, whole = {"a": short, "b": short}, {"a": lease, "b": lease}
    assert _placing.extensions(asked, {"a": GRANTED, "b": GRANTED}, whole) == {"a": alone, "b": alone}
    assert _placing.extensions(asked, {"a": GRANTED, "b": REFUSED}, whole) == {}
    assert _placing.extensions({"a": alone}, {"a": GRANTED}, whole) == {}


def test_a_survey_asks_for_the_least_and_a_release_names_only_the_lease():
    assert _placing.survey_options(parse_work({"gpus": 2}), LEASE) == {
        "holder": "ci", "gpu_ids": "all", "exclusive": True, "shares_a_gpu": False,
        "resources": {"slots": 1, "cpus": 1, "gpus": 1},
    }  # fmt: skip
    assert _placing.release_options(LEASE) == {"state": "absent", "name": "job", "entry": "e", "holder": "ci"}
