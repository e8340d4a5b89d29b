"""The fence and a reboot in the body: what stays down, and that nothing stays down for good."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.fence.watch import FenceWatch
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import parse_vacate_options
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.store import RecordStore
from support.fake_host import BUILD

RESTORE_UNIT, FENCE_UNIT = "gpufleet-restore-t.service", "gpufleet-fence-t.service"


@pytest.fixture
def model(host):
    return host.serve(enablement="enabled")


def starts(host, unit):
    host.systemd.start(unit)
    host.idle(2)
    return unit.is_up


def watch(host, token="t"):
    return FenceWatch(host, token, host.journal.append)


def logged(host, unit):
    return [what for what, name, _at in host.systemd.log if name == unit]


@pytest.mark.parametrize(
    ("options", "fenced"),
    [
        ({"units": "model"}, True),
        ({"units": "model", "workloads": [], "fence": None}, True),
        ({"units": "model", "fence": "no"}, False),
        ({"units": "model", "fence": "yes"}, True),
        ({"units": "model", "reboot": True}, True),
        ({"workloads": "unit=model"}, True),
        ({"cutover_workloads": "unit=model"}, True),
        ({"workloads": "unit=model", "fence": False}, False),
    ],
)
def test_it_is_on_unless_it_is_turned_off(options, fenced):
    assert parse_vacate_options(options).fence is fenced


def test_it_cannot_be_off_for_a_reboot():
    with pytest.raises(OptionError) as refusal:
        parse_vacate_options({"fence": False, "reboot": True})
    assert str(refusal.value) == "fence: cannot be off where the body may reboot, since the boot would start the model"


def test_each_start_is_refused_logged_and_told_once(host, model):
    assert host.does("vacated", fence=True)["fenced"] is True
    assert [starts(host, model), starts(host, model)] == [False, False]
    assert host.said_by_the_fence() == ["Refused a start of unit model.service."] * 2
    assert host.does("restored")["warnings"] == [
        "Something tried to start unit model.service 2 times, the last at 01:23:22, and the fence kept it down."
    ]
    assert (host.running, host.does("restored")["warnings"]) == ({"model"}, [])
    assert [path for path in host.files if "-t." in path] == []


def test_without_it_the_unit_starts(host, model):
    assert host.does("vacated", fence=False)["fenced"] is False
    assert starts(host, model)


def test_a_listed_unit_that_was_down_is_fenced_too_and_stays_down(host, model):
    other = host.serve("other", running=False)
    host.does("vacated", fence=True, units="model,other")
    host.systemd.start(other)  # It still waits when the fence is lifted.
    host.does("restored")
    assert host.running == {"model"}


def test_a_unit_that_got_past_the_barrier_is_stopped_again(host, model):
    host.does("vacated", fence=True)
    model.state = "active"
    host.idle(2)
    assert (host.running, host.said_by_the_fence()) == (
        set(),
        ["Stopping unit model.service, which something has started."],
    )


def test_it_stands_while_the_restore_is_blocked(host, model):
    host.does("vacated", fence=True)
    build = host.spawn("cc", BUILD, anon=60)
    host.pass_the_deadline()
    assert not starts(host, model)
    host.end(build)
    host.idle(61)
    assert (host.running, host.outcome) == ({"model"}, ("restored", "deadline"))


def test_one_that_somebody_has_stopped_is_raised_again(host, model):
    host.does("vacated", fence=True)
    host.systemd.stop(host.systemd.units[FENCE_UNIT])
    host.idle(1)
    assert not starts(host, model)


def test_it_gives_way_five_minutes_after_the_restore_unit_fell_silent(host, model):
    host.does("vacated", fence=True)
    host.idle(600, pace=10)
    host.systemd.stop(host.systemd.units[RESTORE_UNIT])
    host.idle(280, pace=10)
    assert not starts(host, model)
    host.idle(20, pace=10)
    assert (
        host.said_by_the_fence()[-1] == "The fence gives way, since the restore unit has been silent for five minutes."
    )
    assert starts(host, model)


def test_a_fence_that_cannot_be_raised_stops_nothing(host, model):
    host.does("claimed", fence=True)
    host.full.add("/etc/systemd")
    assert host.refuses("stopped", fence=True) == "The fence could not be raised: No space left on device."
    assert host.times("stop") == {}


def test_abandoning_takes_it_away(host, model):
    host.does("vacated", "abandoned", fence=True)
    assert (host.running, starts(host, model)) == (set(), True)


def test_a_member_of_a_pair_lifts_it_at_the_deadline_and_starts_only_after_its_peer_has(host, model):
    host.does("claimed", "stopped", fence=True, deadline=600, pair="a,b", members=["a", "b"], member="b")
    host.sleep(host.record.due - host.now - 16)
    host.idle(0.5)
    assert host.does("read")["fenced"] is True
    host.idle(2)
    assert (host.does("read")["fenced"], host.running) == (False, set())
    host.idle(20)
    assert host.running == {"model"}


def test_a_trial_lifts_it_and_a_rollback_raises_it_again(host, model):
    host.serve("new", running=False)
    host.options.update(cutover_units="new", fence=True)
    assert (host.does("claimed", "stopped", "tried")["fenced"], host.running) == (False, {"new"})
    host.spawn("cc", BUILD, anon=20)
    assert host.refuses("restored").startswith("The workloads stay down: they need 90.0 GiB")
    assert (host.running, starts(host, model)) == (set(), False)


def test_a_reboot_leaves_the_vacate_open_and_the_callers(host, model):
    host.does("vacated", reboot=True)
    host.reboot()
    host.idle(60)
    assert (host.running, host.said_by_the_fence()) == (set(), ["Refused a start of unit model.service at boot."])
    assert (host.gate(token="t").admitted, host.gate(token="another").admitted) == (True, False)
    result = host.does("restored")
    assert (host.running, host.outcome, result["warnings"]) == ({"model"}, ("restored", "bracket"), [])
    assert result["downtime"] == pytest.approx(94, abs=2)


@pytest.mark.parametrize(("options", "last"), [({"fence": True}, "stopped"), ({"reboot": True}, "started")])
def test_without_the_option_or_in_another_phase_a_boot_restores(host, model, options, last):
    host.does("claimed", "stopped", last, **options)
    host.reboot()
    host.idle(5)
    assert (host.running, host.record) == ({"model"}, None)


@pytest.mark.parametrize(("clock_jumps", "uptime"), [(0, 600), (-1e9, 1000), (300, 300)])
def test_after_a_reboot_it_is_due_by_the_wall_clock_or_one_deadline_after_the_boot(host, model, clock_jumps, uptime):
    host.does("vacated", reboot=True, deadline=1000)
    host.sleep(host.record.due - host.now - 600)
    host.reboot()
    host.booted_on += clock_jumps
    host.idle(uptime - host.now - 5, pace=5)
    assert host.running == set()
    host.idle(10)
    assert (host.running, host.outcome) == ({"model"}, ("restored", "deadline"))


def test_a_member_with_nothing_to_keep_down_gets_no_barrier(host):
    host.does("vacated", fence=True, units=None, pair="a,b", members=["a", "b"], member="b")
    assert (host.record.phase, logged(host, FENCE_UNIT)) == ("vacated", [])


def test_a_start_that_still_waits_at_the_restore_is_told(host, model):
    host.does("vacated", fence=True)
    host.systemd.start(model)
    assert host.does("restored")["warnings"] == [
        f"Something tried to start unit model.service at {host.timestamp(model.since - host.now)}, "
        "and the fence kept it down."
    ]


def test_the_start_of_a_boot_that_still_waits_at_the_restore_is_not_told(host, model):
    host.does("vacated", reboot=True)
    host.reboot()
    assert model.job
    assert (host.does("restored")["warnings"], host.running) == ([], {"model"})


def test_lifting_does_not_raise_a_barrier_that_is_down(host, model):
    host.does("vacated", fence=True)
    host.systemd.stop(host.systemd.units[FENCE_UNIT])
    host.does("restored")
    assert (logged(host, FENCE_UNIT), host.running) == (["start", "stop"], {"model"})


def test_once_it_is_lifted_abandoning_leaves_a_start_alone(host, model):
    host.does("vacated", "prepared", fence=True)
    model.takes = 60
    host.systemd.start(model)
    assert host.does("abandoned")["warnings"] == []


def test_it_stands_again_at_once_where_a_peer_has_no_room(host, model):
    host.does("vacated", "prepared", "fenced", fence=True)
    host.systemd.start(model)
    assert (logged(host, FENCE_UNIT), host.running) == (["start", "stop", "start"], set())


def test_what_the_restore_has_started_is_not_taken_for_an_intruder(host, model):
    host.does("vacated", "started", "restored", fence=True)
    assert logged(host, "model.service") == ["stop", "start"]


def test_a_unit_that_got_past_the_barrier_still_needs_room(host, model):
    host.does("vacated", fence=True)
    host.spawn("cc", BUILD, anon=60)
    model.state = "active"
    assert host.refuses("restored").startswith("The workloads stay down: they need 90.0 GiB")
    assert host.running == set()


@pytest.mark.parametrize(
    "end",
    [
        lambda host: host.does("prepared"),
        lambda host: host.does("restored"),
        lambda host: host.does("restored") and host.does("vacated", fence=True, token="second"),
        lambda host: host.remove(VACATES.on_disk),
    ],
    ids=["lifted", "closed", "another's", "deleted"],
)
def test_its_process_ends_unless_its_own_record_has_it_standing(host, model, end):
    host.does("vacated", fence=True)
    process = watch(host)
    assert process.tick() is True
    end(host)
    assert process.tick() is False


def test_its_process_asks_systemd_for_five_minutes_at_each_look_and_ends_as_a_success(host, model):
    host.does("vacated", fence=True)
    news = []
    host.notify = news.append
    host.after(1, lambda: host.remove(VACATES.on_disk))
    watch(host).run()
    assert news == [*["STATUS=The fence stands.\nEXTEND_TIMEOUT_USEC=300000000"] * 4, "READY=1"]


def test_a_refused_start_and_giving_way_are_logged_as_warnings(host, model):
    host.does("vacated", fence=True)
    host.entries.clear()
    process = watch(host)
    host.systemd.start(model)
    host.sleep(299)
    assert process.tick() is True
    host.sleep(1)
    assert process.tick() is False
    assert [each["PRIORITY"] for each in host.entries] == ["4", "4"]
    assert host.said_by_the_fence() == [
        "Refused a start of unit model.service.",
        "The fence gives way, since the restore unit has been silent for five minutes.",
    ]


def test_its_process_puts_up_a_barrier_whose_start_was_cancelled(host, model):
    host.does("vacated", fence=True)
    host.systemd.stop(host.systemd.units[FENCE_UNIT])
    watch(host).tick()
    host.systemd.start(model)
    assert host.running == set()


@pytest.mark.parametrize(("works", "running"), [(True, set()), (False, {"model"})])
def test_only_the_first_barriers_process_stops_anything(host, model, works, running):
    host.does("vacated", fence=True)
    model.state = "active"
    assert (FenceWatch(host, "t", print, works).tick(), host.running) == (True, running)


def test_it_leaves_a_unit_alone_while_the_vacate_itself_stops_it(host, model):
    model.stop_takes, process = 20, watch(host)
    host.after(10, process.tick)
    host.does("vacated", fence=True)
    assert host.said_by_the_fence() == []


def test_it_looks_for_intruders_once_a_second(host, model):
    host.does("vacated", fence=True)
    host.idle(0.25, pace=0.25)
    model.state = "active"
    host.idle(0.75, pace=0.25)
    assert host.running == {"model"}
    host.idle(0.25, pace=0.25)
    assert host.running == set()


def test_an_intruding_unit_gets_its_own_time_to_stop(host, model):
    host.does("vacated", fence=True)
    model.state, model.stop_takes = "active", 30
    watch(host).tick()
    assert (host.running, host.journal) == (set(), [])


def test_a_stop_that_fails_is_logged_and_tried_again_after_ten_seconds(host, model):
    host.does("vacated", fence=True)
    model.state = "active"
    host.failing.add("stop")
    host.idle(10)
    assert [line.partition(":")[0] for line in host.journal] == ["Unit model.service did not stop"]
    host.failing.clear()
    host.idle(0.5)
    assert host.running == set()


@pytest.mark.parametrize("is_older", [True, False])
def test_an_unfenced_record_of_an_older_release_gains_no_fence(host, model, is_older):
    host.does("vacated", fence=False)
    if is_older:
        store = RecordStore(host)
        with store.step() as state:
            store.save_durably(state.record._replace(planned=None))
    assert (host.does("vacated")["fenced"], starts(host, model)) == (not is_older, is_older)
