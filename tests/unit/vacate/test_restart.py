"""A member's part in the playbooks restart and hold."""

import pytest

from support.fake_host import BUILD

READY = {"argv": ["ready", "model"], "timeout": 100}


def health(host, **options):
    result = host.does("examined", **options)
    assert result["changed"] is False
    return result["health"], result["msg"]


def restart(host, **options):
    return host.does("claimed", "stopped", "restored", revive=True, **options)


def test_a_member_is_ready_starting_or_unready(host):
    model = host.serve()
    assert health(host, ready=READY) == ("ready", "Ready.")
    model.since, model.ready_after = host.now - 99, 1e6
    assert health(host, ready=READY) == ("starting", "Still within its probe's timeout: ready exited 1.")
    host.sleep(1)
    assert health(host, ready=READY) == ("unready", "Not ready: ready exited 1.")
    assert health(host) == ("ready", "Ready.")
    host.systemd.stop(model)
    assert health(host) == ("unready", "Not ready: model.service is down.")
    assert health(host, units=None, optional_units="model") == ("empty", "Has no workload of its own.")
    model.takes = 60
    host.systemd.start(model)
    assert health(host) == ("starting", "Still starting: model.service is activating.")


def test_an_open_record_is_not_judged_and_an_unread_member_is_not_ready(host):
    host.serve()
    host.failing.add("show")
    assert host.refuses("examined").startswith("Could not read this host: systemctl did not end")
    host.failing.clear()
    host.does("claimed")
    assert (health(host)[0], host.does("examined")["warnings"]) == ("vacated", [])
    host.does("stopped")
    host.systemd.units["model.service"].dies_after = 1
    host.refuses("restored")
    assert host.does("examined")["warnings"] == ["The open vacate is stuck: Not restored: model.service is failed."]


@pytest.mark.parametrize(("revive", "running"), [(True, {"model"}), (False, set())])
def test_only_a_restart_starts_what_was_down(host, revive, running):
    host.serve(running=False)
    host.does("claimed", "stopped", "restored", revive=revive)
    assert host.running == running


def test_a_claim_that_is_withdrawn_starts_nothing(host):
    host.serve(running=False)
    host.does("claimed", "restored", revive=True)
    assert host.running == set()


def test_what_a_cutover_has_retired_stays_down(host):
    host.serve(enablement="enabled")
    host.serve("new", running=False)
    host.does("claimed", "stopped", "tried", "proven", "committed", "restored", cutover_units="new")
    restart(host, token="second")
    assert (host.running, health(host)[0]) == ({"new"}, "ready")


@pytest.mark.parametrize(("memory", "need"), [("90GiB", "90.0"), (None, "96.0")])
def test_what_is_down_must_fit_and_is_taken_for_a_model_unless_its_size_is_declared(host, memory, need):
    host.serve(running=False)
    host.options["units"] = [{"name": "model", "memory": memory}]
    build = host.spawn("cc", BUILD, anon=20)
    assert host.refuses("claimed", revive=True) == (
        f"Unit model.service is down, and would not fit: with it the workloads are taken to need {need} GiB plus "
        "6.0 GiB of headroom, and the host would have 92.0 GiB. Declare its memory, or free some. Nothing was stopped."
    )
    host.end(build)
    restart(host)
    assert host.running == {"model"}


def test_a_second_model_of_unknown_size_is_not_started_beside_the_first(host):
    host.serve()
    host.serve("other", size=10, running=False)
    why = (
        "Unit other.service is down, has no declared memory and does not start at boot, "
        "so it may not fit beside model.service."
    )
    assert host.refuses("claimed", revive=True, units="model,other") == (
        f"{why} Declare its memory, or make it optional. Nothing was stopped."
    )
    assert (restart(host, optional_units="other")["msg"], host.running) == ("Restored model.service.", {"model"})
    restart(host, token="second", units=["model", {"name": "other", "memory": "10GiB"}])
    assert host.running == {"model", "other"}


@pytest.mark.parametrize(
    ("hold", "caller", "passes"),
    [(True, "ops", True), (True, "other", False), (True, None, False), (False, "ops", False)],
)
def test_only_a_holds_own_holder_passes_without_the_token(host, hold, caller, passes):
    host.serve()
    host.does("vacated", hold=hold, holder="ops")
    assert host.gate(caller=caller).admitted is passes


def test_a_second_hold_extends_the_first_and_cannot_end_it(host):
    host.serve()
    host.options.update(hold=True, holder="ops")
    host.does("claimed", "stopped", deadline=100)
    host.does("claimed", "stopped", "restored", deadline=1000, token="second")
    assert (host.record.token, round(host.record.due - host.now), host.running) == ("t", 1000, set())
    assert host.refuses("claimed", token="third", holder="other").startswith("Occupied by a hold")
