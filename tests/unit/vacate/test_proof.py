"""A unit that is active is not yet back: it must be on the GPU again, and have finished loading."""

import pytest

from support.fake_docker import Docker

ADVICE = "If it loads its model only at the first request, list it as {unit: model.service, on_demand: true}."


def test_a_model_has_its_time_to_reach_the_gpu_from_its_own_start(host, model):
    host.does("vacated", start_timeout=100)
    model.holds = {}
    host.does("started", start_timeout=100)
    host.sleep(40)
    assert host.call("restored", patience=0, start_timeout=100)["msg"] == (
        "Not back yet, with 1m left: model.service has no GPU process, and is not on_demand."
    )
    assert host.refuses("restored", start_timeout=100).startswith(
        f"Not restored: model.service runs, but has had no GPU process within 1m40s. {ADVICE}"
    )
    assert host.now - model.since == 100
    host.spawn("engine", model.cgroup, gpu=90)
    host.does("restored")


def test_of_two_that_lack_a_gpu_process_the_later_start_counts(host, model):
    host.options.update(units="model second", start_timeout=100)
    second = host.serve("second", 10, takes=30)
    host.does("vacated")
    model.holds = second.holds = {}
    host.refuses("restored")
    assert 100 <= host.now - second.since < 101


def test_one_that_dies_meanwhile_fails_at_once(host, model):
    host.does("vacated")
    model.holds, model.dies_after = {}, 10
    assert host.refuses("restored").startswith("Not restored: model.service is failed.")
    assert 10 <= host.now - model.since <= 11


def trial_time(host, gib_a_second=0, seconds=0, **options):
    """How long a cutover waits for a new version that takes memory at this rate."""
    host.serve()
    new = host.serve("new", 1, running=False)
    host.options.update(cutover_units="new", **options)
    host.does("claimed", "stopped", "tried")
    for second in range(seconds):
        host.after(second + 0.5, lambda: host.spawn("shard", new.cgroup, anon=gib_a_second))
    host.does("proven")
    return round(host.now - new.since)


@pytest.mark.parametrize(
    ("load", "options", "seconds"),
    [
        ((), {}, 6),
        ((), {"ready": {"argv": ["ready", "new"]}}, 4),
        ((0.01, 50), {}, 6),
        ((0.2, 50), {}, 54),
        ((1, 80), {"start_timeout": 30}, 30),
        ((1, 80), {"stable_for": 0}, 0),
    ],
)
def test_a_trial_lasts_while_memory_falls_but_only_for_the_time_to_start(host, load, options, seconds):
    assert trial_time(host, *load, **options) == seconds


@pytest.mark.parametrize("has_probe", [False, True])
def test_a_new_version_must_be_on_the_gpu_as_the_old_was_unless_it_answers(host, model, has_probe):
    host.add("new", running=False)
    new = {"name": "new", **({"ready": {"argv": ["ready", "new"]}} if has_probe else {})}
    host.options.update(cutover_units=[new], start_timeout=20)
    host.does("claimed", "stopped", "tried")
    result = host.call("proven")
    assert (result["done"], "new.service runs, but has had no GPU process" in result["msg"]) == (
        has_probe,
        not has_probe,
    )


def test_a_start_command_that_has_used_up_its_time_is_not_tried_again_at_once(host, monkeypatch):
    docker = Docker(host, monkeypatch)
    docker.add("llm", entry={"start": "/bin/true llm 1000"})
    host.does("vacated")
    start = host.now
    host.refuses("restored", start_timeout=20)
    assert 20 <= host.now - start < 22
