"""A member's part in the playbooks restart and hold."""

import os

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._report.serving import serving_state
from support.fake_docker import Docker
from support.fake_host import BUILD, WRAPPER

READY = {"argv": ["ready", "model"], "timeout": 100}


def health(host, **options):
    result = host.does("examined", **options)
    assert result["changed"] is False
    return result["health"], result["msg"]


def restart(host, **options):
    return host.does("claimed", "stopped", "restored", revive=True, **options)


def start_a_worker(host, seconds_ago):
    pid = host.spawn("worker", "/system.slice/ssh.service", gpu=10)
    ticks = round((host.now - seconds_ago) * os.sysconf("SC_CLK_TCK"))
    host.files[f"/proc/{pid}/stat"] = f"{pid} (worker) S {'0 ' * 18}{ticks} 0".encode()


def left_down(host, **options):
    """The warnings of a restart that goes no further than its claim."""
    return host.call("claimed", check_mode=True, revive=True, **options)["warnings"]


def no_room(unit, need, headroom, room):
    return [
        f"Unit {unit}.service stays down: with it the workloads are taken to need {need:.1f} GiB plus "
        f"{headroom:.1f} GiB of headroom, and the host would have {room:.1f} GiB. Declare its memory, or free some."
    ]


def in_doubt(unit, other):
    return [
        f"Unit {unit}.service stays down: it has no size of its own, and may not fit beside {other}.service. "
        f"If it does, list {{unit: {unit}.service, memory: SIZE}}."
    ]


def crash(host, unit, **properties):
    host.systemd.stop(unit)
    unit.state = "failed"
    unit.properties.update(properties)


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


@pytest.mark.parametrize(("memory", "need"), [("90GiB", 90), (None, 96)])
def test_what_is_down_must_fit_and_is_taken_for_a_model_unless_its_size_is_declared(host, memory, need):
    host.serve(running=False)
    host.options["units"] = [{"name": "model", "memory": memory}]
    build = host.spawn("cc", BUILD, anon=20)
    assert left_down(host) == no_room("model", need, 6, 92)
    host.end(build)
    restart(host)
    assert host.running == {"model"}


def test_a_second_model_of_unknown_size_is_not_started_beside_the_first(host):
    host.serve()
    host.serve("other", size=10, running=False)
    assert left_down(host, units="model,other") == in_doubt("other", "model")
    assert (restart(host, units="model,other")["msg"], host.running) == ("Restored model.service.", {"model"})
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


def test_a_member_is_judged_though_its_load_cannot_be_read(host):
    host.serve()
    host.failing.add("/proc/loadavg")
    assert health(host, max_load=2) == ("ready", "Ready.")


def test_a_member_whose_systemd_stops_answering_midway_is_not_ready(host, monkeypatch):
    host.serve()
    side_by_side = host.side_by_side

    def then_hang(*given, **named):
        answers = side_by_side(*given, **named)
        host.failing.add("show")
        return answers

    monkeypatch.setattr(host, "side_by_side", then_hang)
    assert "systemctl did not end within" in host.refuses("examined")


@pytest.mark.parametrize(("name", "traits"), [("nightly.timer", {}), ("warmup.service", {"Type": "oneshot"})])
def test_a_timer_or_a_one_off_job_that_is_down_leaves_a_member_ready(host, name, traits):
    host.serve()
    host.add(name, running=False, **traits)
    assert health(host, units=["model", name]) == ("ready", "Ready.")


@pytest.mark.parametrize(("timeout", "given"), [(5, "5s"), (600, "30s")])
def test_a_probe_that_hangs_gets_half_a_minute_at_most(host, timeout, given):
    host.serve()
    host.failing.add("ready")
    assert health(host, ready={**READY, "timeout": timeout}) == (
        "unready",
        f"Not ready: ready did not end within {given}.",
    )


@pytest.mark.parametrize(("ages", "word"), [([], "unready"), ([100], "unready"), ([1000, 99], "starting")])
def test_a_member_with_no_unit_is_starting_while_its_newest_worker_is_young(host, ages, word):
    for age in ages:
        start_a_worker(host, age)
    host.exits["check"] = 1
    assert health(host, units=None, ready={"argv": ["check"], "timeout": 100})[0] == word


def test_a_member_that_has_just_booted_and_runs_nothing_is_not_starting(host):
    host.reboot()
    host.exits["check"] = 1
    assert health(host, units=None, ready={"argv": ["check"]}) == ("unready", "Not ready: check exited 1.")


def test_a_young_worker_counts_only_where_the_start_of_some_workload_is_unknown(host):
    host.serve(ready_after=1e6)
    other = host.add("other")
    start_a_worker(host, 10)
    assert health(host, units="model,other", ready=READY)[0] == "unready"
    other.since = 0
    assert health(host, units="model,other", ready=READY)[0] == "starting"


@pytest.mark.parametrize("listed_as", ["model", "llm"])
def test_a_units_own_probe_is_asked_only_while_it_runs(host, listed_as):
    model = host.serve(Alias="llm.service")
    host.options.update(units=None, optional_units=[{"name": listed_as, "ready": READY}])
    assert health(host) == ("ready", "Ready.")
    model.ready_after = 1e6
    assert health(host) == ("unready", "Not ready: ready exited 1.")
    host.systemd.stop(model)
    assert health(host) == ("empty", "Has no workload of its own.")


@pytest.mark.parametrize(("build", "fits", "headroom"), [(0, 106, 6), (104, 4, 4)])
def test_what_is_down_may_fill_the_host_up_to_the_headroom_or_half_of_what_is_free(host, build, fits, headroom):
    host.serve(size=fits, running=False)
    host.spawn("cc", BUILD, anon=build)
    too_large = [{"name": "model", "memory": f"{(fits << 30) + 1}B"}]
    assert left_down(host, units=too_large) == no_room("model", fits, headroom, 112 - build)
    restart(host, units=[{"name": "model", "memory": f"{fits}GiB"}])
    assert host.running == {"model"}


@pytest.mark.parametrize("pool", [0, 90])
def test_what_the_driver_keeps_in_its_pool_counts_as_room(host, pool):
    host.serve(running=False)
    host.pools, host.pool = True, pool
    too_large = [{"name": "model", "memory": f"{(106 << 30) + 1}B"}]
    assert left_down(host, units=too_large) == no_room("model", 106, 6, 112)
    restart(host)
    assert host.running == {"model"}


def test_a_model_of_unknown_size_shares_four_fifths_of_the_host_with_the_rest(host):
    host.serve(size=50, running=False)
    host.serve("small", size=10, Wants="model.service")
    host.serve("tiny", size=5, running=False)
    host.options["units"] = ["model", "small", {"name": "tiny", "memory": "5GiB"}]
    build = host.spawn("cc", BUILD, anon=20)
    assert left_down(host) == no_room("model", 96, 6, 92)
    host.end(build)
    restart(host)
    assert host.running == {"model", "small", "tiny"}


def test_nothing_is_taken_to_need_nothing(host):
    host.serve(enablement="enabled")
    crash(host, host.add("exporter", enablement="enabled"))
    assert left_down(host, units=[{"name": "model", "memory": "106GiB"}, "exporter"]) == no_room(
        "exporter", 106.1, 6, 112
    )
    restart(host, units=[{"name": "model", "memory": "105GiB"}, "exporter"])
    assert host.running == {"model", "exporter"}


def test_two_models_of_unknown_size_that_are_both_down_are_not_started_together(host):
    host.serve(running=False)
    host.serve("other", running=False)
    assert left_down(host, units="model,other") == in_doubt("other", "model")
    restart(host, units="model,other")
    assert host.running == {"model"}


def test_a_unit_with_less_than_a_tenth_of_the_host_and_no_gpu_is_not_taken_for_a_second_model(host):
    host.serve(running=False)
    host.add("exporter")
    large, small = (["model", {"name": "exporter", "memory": size}] for size in ("12GiB", "11GiB"))
    assert left_down(host, units=large) == in_doubt("model", "exporter")
    restart(host, units=small)
    assert host.running == {"model", "exporter"}


def test_of_what_a_model_pulls_in_only_what_is_listed_is_revived(host):
    host.serve(Wants="listed.service unlisted.service")
    host.add("listed", running=False, enablement="enabled")
    host.add("unlisted", running=False)
    restart(host, units="model,listed")
    assert host.running == {"model", "listed"}


def test_what_ran_only_for_a_models_sake_is_restored_beside_what_is_revived(host):
    host.serve(Wants="helper.service")
    host.add("helper", StopWhenUnneeded="yes")
    host.add("exporter", running=False)
    units = ["model", {"name": "exporter", "memory": "1GiB"}]
    assert restart(host, units=units)["msg"] == "Restored helper.service, model.service, exporter.service."
    assert host.running == {"model", "helper", "exporter"}


def test_an_optional_workload_that_is_not_installed_is_not_revived(host, tmp_path):
    host.serve(running=False)
    commands = {verb: [str(tmp_path / "absent"), verb] for verb in ("running", "start", "stop")}
    result = restart(host, workloads=[{"name": "extra", "optional": True, "memory": "1GiB", **commands}])
    assert (result["msg"], host.ran) == ("Restored model.service.", [])


def test_with_no_gpu_a_unit_of_unknown_size_is_not_taken_for_a_model(host):
    host.add(running=False)
    host.spawn("cc", BUILD, anon=20)
    assert left_down(host) == no_room("model", 96, 6, 92)
    restart(host, gpu_check="none")
    assert host.running == {"model"}


def serving(host):
    return serving_state(read_host(host, parse_settings(host.options)))


@pytest.mark.parametrize("memory", [None, "10GiB"])
@pytest.mark.parametrize("declared_by", ["model", "other"])
def test_of_two_units_that_conflict_the_one_that_serves_stays(host, memory, declared_by):
    units = {"model": host.serve(size=10), "other": host.serve("other", size=10, running=False, enablement="enabled")}
    units[declared_by].properties["Conflicts"] = "model.service" if declared_by == "other" else "other.service"
    host.options["units"] = [{"name": name, "memory": memory} for name in ("other", "model")]
    assert left_down(host) == ["Unit other.service stays down: it would stop model.service."]
    assert (health(host), serving(host)) == (("ready", "Ready."), "up")
    restart(host)
    assert host.running == {"model"}
    crash(host, units["model"])
    assert (health(host), serving(host)) == (("unready", "Not ready: model.service is down."), "down")
    restart(host, token="second")
    assert host.running == {"model"}


def test_what_would_stop_a_model_through_another_unit_stays_down(host):
    host.serve()
    host.add("proxy", running=False, Wants="other.service")
    host.add("other", running=False, Conflicts="model.service")
    host.options["units"] = ["model", {"name": "proxy", "memory": "1GiB"}]
    assert left_down(host) == ["Unit proxy.service stays down: it would stop model.service."]
    assert health(host) == ("ready", "Ready.")


def test_what_would_start_a_second_model_stays_down(host):
    host.serve()
    host.add("proxy", running=False, Wants="other.service")
    host.serve("other", running=False)
    host.options.update(units=["model", {"name": "proxy", "memory": "1GiB"}], optional_units="other")
    assert left_down(host) == [
        "Unit proxy.service stays down: it would start other.service, which may not fit beside model.service.",
        "Unit other.service stays down: it is optional, and has not crashed.",
    ]


@pytest.mark.parametrize(
    ("ending", "running"),
    [({"ExecMainStatus": "1"}, {"model"}), ({"ExecMainStatus": "143"}, set()), ({"Result": "timeout"}, set())],
)
def test_an_optional_unit_comes_back_only_after_a_crash(host, ending, running):
    crash(host, host.serve(), **ending)
    restart(host, units=None, optional_units="model")
    assert host.running == running


def test_a_one_off_job_is_not_run_again(host):
    host.serve()
    host.add("warmup", running=False, Type="oneshot")
    assert left_down(host, units="model,warmup") == ["Unit warmup.service stays down: it runs only once."]


@pytest.mark.parametrize(("seconds", "warnings"), [(200, in_doubt("other", "model")), (201, [])])
def test_an_enabled_unit_that_was_stopped_must_have_run_beside_the_model_for_20_minutes(host, seconds, warnings):
    host.serve(enablement="enabled")
    other = host.add("other", enablement="enabled")
    host.sleep(seconds - 0.5)
    host.systemd.stop(other)
    assert left_down(host, units="model,other") == warnings


def test_a_sized_model_is_not_started_beside_one_of_unknown_size(host):
    host.serve(running=False)
    crash(host, host.serve("other"))
    assert left_down(host, optional_units=[{"name": "other", "memory": "90GiB"}]) == [
        "Unit other.service stays down: it may not fit beside model.service, whose size is not known."
    ]


def test_what_a_wrapper_holds_outside_its_cgroup_is_needed_again(host):
    host.add(outside={"gpu": 90}, ExecStop="stop", **WRAPPER)
    host.serve("other", running=False)
    assert left_down(host, units=["model", {"name": "other", "memory": "90GiB"}]) == no_room("other", 180, 6, 112)


def test_what_a_restart_would_leave_down_is_no_cause_for_one(host):
    model = host.serve()
    host.serve("other", running=False)
    host.options["units"] = [{"name": name, "memory": "90GiB"} for name in ("other", "model")]
    examined = host.does("examined")
    assert (examined["health"], examined["warnings"]) == ("ready", no_room("other", 180, 6, 112))
    host.systemd.stop(model)
    assert health(host) == ("unready", "Not ready: model.service is down.")
    host.spawn("cc", BUILD, anon=20)
    assert health(host) == ("stuck", f"Not ready, and a restart would not help. {no_room('other', 90, 6, 92)[0]}")


@pytest.fixture(params=[False, True], ids=["no container asks for a GPU", "the models ask for one"])
def project(host, monkeypatch, request):
    """A Compose project as `discover` lists it: a model and its proxy serve, after a spare and a set-up job."""
    docker = Docker(host, monkeypatch)
    host.options["workloads"] = [{"compose": "llm", "memory": "91GiB"}]
    for name, gpu in {"a-spare": 90, "init": 0, "model": 90, "proxy": 0}.items():
        docker.add(name, False, False, gpu=gpu, project="llm", asks_for_gpu=request.param and gpu > 0)
    for name, ending in {"a-spare": (137, False), "init": (0, True)}.items():
        docker.start(docker.containers[name])
        host.sleep(5)
        docker.stop(docker.containers[name], *ending)
    docker.start(docker.containers["model"])
    docker.start(docker.containers["proxy"])
    host.sleep(60)
    return docker


SET_ASIDE = "Container a-spare stays down: it was stopped while the rest of its project served."
FINISHED = "Container init stays down: it has finished."


def test_a_project_with_a_stopped_model_and_a_finished_job_serves(host, project):
    assert (health(host), serving(host), left_down(host)) == (("ready", "Ready."), "up", [SET_ASIDE, FINISHED])
    project.containers["a-spare"].since = None
    assert left_down(host) == ["Container a-spare stays down: it has never run.", FINISHED]
    restart(host)
    assert project.running == {"model", "proxy"}


@pytest.mark.parametrize(
    ("names", "by_itself", "state"),
    [
        ("model", True, "partial"),
        ("proxy", True, "partial"),
        ("proxy model", True, "down"),
        ("proxy model", False, "down"),
    ],
)
@pytest.mark.parametrize("memory", ["91GiB", None])
@pytest.mark.parametrize("spare_crashed", [False, True])
def test_what_served_in_a_project_comes_back_without_the_spare(
    host, project, names, by_itself, state, memory, spare_crashed
):
    host.options["workloads"][0]["memory"] = memory
    project.containers["a-spare"].was_stopped = not spare_crashed
    for name in names.split():
        project.stop(project.containers[name], 137, by_itself)
        host.sleep(10)
    assert (health(host), serving(host)) == (("unready", f"Not ready: container {names.split()[-1]} is down."), state)
    restart(host)
    assert (project.running, health(host)) == ({"model", "proxy"}, ("ready", "Ready."))


def test_a_model_that_crashed_before_its_proxy_was_restarted_comes_back(host, project):
    project.stop(project.containers["model"], 1, by_itself=True)
    host.sleep(60)
    host.does("claimed", "stopped", "restored")
    restart(host, token="second")
    assert project.running == {"model", "proxy"}


def test_a_spare_that_died_while_it_loaded_beside_the_model_stays_down(host, project):
    for name in ("a-spare", "model"):
        project.containers[name].asks_for_gpu = True
    spare = project.containers["a-spare"]
    spare.since, spare.until, spare.exit_code, spare.was_stopped = host.now - 30, host.now, 1, False
    assert left_down(host)[0] == (
        "Container a-spare stays down: it has no size of its own, and may not fit beside container model. "
        "If it does, list {container: a-spare, memory: SIZE}."
    )
    spare.gpu = 5
    host.options["workloads"].append({"container": "a-spare", "memory": "5GiB"})
    restart(host)
    assert project.running == {"a-spare", "model", "proxy"}


@pytest.mark.parametrize("by_itself", [False, True])
def test_a_proxy_does_not_serve_in_the_place_of_the_only_container_with_a_gpu(host, project, by_itself):
    for name in ("a-spare", "model"):
        project.containers[name].asks_for_gpu = True
    project.stop(project.containers["model"], 0, by_itself)
    host.sleep(60)
    assert health(host) == ("unready", "Not ready: container model is down.")
    restart(host)
    assert project.running == {"model", "proxy"}


def test_a_spare_stays_down_beside_a_unit_that_has_lost_its_engine(host):
    host.serve("spare", running=False)
    host.add("model")
    assert left_down(host, units="model,spare") == in_doubt("spare", "model")
    assert left_down(host, units=[{"name": "model", "memory": "1GiB"}, "spare"]) == []


def test_a_spare_stays_down_beside_a_container_that_has_lost_its_engine(host, project):
    spare, model = (project.containers[name] for name in ("a-spare", "model"))
    spare.asks_for_gpu = model.asks_for_gpu = True
    spare.exit_code, spare.was_stopped = 137, False
    project.stop(model)
    model.gpu = 0
    project.start(model)
    model.gpu = 90
    restart(host)
    assert project.running == {"model", "proxy"}


@pytest.mark.parametrize("depends_on", ["chat:service_started:false", ""])
def test_a_model_that_crashed_beside_a_small_one_comes_back_or_is_missed(host, monkeypatch, depends_on):
    docker = Docker(host, monkeypatch)
    host.options["workloads"] = [{"compose": "llm", "memory": "91GiB"}]
    for name, gpu, needs in (("chat", 85, ""), ("embed", 4, depends_on)):
        docker.start(docker.add(name, False, False, gpu=gpu, project="llm", asks_for_gpu=True, depends_on=needs))
    host.sleep(60)
    docker.stop(docker.containers["chat"], 137, by_itself=True)
    stuck = (
        "Not ready, and a restart would not help. Container chat stays down: it has no size of its own, and may not "
        "fit beside container embed. If it does, list {container: chat, memory: SIZE}."
    )
    assert health(host) == (("unready", "Not ready: container chat is down.") if depends_on else ("stuck", stuck))
    restart(host)
    assert docker.running == ({"chat", "embed"} if depends_on else {"embed"})


@pytest.mark.parametrize(("code", "seconds", "word"), [(1, 5, "ready"), (1, 3600, "unready"), (137, 5, "unready")])
def test_a_helper_that_failed_as_a_one_shot_would_is_no_cause_for_a_restart(host, project, code, seconds, word):
    project.containers["a-spare"].asks_for_gpu = project.containers["model"].asks_for_gpu = True
    project.start(init := project.containers["init"])
    host.sleep(seconds)
    project.stop(init, code, by_itself=True)
    examined, failed = (
        host.does("examined"),
        "Container init has failed. It may be a one-shot, so it causes no restart.",
    )
    assert (examined["health"], examined["warnings"]) == (word, [failed] * (word == "ready"))


def test_a_download_of_hours_has_finished_if_the_model_ran_on(host, project):
    project.containers["a-spare"].asks_for_gpu = project.containers["model"].asks_for_gpu = True
    project.start(init := project.containers["init"])
    host.sleep(7200)
    project.stop(init, 0, by_itself=True)
    host.sleep(60)
    assert (health(host), left_down(host)) == (("ready", "Ready."), [SET_ASIDE, FINISHED])


@pytest.mark.parametrize(("name", "code", "closes"), [("proxy", 0, True), ("proxy", 1, False), ("model", 0, False)])
def test_only_a_helper_may_finish_while_the_project_comes_back(host, project, name, code, closes):
    project.containers["model"].asks_for_gpu = True
    host.does("claimed", "stopped")
    host.after(1, lambda: project.stop(project.containers[name], code, by_itself=True))
    if closes:
        assert host.does("restored")["warnings"] == ["Container proxy has exited with 0, and stays down."]
    else:
        assert host.refuses("restored").startswith(f"Not restored: container {name} has exited with {code}.")
    assert (host.record is None, project.running) == (closes, {"model", "proxy"} - {name})


def test_a_project_that_was_only_created_stays_down_and_does_not_pass_for_serving(host, project):
    for container in project.containers.values():
        project.stop(container)
        container.since = None
    stuck = "Not ready, and a restart would not help. Container a-spare stays down: it has never run."
    assert (health(host), serving(host)) == (("stuck", stuck), "down")


def test_an_upgrade_in_place_of_a_project_that_is_down_tries_what_served(host, project):
    for name in ("proxy", "model"):
        project.stop(project.containers[name])
    host.files["/srv/c.yml"] = b"services: {}"
    host.does("claimed", "stopped", "tried", "proven", "committed", "restored", cutover=True, cutover_in_place=True)
    assert project.running == {"model", "proxy"}


def test_an_upgrade_in_place_is_refused_if_nothing_could_be_tried(host):
    host.serve(running=False)
    host.spawn("cc", BUILD, anon=20)
    assert host.refuses("claimed", cutover=True, cutover_in_place=True) == (
        "Nothing was stopped, since unit model.service stays down, and the upgrade could not be tried."
    )


def test_a_model_that_the_watchdog_has_seen_answer_is_past_loading_until_its_next_start(host):
    def seen():
        return health(host, ready=READY, holder="the watchdog")[0]

    model = host.serve()
    model.since = host.now - 5
    assert seen() == "ready"
    revision = host.state.revision
    assert (seen(), host.state.revision) == ("ready", revision)
    model.ready_after = 1e6
    assert seen() == "unready"
    host.sleep(1)
    model.since = host.now
    assert seen() == "starting"
