"""Each step of a vacate when it is repeated, refused or cut short."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from support.fake_host import BUILD

PAIR = {"pair": ["a", "b"], "members": ["a", "b"]}
DRAIN = {"begin": [["out"]], "idle": {"argv": ["idle"]}, "end": [["in"]]}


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
        "The way back could not be stored in /var/lib/gpufleet/restore-t.json: No space left on device."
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
    assert host.refuses("prepared").startswith("The workloads stay down: they need 90.0 GiB plus 6.0 GiB of headroom")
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


def test_a_second_claim_keeps_the_reason_unless_it_gives_another(host):
    host.does("claimed", reason="build")
    host.does("claimed")
    assert host.record.reason == "build"
    host.does("claimed", reason="benchmark")
    assert host.record.reason == "benchmark"


@pytest.mark.parametrize(
    ("member", "fence", "due", "shown"),
    [("b", False, 400, 400), ("a", False, 430, 430), ("b", True, 415, 400), ("a", True, 445, 400)],
)
def test_members_restore_themselves_in_their_start_order_and_never_before_the_deadline(host, member, fence, due, shown):
    host.does("claimed", member=member, fence=fence, deadline=400, **PAIR)
    assert (host.record.due - host.now, host.record.deadline_at) == (due, host.timestamp(shown))


def test_a_drain_that_is_over_is_not_waited_for_again_at_the_stop(host):
    host.options["drain"] = DRAIN
    host.does("claimed", "drained")
    host.busy_until = host.now + 10_000
    assert (host.does("stopped")["phase"], host.ran) == ("vacated", ["out"])


@pytest.mark.parametrize("trouble", ["no room", "a failed unit"])
def test_with_no_probe_a_member_stays_out_of_service_until_its_units_are_back(host, model, trouble):
    host.does("vacated", drain=DRAIN)
    if trouble == "no room":
        host.tmpfs["/dev/shm/x"] = 50
    else:
        model.dies_after = 0
    host.refuses("restored")
    assert host.ran == ["out"]
    host.tmpfs, model.dies_after = {}, None
    host.does("restored")
    assert host.ran == ["out", "in"]


def test_a_timer_that_went_down_under_a_claim_is_started_when_the_claim_is_given_up(host):
    timer = host.add("model.timer", Triggers="model.service")
    host.does("claimed")
    host.systemd.stop(timer)
    host.does("restored")
    assert (host.running, host.outcome) == ({"model", "model.timer"}, ("restored", "bracket"))


def test_a_job_of_the_body_has_ended_before_the_model_starts(host):
    host.does("vacated")
    assert host.leasing(job="j", token="t").acquire(0).lease
    host.add("gpufleet-job-j", holds={"gpu": 60}, stop_takes=5)
    systemctl = host.systemd.systemctl
    host.systemd.systemctl = lambda argv, *more: "" if {"stop", "--no-block"} <= {*argv} else systemctl(argv, *more)
    host.does("restored")
    assert [event[:2] for event in host.systemd.log if event[1] in ("gpufleet-job-j.service", "model.service")] == [
        ("stop", "model.service"), ("stop", "gpufleet-job-j.service"), ("start", "model.service"),
    ]  # fmt: skip


class TestAFencedMemberWhosePeerHasNoRoom:
    @pytest.fixture(autouse=True)
    def prepared(self, host):
        host.options.update(units="model other", fence=True, member="a", **PAIR)
        self.other = host.add("other")
        host.does("claimed", "stopped", "prepared")

    def test_its_fence_stands_again(self, host, model):
        host.does("fenced")
        host.systemd.start(model)
        assert host.running == set()

    def test_and_what_gets_past_it_is_stopped(self, host, model):
        host.does("fenced")
        model.state = "active"
        host.idle(5)
        assert host.running == set()

    def test_but_not_once_a_unit_is_up(self, host, model):
        host.systemd.start(self.other)
        host.does("fenced")
        host.systemd.start(model)
        host.idle(5)
        assert host.running == {"model", "other"}


def test_the_fence_keeps_down_what_stopped_along_but_not_what_was_only_up_for_the_model(host, model):
    model.properties["Wants"] = "cache.service"
    others = host.add("cache", StopWhenUnneeded="yes"), host.add("proxy", Requires="model.service")
    host.does("vacated", fence=True)
    host.add("build", Wants="cache.service")
    for unit in others:
        host.systemd.start(unit)
    assert host.running == {"build", "cache"}


def test_a_fence_is_not_recommended_to_one_who_had_it(host, model):
    host.does("vacated", fence=True)
    model.state = "active"
    assert [text for text in host.does("restored")["warnings"] if "vacate_fence" in text] == []


def test_a_check_tells_the_peers_how_long_its_drain_and_its_stop_may_take(host):
    result = host.does("checked", settle_timeout=50, drain={**DRAIN, "timeout": 100})
    assert (result["drain_time"], result["stop_time"]) == (145, 150)


def test_a_state_that_is_no_step_is_named(host):
    with pytest.raises(OptionError, match=r"^state: 'halted' is not a step of a vacate$"):
        host.call("halted")
