"""Each step of a vacate when it is repeated, refused or cut short."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from support.fake_host import BUILD


@pytest.fixture(autouse=True)
def model(host):
    return host.serve()


def test_a_repeated_stop_leaves_the_bodys_work_alone(host):
    host.does("claimed", "stopped")
    host.spawn("python", BUILD, gpu=20)
    start = host.now
    assert (host.does("stopped")["phase"], host.now) == ("vacated", start)


def test_a_repeated_stop_stops_a_unit_that_is_up_again_and_the_downtime_runs_from_the_first(host, model):
    host.options["units"] = "model other"
    host.add("other")
    host.does("claimed", "stopped")
    host.sleep(100)
    host.systemd.start(model)
    host.does("stopped")
    assert host.running == set()
    assert 100 < host.does("restored", stable_for=0)["downtime"] < 102


def test_what_could_start_the_model_again_stops_before_it_and_starts_after_it(host):
    host.add("model.timer", Triggers="model.service")
    host.does("vacated", "restored")
    assert (list(host.times("stop")), list(host.times("start"))) == (["model.timer", "model"], ["model", "model.timer"])


def test_a_cleanup_that_cannot_be_put_on_record_keeps_the_body_from_running(host):
    host.does("claimed", "stopped")
    host.full.add("/var/lib/gpufleet/restore-")
    assert host.refuses("working", cleanup=[["tidy"]]) == (
        "The cleanup could not be put on record: No space left on device."
    )
    host.full.clear()
    host.does("working", "restored", cleanup=[["tidy"]])
    assert host.ran == ["tidy"]


def test_a_unit_for_the_body_that_does_not_start_fails_the_step(host):
    host.add("builder", running=False, takes=100)
    host.does("claimed", "stopped")
    assert host.refuses("working", start_units="builder", start_timeout=10) == (
        "Unit builder.service of start_units did not start: systemctl did not end within 10s"
    )
    host.does("restored")
    assert host.running == {"model"}


def test_a_host_that_is_being_restored_is_not_stopped_again(host):
    host.does("vacated", "started")
    assert host.refuses("stopped") == (
        "Occupied by a vacate, which is being restored. Wait for it, or finish it with gpufleet.admission.restore."
    )
    assert host.running == {"model"}


def test_the_host_leaves_twenty_minutes_for_the_step_after_the_start(host):
    host.does("vacated", "started")
    host.idle(1190, pace=10)
    assert host.record.phase == "started"
    host.idle(30)
    assert host.record is None


def test_a_restore_remembers_who_began_it(host):
    host.does("vacated")
    host.does("started", token=None, any_token=True)
    host.idle(1230, pace=10)
    assert host.outcome == ("restored", "operator")


def test_a_cutovers_step_needs_the_new_units(host):
    with pytest.raises(OptionError) as error:
        host.call("tried")
    assert str(error.value) == "cutover_units: is needed for the step tried"


def test_a_pair_of_one_needs_no_role(host):
    assert host.does("vacated", pair=["a"], member="a")["phase"] == "vacated"


@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        ("/var/lib/gpufleet/vacate.json", "/var/lib/gpufleet/vacate.json could not be read: Input/output error"),
        ("the GPUs", "reading the GPUs took longer than read_timeout"),
    ],
)
def test_an_unread_host_is_not_claimed(host, failing, cause):
    host.failing.add(failing)
    assert host.refuses("claimed") == f"Could not read this host: {cause}. It counts as taken until it can be read."
    host.failing.clear()
    host.does("claimed")


def test_the_first_to_start_says_that_it_had_room_even_if_its_unit_then_fails(host, model):
    host.does("vacated")
    model.dies_after = 0
    result = host.call("started", together=True)
    assert (result["done"], result["has_room"]) == (False, True)


def test_a_member_with_no_unit_of_its_own_needs_room_for_the_worker_that_its_peer_starts(host, model):
    host.systemd.stop(model)
    host.options.update(units=None, pair=["a", "b"], members=["a", "b"], member="b")
    worker = host.spawn("worker", "/user.slice", gpu=90)
    host.does("claimed")
    host.end(worker)
    host.does("stopped")
    host.tmpfs["/dev/shm/x"] = 50
    assert host.refuses("prepared").startswith("The units stay down: they need 90.0 GiB plus 6.0 GiB of headroom")
    host.tmpfs.clear()
    host.does("prepared")


def test_in_check_mode_a_host_that_restored_itself_is_reported_to_its_caller_alone(host):
    host.does("vacated")
    host.pass_the_deadline()
    host.idle(10)
    assert host.call("restored", check_mode=True)["msg"] == (
        "This vacate was restored by the host at its deadline, so the work did not have the host to itself."
    )
    assert host.call("restored", check_mode=True, token=None, any_token=True)["msg"] == "There is no vacate to restore."


def test_the_need_is_judged_with_no_gpu_check_where_there_is_none(host):
    host.failing.add("the GPUs")
    assert host.does("vacated", "restored", gpu_check="none")["restored"] == ["model.service"]
