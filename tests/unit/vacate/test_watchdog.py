"""A host's part in the watchdog's work, and a restart beside somebody else's GPU process."""

import pytest

from support.fake_host import BUILD


@pytest.fixture
def watchdog(host):
    def step(state, **options):
        return host.does(state, holder="the watchdog", **options)

    return step


def test_of_two_watchdogs_that_have_looked_only_the_first_takes_the_pair(host, watchdog):
    host.serve()
    mark = watchdog("seen")["standing"]["mark"]
    assert [watchdog("taken", mark=mark)["is_ours"] for _watchdog in range(2) if not host.sleep(1)] == [True, False]
    assert watchdog("seen")["standing"]["is_taken"]
    watchdog("left", releases=True)
    assert (watchdog("seen")["standing"]["is_taken"], watchdog("taken", mark=mark)["is_ours"]) == (False, False)


@pytest.mark.parametrize("meanwhile", [("claimed",), ("claimed", "stopped", "restored")])
def test_nor_does_one_after_somebody_else_has_acted(host, watchdog, meanwhile):
    host.serve()
    mark = watchdog("seen")["standing"]["mark"]
    host.does(*meanwhile)
    assert not watchdog("taken", mark=mark, token="u")["is_ours"]


@pytest.mark.parametrize("end", [lambda host: host.sleep(1800), lambda host: host.reboot()])
def test_a_watchdog_that_has_died_does_not_keep_the_pair(host, watchdog, end):
    host.serve()
    watchdog("taken", mark=watchdog("seen")["standing"]["mark"])
    end(host)
    assert not watchdog("seen")["standing"]["is_taken"]


def test_restarts_count_for_two_hours_or_until_somebody_else_brings_the_pair_back(host, watchdog):
    host.serve()
    counts = []
    for _restart in range(3):
        watchdog("counted", why="Hung.")
        host.sleep(3000)
        counts.append(watchdog("seen")["standing"]["restarts"])
    assert counts == [1, 2, 2]
    for state in ("given_up", "claimed", "stopped", "restored"):
        watchdog(state, why="Hung.")
    assert host.state.watchdog.has_given_up
    host.does("claimed", "stopped", "restored", token="u")
    assert host.state.watchdog[:2] == ((), False)


def test_how_a_record_stands(host, watchdog):
    def standing():
        return watchdog("seen", token="w")["standing"]["record"]

    host.serve()
    host.does("claimed", "stopped", hold=True, holder="ops")
    assert standing() == "live"
    leftover = host.spawn("build", BUILD, anon=60)
    host.call("prepared")
    host.idle(10)
    assert standing() == "blocked"
    host.end(leftover)
    host.idle(10)
    assert standing() == "stalled"
    host.does("started")
    assert standing() == "under_way"
    host.does("restored")
    assert standing() is None


def test_a_trouble_is_told_once_for_as_long_as_it_lasts_and_never_under_somebodys_vacate(host, watchdog):
    host.serve()
    for why in ("7 GiB short.", "8 GiB short.", None, "9 GiB short."):
        watchdog("left", why=why)
    host.does("claimed")
    watchdog("left", why="b cannot be reached.", token="w")
    assert [msg.rpartition("host. ")[2] for _event, _who, msg in host.events] == ["7 GiB short.", "9 GiB short."]


def test_a_watchdog_looks_only_at_hosts_that_its_subject_owns(host):
    host.serve()
    assert "group-a" in host.refuses("seen", holder="the watchdog", owned_by="group-a", subject="group-b")
    assert host.does("seen", holder="the watchdog", owned_by="group-a", subject="group-a")["msg"] == "Seen."


@pytest.mark.parametrize(("size", "revive", "goes_on"), [(2, True, True), (13, True, False), (2, False, False)])
def test_only_a_restart_goes_on_beside_a_gpu_process_and_only_a_small_one(host, size, revive, goes_on):
    host.serve()
    notebook, began = host.spawn("python3", BUILD, gpu=size), host.now
    if not goes_on:
        assert host.refuses("claimed", revive=revive).startswith("No stop would end ")
        return
    host.does("claimed", "stopped", "restored", revive=True)
    assert (host.outcome[0], host.running, notebook in host.processes) == ("restored", {"model"}, True)
    assert (host.now - began < 15, host.lowest > 10) == (True, True)


def test_the_notebook_is_no_proof_that_the_model_is_back(host):
    model = host.serve()
    host.spawn("python3", BUILD, gpu=2)
    host.does("claimed", "stopped", revive=True)
    model.holds = {}
    assert "has had no GPU process" in host.refuses("restored", start_timeout=30)
