"""What was stopped comes back, one unit at a time, whatever systemd ties to it."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES, encode_state
from support.fake_docker import NEVER, Docker
from support.fake_host import BUILD


def ready(name, **more):
    return {"argv": ["ready", name], **more}


def test_units_start_in_their_listed_order_each_once_the_last_is_active(host):
    host.options["units"] = ["z", {"name": "mine", "user": "svc"}, "a", "late"]
    for name in ("a", "z", "late", "early"):
        host.add(name, takes=3)
    host.add("mine", user="svc", takes=3)
    host.systemd.units["late.service"].properties.update(After="early.service", ConsistsOf="early.service")
    host.systemd.units["early.service"].properties.update(PartOf="late.service")
    host.does("vacated", "restored")
    starts = host.times("start")
    assert list(starts) == ["z", "mine", "a", "early", "late"] == list(reversed(host.times("stop")))
    assert all(3 <= later - earlier < 3.3 for earlier, later in zip(starts.values(), list(starts.values())[1:]))


def test_a_units_own_probe_holds_the_next_back_but_not_the_next_member(host):
    host.options["units"] = [{"name": "alias", "ready": ready("first")}, "second"]
    host.add("first", ready_after=100, Alias="alias.service")
    host.add("second")
    assert host.does("vacated", "started")["deferred"]
    assert (host.running, host.record.phase) == ({"first"}, "restoring")
    assert host.call("started", await_units=True, patience=0)["pending"]
    host.sleep(40)
    result = host.call("restored", patience=5, units="alias second")  # The record's own options have the probe.
    assert (result["pending"], result["msg"]) == (
        True,
        "first.service is not ready yet, with 19m15s left: ready exited 1.",
    )
    host.idle(70)
    assert 100 <= host.times("start")["second"] - host.times("start")["first"] < 111
    assert host.record is None


@pytest.mark.parametrize(
    ("traits", "probe", "problem"),
    [
        ({"dies_after": 0}, None, "is failed"),
        ({"takes": 5000}, None, "is still activating at start_timeout"),
        ({"ready_after": 5000}, ready("first", timeout=9), "was not ready within 9s (ready exited 1)"),
        ({"ready_after": 5000, "dies_after": 4}, ready("first"), "is failed"),
        ({"dies_after": 2}, None, "is failed"),
    ],
)
def test_after_a_failure_or_a_timeout_the_rest_still_start(host, traits, probe, problem):
    host.options["units"] = [{"name": "first", "ready": probe}, "second"]
    first = host.add("first")
    host.add("second")
    host.add("second.timer", Triggers="second.service")
    host.does("vacated")
    vars(first).update(traits)
    assert host.refuses("restored") == (
        f"Not restored: first.service {problem}. The record stays open.\n"
        "The last log lines of first.service:\nthe log of --unit=first.service"
    )
    assert {"second", "second.timer"} <= host.running


def test_a_failure_before_a_probed_unit_is_not_lost(host):
    host.options["units"] = ["first", {"name": "second", "ready": ready("second")}]
    first, _second = host.add("first"), host.add("second")
    host.does("vacated")
    first.dies_after = 0
    assert host.refuses("started").startswith("Not restored: first.service is failed.")


@pytest.mark.parametrize(
    ("own", "given", "takes", "comes_up"),
    [
        ("1min 30s", None, 1199, True),
        ("infinity", None, 1201, False),
        ("1h 500ms", None, 3600, True),
        ("1h", None, 3601, False),
        ("2h", 60, 61, False),
    ],
)
def test_a_start_has_the_default_time_or_the_units_own_unless_one_is_given(host, own, given, takes, comes_up):
    host.add(takes=takes, TimeoutStartUSec=own)
    host.does("vacated")
    assert host.call("restored", start_timeout=given)["done"] == comes_up


@pytest.mark.parametrize(
    ("own", "given", "takes", "limit"),
    [
        ("infinity", None, 120, None),
        ("10min", None, 610, None),
        ("10min", None, 611, "10m10s"),
        ("10min", 60, 61, "1m"),
    ],
)
def test_and_so_has_a_stop(host, own, given, takes, limit):
    host.add(stop_takes=takes, TimeoutStopUSec=own)
    host.does("claimed")
    msg = host.call("stopped", settle_timeout=given)["msg"]
    assert msg == (
        f"The stop failed: systemctl did not end within {limit}." if limit else "Vacant; stopped model.service."
    )


@pytest.mark.parametrize(("away", "done"), [(29, True), (31, False)])
def test_systemd_may_be_away_for_a_moment_as_at_a_reexec(host, away, done):
    host.add(takes=2)
    host.does("vacated")
    host.after(1, lambda: host.failing.add("show"))
    host.after(1 + away, host.failing.clear)
    assert host.call("started")["done"] == done


def test_a_unit_that_is_restarted_while_it_is_watched_is_not_back(host):
    model = host.add()
    host.does("vacated")
    host.after(1, lambda: (host.systemd.stop(model), host.systemd.start(model)))
    assert host.does("started")["msg"] == "Started model.service."  # The next member need not wait for the watch.
    assert host.refuses("restored").startswith("Not restored: model.service died and was restarted.")


def test_the_members_probe_is_awaited_in_slices_on_one_clock_and_timers_start_after_it(host):
    host.add(ready_after=500)
    host.add("model.timer", Triggers="model.service")
    host.does("vacated", "started", ready=ready("model", timeout=60), await_units=True)
    results = [host.call("restored", patience=25) for _slice in range(2)]
    assert [each["msg"] for each in results] == [
        f"Not ready yet, with {left}s left: ready exited 1." for left in (35, 10)
    ]
    assert host.running == {"model"}
    assert host.refuses("restored").startswith("Not ready within 1m: ready exited 1. The record stays open.")
    assert host.running == {"model", "model.timer"}
    assert host.does("restored", ready={"argv": ["true"]})["restored"] == ["model.service", "model.timer"]


@pytest.mark.parametrize(
    ("before", "after", "fires"), [("waiting", "elapsed", 1), ("waiting",) * 2 + (0,), ("elapsed",) * 2 + (0,)]
)
def test_a_timer_that_would_never_fire_again_has_its_service_run(host, before, after, fires):
    host.options["units"] = "dog.timer"
    timer = host.add("dog.timer", Triggers="dog.service", sub_state=before)
    host.add("dog", running=False)
    host.does("vacated")
    timer.sub_state = after
    host.does("restored")
    assert list(host.times("start")) == ["dog.timer", "dog"][: 1 + fires]


def test_but_never_a_serving_unit_that_was_down(host):
    timer = host.add("model.timer", Triggers="model.service", sub_state="waiting")
    host.add(running=False)
    host.does("vacated")
    timer.sub_state = "elapsed"
    host.does("restored")
    assert host.running == {"model.timer"}


@pytest.mark.parametrize("who", ["builder", "exporter", "side"])
@pytest.mark.parametrize("user", [None, "svc"])
def test_what_a_helper_conflicts_with_returns(host, who, user):
    host.add()
    units = {
        "builder": host.add("builder", running=False, user=user, Wants="side.service"),
        "side": host.add("side", running=False, user=user),
        "exporter": host.add("exporter", user=user),
    }
    host.add("scraper", user=user, Requires="exporter.service")
    units[who].properties["Conflicts"] = "builder.service" if who == "exporter" else "exporter.service"
    options = {"start_units": [{"name": "builder", "user": user}], "cleanup": [["tidy"]]}
    assert host.does("vacated", **options)["stopped"] == ["model.service", "exporter.service", "scraper.service"]
    assert host.running == {"builder", "side"}
    host.does("vacated", "restored", **options)
    assert (host.running, host.ran) == ({"model", "exporter", "scraper"}, ["tidy"])


def test_a_conflict_that_could_not_be_undone_is_refused(host):
    host.add()
    host.add("builder", running=False, Conflicts="exporter.service")
    host.add("exporter", Transient="yes")
    assert host.refuses("vacated", start_units="builder") == (
        "Unit exporter.service, which conflicts with a unit that the vacate starts, is transient, "
        "so once stopped it could not be started again. Give it a unit file."
    )
    assert host.refuses("vacated", start_units="nope") == "Unit nope.service of start_units is not-found."
    host.add("greedy", running=False, Wants="model.service")
    assert "would start model.service" in host.refuses("vacated", start_units="greedy")


@pytest.mark.parametrize("also_needed", [False, True])
def test_what_stops_along_with_an_unneeded_unit_returns(host, also_needed):
    host.add(Wants="cache.service", After="cache.service")
    host.add("other", running=also_needed, Wants="cache.service")
    host.add("cache", StopWhenUnneeded="yes", RefuseManualStart="yes")
    host.add("third", PartOf="cache.service", After="cache.service")
    before = host.running
    stopped = host.does("vacated")["stopped"]
    assert stopped == (["model.service"] if also_needed else ["cache.service", "model.service", "third.service"])
    host.does("restored")
    assert host.running == before


def test_what_was_down_and_is_pulled_in_is_stopped_again_and_a_socket_starts_before_its_service(host):
    host.options["fence"] = False
    model = host.add(Wants="extra.service", After="model.socket")
    host.add("extra", running=False)
    host.add("model.socket", Triggers="model.service")
    host.does("vacated")
    host.systemd.start(model)
    assert host.does("restored")["warnings"] == [
        "Unit model.service was started by something while the host was vacated; "
        "the fence, which was off, would have kept it down."
    ]
    assert [event[:2] for event in host.systemd.log if "model" in event[1]][-3:] == [
        ("stop", "model.service"), ("start", "model.socket"), ("start", "model.service"),
    ]  # fmt: skip
    assert host.running == {"model", "model.socket"}


def test_a_handler_that_the_stop_sets_off_is_waited_for(host):
    host.add(OnFailure="heal.service", stop_takes=1)
    heal = host.add("heal", running=False)
    host.after(0.5, lambda: host.systemd.start(heal))
    assert host.refuses("vacated", settle_timeout=8) == (
        "Unit heal.service, which the stop set off, still runs after 8s. Restored model.service."
    )
    host.does("vacated", token="u")  # It ran before this stop, and so is none of its doing.


class TestAPair:
    @pytest.fixture(autouse=True)
    def vacated(self, host):
        host.options.update(pair="head,worker", members=["head", "worker"], member="worker", cleanup=[["tidy"]])
        host.serve()
        host.does("claimed", "stopped", "working")

    def test_preparing_ends_the_work_once_and_starts_nothing(self, host):
        assert host.does("prepared", "prepared")["msg"] == "Has room."
        host.idle(3600, pace=60)
        assert (host.ran, host.running) == (["tidy"], set())
        host.does("started", "restored")
        assert (host.ran, host.outcome) == (["tidy"], ("restored", "bracket"))

    def test_a_member_without_room_waits_and_then_keeps_its_deadline(self, host):
        pid, deadline = host.spawn("python", BUILD, gpu=60), host.record.deadline_at
        results = [host.call("prepared", waited=waited) for waited in (119, 120)]
        assert [(each["done"], each["pending"], each["deadline_at"]) for each in results] == [
            (False, True, deadline), (False, False, deadline),
        ]  # fmt: skip
        assert results[1]["msg"].endswith("GiB. Run gpufleet.admission.restore once they fit; force overrides.")
        host.end(pid)
        host.idle(3600, pace=60)
        assert host.running == set()
        host.does("prepared")
        assert host.record.problem is None
        host.pass_the_deadline()
        assert host.running == {"model"}

    def test_after_a_reboot_there_is_no_deadline_to_keep(self, host):
        host.reboot()
        pid = host.spawn("python", BUILD, gpu=60)
        assert "The host starts them by itself" in host.refuses("prepared")
        host.end(pid)
        host.idle(1)
        assert host.running == {"model"}

    def test_a_member_that_has_restored_itself_holds_nobody_back_and_says_so_last(self, host):
        host.pass_the_deadline()
        assert host.does("prepared")["msg"] == "Restored model.service."
        assert host.refuses("restored").startswith("This vacate was restored by the host at its deadline")


@pytest.mark.parametrize(
    ("timeout", "msg"),
    [
        (100, "Not ready yet, with 1m40s left: ready did not end within 30s."),
        (10, "Not ready yet, with 10s left: ready did not end within 10s."),
        (1, "Not ready yet, with 1s left: ready did not end within 2s."),
    ],
)
def test_one_attempt_of_a_probe_has_the_time_that_is_left_within_bounds(host, timeout, msg):
    host.add()
    host.does("vacated", ready=ready("model", timeout=timeout), stable_for=0)
    host.failing.add("ready")
    assert host.call("restored", patience=0, stable_for=0)["msg"] == msg


def test_a_timer_that_does_not_stay_up_keeps_the_record_open(host):
    host.add()
    timer = host.add("model.timer", Triggers="model.service")
    host.does("vacated")
    timer.dies_after = 0
    assert host.refuses("restored").startswith("Not restored: model.timer is failed. The record stays open.")
    timer.dies_after = None
    host.does("restored")


def test_the_host_does_not_try_a_unit_that_has_failed_again_at_once(host):
    model = host.add()
    host.does("vacated")
    model.dies_after = 0
    host.refuses("restored")
    model.dies_after = None
    host.idle(25)
    assert host.running == set()
    host.idle(10)
    assert host.running == {"model"}


def test_what_is_to_stay_down_is_not_forgotten_when_another_unit_joins_the_record(host):
    host.options["units"] = "model late"
    host.add(Wants="extra.service")
    host.add("extra", running=False)
    late = host.add("late", running=False)
    host.does("vacated")
    host.systemd.start(late)
    host.does("stopped", "restored")
    assert host.running == {"model", "late"}


@pytest.fixture
def docker(host, monkeypatch):
    return Docker(host, monkeypatch)


class TestContainers:
    @pytest.mark.parametrize("waits_for", ["its health check", "the probe"])
    def test_a_spare_that_something_starts_meanwhile_is_stopped_while_the_model_loads(self, host, docker, waits_for):
        docker.add("llm", healthy_after=300 if waits_for == "its health check" else None)
        spare = docker.add("spare", running=False, listed=False, policy="always", since=1)
        host.does("vacated", ready={"argv": ["idle"]})
        host.busy_until, seen = host.now + 300, []
        host.after(20, lambda: docker.start(spare))
        host.after(25, lambda: seen.append(docker.running))
        host.does("restored")
        assert (seen, ("start", "spare") in docker.log) == ([{"llm"}], True)

    def test_a_trial_of_one_may_stop_short(self, host, docker):
        docker.add("new", running=False, listed=False)
        assert host.does("compared", cutover_workloads="container=new")["deferred"] is True

    def test_the_restart_policy_is_held_until_the_container_is_back(self, host, docker):
        llm = docker.add("llm", policy="always")
        host.does("claimed", "claimed", "stopped")
        assert (docker.running, llm.policy, len(host.record.saved_policies)) == (set(), "no", 1)
        host.does("restored")
        assert (docker.running, llm.policy) == ({"llm"}, "always")

    def test_no_policy_changes_on_a_running_container_with_a_memory_limit(self, host, docker):
        llm = docker.add("llm", policy="always", memory_limit=1)
        host.does("vacated", fence=False)
        docker.start(llm)
        host.does("restored")
        assert (docker.running, docker.updates[1:]) == ({"llm"}, [("always", "stopped")])

        docker.add("next", running=False, listed=False, memory_limit=1)
        host.options.update(token="second", cutover_workloads="container=next")
        host.does("claimed", "stopped", "tried", "proven", "committed", "restored")
        assert (docker.running, docker.updates[3:]) == ({"next"}, [("unless-stopped", "stopped")])

    def test_the_health_check_holds_the_next_back_and_the_policies_with_it(self, host, docker):
        first, second = docker.add("first", healthy_after=100), docker.add("second", policy="always")
        assert host.does("vacated", "started")["deferred"]
        assert (docker.running, second.policy) == ({"first"}, "no")
        host.does("restored")
        assert 100 <= second.since - first.since < 102

    @pytest.mark.parametrize(("given", "limit"), [(None, "20m"), (60, "1m")])
    def test_one_that_does_not_come_healthy_is_not_back(self, host, docker, given, limit):
        docker.add("llm", healthy_after=1300)
        host.does("vacated")
        assert host.refuses("restored", start_timeout=given).startswith(
            f"Not restored: container llm was not ready within {limit} (its health check says starting). "
        )
        host.sleep(1300)
        host.does("restored")

    def test_its_own_probe_holds_the_next_back(self, host, docker):
        docker.add("first", entry={"ready": {"argv": ["idle"]}})
        second = docker.add("second")
        host.does("vacated")
        host.busy_until = host.now + 50
        host.does("restored")
        assert 0 <= second.since - host.busy_until < 2

    @pytest.mark.parametrize("beside_another", [False, True])
    def test_a_server_that_came_from_exec_is_refused_unless_it_is_tolerated(self, host, docker, beside_another):
        llm = docker.add("llm")
        if beside_another:
            docker.add("other")
        pid = host.spawn("typed", llm.cgroup, gpu=0.5)
        docker.sessions[pid] = pid, host.now
        assert host.refuses("vacated").startswith(
            f"Container llm has a GPU process (pid {pid}) that came from docker exec or from a prompt, "
            "so starting the container would not bring it back. "
        )
        assert "llm" in docker.running
        host.does("vacated", tolerate=[{"name": "typed", "max_memory": "1GiB"}])

    @pytest.mark.parametrize(("state", "after"), [("restored", (True, "always")), ("abandoned", (False, "no"))])
    def test_a_restore_starts_the_engine_to_put_a_policy_back_and_giving_up_does_not(self, host, docker, state, after):
        host.options["units"] = "model"
        host.add()
        spare = docker.add("spare", running=False, policy="always")
        host.does("vacated")
        host.systemd.stop(docker.daemon)
        host.does(state)
        assert (docker.daemon.is_up, spare.policy) == after

    def test_one_that_died_under_a_claim_is_started_though_it_was_unhealthy(self, host, docker):
        llm = docker.add("llm", healthy_after=NEVER, until_healthy="unhealthy")
        host.does("claimed")
        docker.stop(llm)
        host.does("restored")
        assert (docker.running, host.outcome) == ({"llm"}, ("restored", "bracket"))

    def test_a_leftover_container_is_named_by_its_name(self, host, docker):
        docker.add("llm", gpu=90)
        host.does("vacated")
        build = docker.add("build", listed=False, gpu=None)
        host.processes[build.pid].anon = 50
        assert f"held by build (pid {build.pid}, user root, container build) with 50.0 GiB. " in host.refuses(
            "restored"
        )

    def test_a_record_of_the_first_format_takes_on_nothing_that_its_restore_could_not_undo(self, host, docker):
        host.options["units"] = "model late"
        host.add()
        late = host.add("late", running=False, ExecStart="docker start --attach side")
        host.does("claimed")
        host.files[VACATES.on_disk] = encode_state(host.state._replace(record=host.record._replace(format=1)))
        llm, side = docker.add("llm", policy="always"), docker.add("side", policy="always")
        host.systemd.start(late)
        host.call("stopped", settle_timeout=1, drain={"begin": [["out"]], "end": [["in"]]})
        assert (host.running, docker.running) == ({"docker", "docker.socket"}, {"llm", "side"})
        assert (llm.policy, side.policy, host.ran) == ("always", "always", [])

    def test_a_start_command_is_left_to_run_while_the_next_member_starts(self, host, docker):
        docker.add("first", auto_remove=True, entry={"start": "/bin/true first 40"})
        docker.add("second")
        host.does("vacated")
        start = host.now
        assert (host.does("started")["deferred"], host.now, docker.running) == (True, start, set())
        host.does("restored")
        assert docker.log[-2:] == [("start", "first"), ("start", "second")]

    @pytest.mark.parametrize(("given", "takes"), [(None, 40), ("/bin/true llm 5", 5)])
    def test_the_start_command_is_the_one_on_record_unless_the_caller_corrects_it(self, host, docker, given, takes):
        llm = docker.add("llm", auto_remove=True, entry={"start": "/bin/true llm 40"})
        host.does("vacated")
        start = host.now
        host.does("restored", workloads=[{"container": "llm", "start": given}])
        assert takes <= llm.since - start < takes + 1


class TestAUnitThatRunsAContainer:
    @pytest.fixture(autouse=True)
    def unit(self, host, docker):
        host.options["units"] = "model"
        return host.add(ExecStart="docker start --attach llm ; docker start --attach side")

    def test_the_unit_is_on_record_and_its_container_goes_and_returns_with_it(self, host, docker):
        llm = docker.add("llm", policy="always")
        assert host.does("vacated")["stopped"] == ["model.service"]
        assert (docker.running, llm.policy) == (set(), "no")
        host.after(5, lambda: docker.start(llm))
        host.does("restored")
        assert 5 <= llm.since - host.times("start")["model"] < 5.2
        assert llm.policy == "always"

    @pytest.mark.parametrize(("given", "turn"), [(None, 30), (10, 10)])
    def test_one_that_the_unit_does_not_start_is_started_after_the_units_turn(self, host, docker, given, turn):
        llm = docker.add("llm")
        host.does("vacated", "restored", start_timeout=given)
        assert turn <= llm.since - host.times("start")["model"] < turn + 0.2

    def test_one_that_was_down_stays_down(self, host, docker):
        docker.add("llm")
        docker.add("side", running=False, entry={"memory": "1GiB"})
        host.does("vacated", "restored")
        assert docker.running == {"llm"}

    def test_one_that_was_down_and_may_be_a_second_model_refuses_the_vacate(self, host, docker):
        docker.add("llm")
        docker.add("side", running=False)
        assert host.refuses("vacated").startswith(
            "Nothing was stopped, since the start of model.service would also start container side, which is down "
        )
        assert (docker.running, host.record) == ({"llm"}, None)

    def test_none_is_started_without_its_unit(self, host, docker, unit):
        docker.add("llm")
        host.does("vacated")
        unit.dies_after = 0
        assert host.refuses("restored").startswith(
            "Not restored: model.service is failed; container llm was not started, since model.service is failed. "
        )
        assert docker.running == set()

    @pytest.mark.parametrize(("takes", "is_back"), [(99, True), (101, False)])
    def test_one_that_is_gone_is_waited_for_during_the_whole_time_to_start(self, host, docker, takes, is_back):
        llm = docker.add("llm")
        host.does("vacated", keep_copy=False)
        llm.exists = False
        host.after(takes, lambda: docker.start(llm))
        assert host.call("restored", start_timeout=100)["msg"].partition(" The record")[0] == (
            "Restored model.service."
            if is_back
            else "Not restored: container llm was not started by model.service, and does not exist."
        )

    @pytest.mark.parametrize(("healthy_after", "done"), [(NEVER, True), (0, False)])
    def test_only_one_that_was_healthy_must_come_back_healthy(self, host, docker, healthy_after, done):
        llm = docker.add("llm", healthy_after=healthy_after, until_healthy="unhealthy")
        host.does("vacated")
        llm.healthy_after = NEVER
        assert (host.call("restored", start_timeout=60)["done"], docker.running) == (done, {"llm"})

    def test_a_container_that_could_not_be_read_is_never_left_off_the_record(self, host, docker):
        docker.add("llm")
        for failing in range(3):
            calls = iter(range(100))
            docker.is_mute = lambda failing=failing, calls=calls: next(calls) == failing
            assert host.refuses("claimed").startswith("Could not read this host: ")
        docker.is_mute = lambda: False
        host.does("claimed")

    def test_it_needs_room_while_its_container_is_down_and_none_once_that_is_back(self, host, docker, unit):
        llm, _side = docker.add("llm", gpu=89), docker.add("side")
        host.does("vacated", fence=False)
        host.systemd.start(unit)
        host.tmpfs["/dev/shm/x"] = 17
        assert host.refuses("restored").startswith("The workloads stay down: they need 90.0 GiB")
        docker.start(llm)
        host.does("restored")
        assert docker.running == {"llm", "side"}

    def test_one_that_the_unit_wakes_is_stopped_again_before_the_next_starts(self, host, docker, unit):
        docker.add("next")
        side = docker.add("side", running=False, entry={"memory": "1GiB"})
        host.does("vacated")
        unit.takes = 2
        host.after(1, lambda: docker.start(side))
        host.does("restored")
        assert docker.log[-3:] == [("start", "side"), ("stop", "side"), ("start", "next")]
