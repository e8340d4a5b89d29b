"""A cutover on one member: the trial, the commit, and each way back or forward."""

import pytest

from support.fake_docker import Docker
from support.fake_host import BUILD

DOWN, TRIAL = ("claimed", "stopped"), ("claimed", "stopped", "tried", "proven")
IN_PLACE = {"cutover_units": None, "cutover_in_place": True}
ENV, UNIT_FILE = "/etc/model.env", "/etc/systemd/system/model.service"


@pytest.fixture(autouse=True)
def new(host):
    host.options.update(cutover_units="new", cutover_rollback=[["undo"]])
    host.serve(enablement="enabled")
    return host.serve("new", running=False)


def serving(host):
    return host.running, {name[:-8] for name, unit in host.systemd.units.items() if unit.enablement == "enabled"}


OLD, NEW = ({"model"}, {"model"}), ({"new"}, {"new"})


def test_it_cuts_over_and_then_has_nothing_to_do(host):
    assert host.does("compared")["current"] is False
    assert host.does(*TRIAL, "committed", "committed", "restored")["msg"] == "Cut over to new.service."
    assert (serving(host), host.ran, host.lowest, host.does("compared")["current"]) == (NEW, [], 22, True)
    assert host.gate().occupant.name == "new.service"


@pytest.mark.parametrize(
    "change",
    [
        ("new", "enablement", "disabled"),
        ("new", "state", "failed"),
        ("model", "enablement", "enabled"),
        ("model", "state", "active"),
    ],
)
def test_it_is_not_current_unless_only_the_new_units_run_and_are_enabled(host, change):
    host.does(*TRIAL, "committed", "restored")
    setattr(host.systemd.units[f"{change[0]}.service"], *change[1:])
    assert host.does("compared")["current"] is False


@pytest.mark.parametrize("recover", ["role", "deadline", "boot"])
@pytest.mark.parametrize("committed", [False, True])
def test_every_recovery_goes_back_before_the_commit_and_forward_after_it(host, recover, committed):
    host.does(*TRIAL, *["committed"] * committed)
    {"role": lambda: host.does("restored"), "deadline": host.pass_the_deadline, "boot": host.reboot}[recover]()
    host.idle(5)
    assert (serving(host), host.ran, host.record) == (NEW if committed else OLD, [] if committed else ["undo"], None)
    assert host.lowest == 22


def test_a_rollback_puts_back_what_starts_at_boot(host, new):
    host.does(*TRIAL)
    new.enablement, host.systemd.units["model.service"].enablement = "enabled", "disabled"
    assert (host.does("restored")["msg"], serving(host)) == ("Rolled back to model.service.", OLD)


@pytest.mark.parametrize(("unit", "enablement"), [("new", "enabled"), ("model", "disabled")])
def test_it_also_puts_back_one_link_alone(host, unit, enablement):
    host.does(*TRIAL)
    host.systemd.units[f"{unit}.service"].enablement = enablement
    host.does("restored")
    assert serving(host) == OLD


@pytest.mark.parametrize(
    "change", [("more", "enablement", "disabled"), ("more", "state", "failed"), ("spare", "state", "active")]
)
def test_one_unit_of_several_keeps_it_from_being_current(host, change):
    host.options.update(units="model spare", cutover_units="new more")
    host.add("spare")
    host.add("more", running=False)
    host.does(*TRIAL, "committed", "restored")
    assert host.does("compared")["current"] is True
    setattr(host.systemd.units[f"{change[0]}.service"], *change[1:])
    assert host.does("compared")["current"] is False


def test_a_unit_that_comes_back_is_no_longer_retired(host):
    host.does(*TRIAL, "committed", "restored")
    assert [unit.name for unit in host.state.retired] == ["model.service"]
    host.does(*TRIAL, "committed", "restored", token="back", cutover_units="model")
    assert ([unit.name for unit in host.state.retired], serving(host)) == (["new.service"], OLD)


def test_after_the_commit_the_host_leaves_the_caller_ten_seconds_and_keeps_the_new_probe(host, new):
    host.does(*TRIAL, "committed", cutover_ready={"argv": ["ready", "new"], "timeout": 30})
    host.idle(9)
    assert host.record.phase == "committing"
    new.ready_after = 1000
    assert host.refuses("restored").startswith("Not ready within 30s: ready exited 1.")


def test_where_systemd_does_not_say_that_the_old_units_still_start_and_it_is_logged(host):
    host.does(*TRIAL)
    host.failing.add("is-enabled")
    host.pass_the_deadline()
    host.idle(30)
    assert (host.running, host.ran) == ({"model"}, ["undo"])
    assert host.journal == [
        "Restored model.service.",
        "What starts at boot could not be put back as it was: systemctl did not end within 1m",
    ]


@pytest.mark.parametrize("version", [252, 255])
@pytest.mark.parametrize("step", ["proven", "committed"])
def test_a_new_unit_whose_file_has_gone_is_not_committed(host, new, version, step):
    host.systemd.version = version
    host.does(*TRIAL)
    new.enablement = "not-found"
    assert host.refuses(step) == "A reboot would not start the new workloads: the file of new.service is gone."
    host.does("restored")
    assert serving(host) == OLD


def test_one_that_goes_after_the_commit_fails_the_restore_and_disables_nothing(host, new):
    host.does(*TRIAL, "committed")
    new.enablement = "not-found"
    assert host.refuses("restored") == (
        "The new workloads serve, but a reboot would not yet start them: the file of new.service is gone."
    )
    assert serving(host) == ({"new"}, {"model"})
    new.enablement = "disabled"
    host.idle(31)
    assert serving(host) == NEW


@pytest.mark.parametrize("failing", ["stop", "the units"])
def test_the_old_units_never_start_beside_the_new_or_where_that_is_unread(host, failing):
    host.does(*TRIAL)
    host.failing.add(failing)
    assert (
        host.refuses("restored")
        == "The new unit new.service has not stopped. The workloads stay down; force starts them as they are."
    )
    host.failing.clear()
    host.does("restored")


@pytest.mark.parametrize("step", ["cleared", "tried"])
def test_a_leftover_in_shared_memory_keeps_new_units_of_unknown_size_down(host, step):
    host.does(*DOWN)
    host.tmpfs["/dev/shm/x"] = 50
    start = host.now
    assert host.refuses(step) == (
        "The new workloads stay down: they need 90.0 GiB plus 6.0 GiB of headroom, "
        "and the host has 62.0 GiB available. "
        "Memory is held by the file /dev/shm/x with 50.0 GiB. They are taken to be as large as the old ones, since "
        "cutover_units declares no memory for new.service."
    )
    assert (host.running, round(host.now - start)) == (set(), 120)


@pytest.mark.parametrize(("declared", "left", "fits"), [(56, 50, True), (57, 50, False), (119, 0, True)])
def test_a_declared_size_counts_instead(host, new, declared, left, fits):
    host.options["cutover_units"], new.holds = [{"name": "new", "memory": f"{declared}GiB"}], {"gpu": 40}
    host.does(*DOWN)
    host.tmpfs["/dev/shm/x"] = left
    assert host.call("tried")["done"] == fits


def test_new_units_that_declare_more_than_the_host_has_stop_nothing(host):
    host.options["cutover_units"] = [{"name": "new", "memory": "121GiB"}]
    assert (host.call("claimed")["msg"], serving(host)) == (
        "Nothing was stopped, since the new workloads declare 121.0 GiB of memory, and the host has 120.0 GiB in all. "
        "Correct cutover_units.",
        OLD,
    )
    host.options["cutover_units"] = [{"name": "new", "memory": "120GiB"}]
    assert host.call("claimed")["done"]


def test_the_bodys_work_is_ended_once_before_the_trial(host):
    host.does(*DOWN, "working", cleanup=[["tidy"]])
    pid = host.spawn("python", BUILD, gpu=1)
    host.after(10, lambda: host.end(pid))
    assert host.does("cleared")["msg"] == "There is room for new.service."
    host.does("tried", "cleared", "tried", "restored")
    assert host.ran == ["tidy", "undo"]


def test_after_the_commit_the_new_units_need_their_own_size_and_not_the_old_ones(host, new):
    new.holds = {"gpu": 30}
    host.does(*TRIAL, "committed")
    host.systemd.stop(new)
    host.in_transit = 77
    assert "they need 30.0 GiB" in host.refuses("restored")
    host.in_transit = 76
    host.does("restored")


def test_new_units_with_probes_of_their_own_start_one_at_a_time(host, new):
    host.options["cutover_units"] = [{"name": "new", "ready": {"argv": ["ready", "new"]}}, "api"]
    host.add("api", running=False)
    new.ready_after = 50
    host.does(*DOWN, "tried")
    assert (host.call("proven", patience=10)["pending"], host.running) == (True, {"new"})
    host.does("proven")
    assert host.running == {"new", "api"}
    host.systemd.stop(new)
    assert host.refuses("proven").startswith("The new workloads did not stay up: new.service is inactive.")


def test_a_failed_trial_or_probe_is_final(host, new):
    new.ready_after = 500
    host.does(*DOWN, "tried")
    probe = {"argv": ["ready", "new"], "timeout": 20}
    assert (
        host.call("proven", cutover_ready=probe, patience=15)["msg"] == "Not ready yet, with 5s left: ready exited 1."
    )
    refusals = [host.refuses(step, cutover_ready=probe) for step in ("proven", "committed")]
    assert [each.partition("\n")[0] for each in refusals] == ["Not ready within 20s: ready exited 1."] * 2


@pytest.mark.parametrize("commit", [False, True])
def test_what_a_new_unit_conflicts_with_returns_with_a_rollback_and_is_warned_of(host, new, commit):
    new.properties["Conflicts"] = "exporter.service model.service"
    host.add("exporter")
    assert host.does("claimed")["warnings"] == [
        "Unit exporter.service conflicts with the new workloads, so only a rollback starts it again."
    ]
    assert host.does("stopped")["warnings"] == []
    host.does("tried", "proven", *["committed"] * commit, "restored")
    assert host.running == ({"new"} if commit else {"model", "exporter"})


def test_refusals(host, new):
    assert host.refuses("claimed", cutover_units="nope").startswith(
        "Unit nope.service of cutover_units does not exist."
    )
    new.properties["Also"] = "model.service"
    assert host.refuses("claimed").startswith("Unit new.service has Also=model.service")
    new.properties, new.enablement = {}, "static"
    assert host.does("claimed", check_mode=True)["warnings"] == [
        "Unit new.service has no [Install] section, so it will not start at boot by itself."
    ]
    host.does("vacated", cutover_units=None)
    assert host.refuses("tried") == "This host was claimed for a vacate, and not for a cutover."


@pytest.mark.parametrize("rolled_back", [False, True])
def test_a_member_follows_a_peer_that_has_committed(host, rolled_back):
    host.does(*TRIAL, *["restored"] * rolled_back)
    anyone = {"token": None, "any_token": True, "cutover_units": None}
    assert (
        host.does("started", roll_forward=["t"], check_mode=True, **anyone)["msg"]
        == "Would roll forward to new.service."
    )
    host.does("prepared", "started", "restored", roll_forward=["t"], **anyone)
    assert (serving(host), host.state.committed, host.record) == (NEW, "t", None)


def test_if_the_new_units_no_longer_start_it_returns_to_the_old(host, new):
    host.does(*TRIAL, "started")
    new.dies_after = 0
    host.refuses("started", roll_forward=["t"])
    assert host.refuses("restored", roll_forward=["t"]).startswith("The pair is still split: new.service could not")
    assert (serving(host), host.record) == (OLD, None)


def test_a_member_follows_a_peer_that_has_committed_though_its_own_probe_failed(host, new):
    new.ready_after = 500
    host.does(*DOWN, "tried")
    host.refuses("proven", cutover_ready={"argv": ["ready", "new"], "timeout": 20})
    assert (host.does("restored", roll_forward=["t"])["msg"], serving(host)) == ("Cut over to new.service.", NEW)


def test_it_follows_after_a_reboot_too_where_its_own_commit_is_refused(host):
    host.does(*TRIAL)
    host.reboot()
    assert host.refuses("committed") == "The host has rebooted since it was claimed, and is restoring itself."
    assert (host.does("restored", roll_forward=["t"])["msg"], serving(host)) == ("Cut over to new.service.", NEW)


def test_another_token_cannot_commit_the_trial(host):
    host.does(*TRIAL)
    assert host.refuses("committed", token="u").startswith("Occupied by a vacate, open until 05:23:20.")
    assert (host.state.committed, host.does("committed")["committed"]) == (None, "t")


def test_taking_a_cutover_up_again_is_a_change_under_a_token_of_its_own(host):
    host.does(*TRIAL, "restored")
    assert (host.does("started", roll_forward=["t"], check_mode=True)["changed"], serving(host)) == (True, OLD)
    assert host.does("started", roll_forward=["t"])["token"] == "t-2"


@pytest.mark.parametrize(
    ("steps", "options", "msg"),
    [(DOWN, {"cutover_units": None}, "Restored model.service."), (TRIAL, {}, "Rolled back to model.service.")],
)
def test_a_later_record_is_restored_and_not_taken_for_the_cutover_that_a_peer_committed(host, steps, options, msg):
    host.does(*TRIAL, "restored")
    host.does(*steps, token="u", **options)
    assert (host.does("restored", token="u", roll_forward=["t"])["msg"], serving(host)) == (msg, OLD)


def test_an_upgrade_in_place_that_was_rolled_back_cannot_follow_its_peer(host):
    host.options.update(IN_PLACE)
    host.does(*TRIAL, "restored")
    host.does("prepared", "fenced", "started", roll_forward=["t"])
    assert host.refuses("restored", roll_forward=["t"]) == (
        "The pair is split: a peer has committed the upgrade in place, and this member has rolled it back. "
        "Run the cutover again."
    )


def test_a_new_unit_that_a_peer_has_started_since_the_clearing_is_no_occupant(host, new):
    host.options["cutover_units"] = "new api"
    host.add("api", running=False)
    host.does(*DOWN, "cleared")
    host.systemd.start(new)
    assert (host.does("tried")["msg"], host.running) == ("Started new.service, api.service.", {"new", "api"})


def test_one_that_the_body_has_started_before_the_clearing_is(host, new):
    host.does(*DOWN)
    host.systemd.start(new)
    assert host.refuses("tried").startswith("Still occupied 2m after the stop by unit new.service")


def test_memory_that_is_taken_after_the_clearing_keeps_the_new_units_down(host):
    host.does(*DOWN, "cleared")
    host.tmpfs["/dev/shm/x"] = 50
    assert host.refuses("tried").startswith("The new workloads stay down: they need 90.0 GiB")
    assert host.running == set()


def test_new_units_that_cannot_be_looked_up_stop_nothing(host):
    host.failing.add("new.service")
    assert (host.refuses("claimed"), serving(host)) == (
        "Could not read this host: systemctl did not end within 1m. It counts as taken until it can be read.",
        OLD,
    )
    host.failing.clear()
    host.does("claimed")


def test_an_upgrade_in_place_tries_a_unit_that_came_up_between_the_claim_and_the_stop(host):
    host.options.update(IN_PLACE, units="model api")
    api = host.add("api", running=False)
    host.does("claimed")
    host.systemd.start(api)
    host.does("stopped", "tried")
    assert host.running == {"model", "api"}


def test_it_tries_a_model_that_is_down_where_only_its_timer_runs(host):
    host.options.update(IN_PLACE, units="model model.timer")
    host.systemd.stop(host.systemd.units["model.service"])
    host.add("model.timer", Triggers="model.service")
    host.does(*DOWN, "tried")
    assert host.running == {"model"}


def test_a_model_that_the_upgrade_revived_is_known_to_fit_once_it_is_committed(host):
    host.options.update(IN_PLACE)
    model = host.systemd.units["model.service"]
    host.systemd.stop(model)
    model.holds = {"gpu": 111}
    host.does(*TRIAL, "committed")
    host.systemd.stop(model)
    assert (host.does("restored")["msg"], host.running) == ("Upgraded model.service.", {"model"})


def test_a_rollback_from_other_units_puts_the_files_back_too(host):
    host.files[ENV] = b"old"
    host.does(*DOWN, cutover_files=[ENV])
    host.files[ENV] = b"new"
    host.does("tried", "restored")
    assert (host.files[ENV], serving(host)) == (b"old", OLD)


def test_check_mode_finds_a_file_that_cannot_be_saved_but_only_as_root(host):
    host.options["cutover_files"] = [ENV]
    host.failing.add(ENV)
    assert host.refuses("claimed", check_mode=True) == (
        f"{ENV} of cutover_files cannot be saved: Input/output error. Nothing was stopped."
    )
    host.user = 1000
    assert host.does("claimed", check_mode=True)["msg"] == "Would stop model.service."


def test_a_reload_that_could_take_the_gpu_from_a_tolerated_container_stops_nothing(host):
    host.options.update(IN_PLACE, tolerate=[{"name": "notebook", "max_memory": "2GiB"}])
    host.spawn("notebook", f"/system.slice/docker-{'a' * 64}.scope", gpu=1)
    assert host.refuses("claimed", cutover_files=[UNIT_FILE]) == (
        "Nothing was stopped: a file of cutover_files is a unit's, and the reload that it needs could take the GPU "
        "from GPU process notebook (pid 101, user root, container aaaaaaaaaaaa). Stop that container first."
    )
    host.does("claimed", cutover_files=[ENV])


def test_a_reload_that_fails_starts_nothing(host):
    host.options.update(IN_PLACE, cutover_files=[UNIT_FILE])
    host.does(*DOWN)
    host.failing.add("daemon-reload")
    assert (host.refuses("tried"), host.running) == (
        "The changed files could not take effect: systemctl did not end within 2m.",
        set(),
    )


def test_the_rollback_commands_run_once_however_often_the_restore_is_tried(host):
    host.does(*TRIAL)
    host.tmpfs["/dev/shm/x"] = 20
    host.refuses("restored")
    host.tmpfs.clear()
    host.does("restored")
    assert (host.ran, serving(host)) == (["undo"], OLD)


def test_what_starts_at_boot_is_switched_once(host):
    host.does(*TRIAL, "committed", "started")
    host.failing.add("is-enabled")
    assert (host.does("restored")["msg"], serving(host)) == ("Cut over to new.service.", NEW)


def test_in_a_rollback_the_fence_leaves_the_new_units_their_time_to_stop(host, new):
    host.does(*TRIAL, fence=True)
    new.stop_takes = 999
    assert (
        host.refuses("restored")
        == "The new unit new.service has not stopped. The workloads stay down; force starts them as they are."
    )
    host.idle(1)
    assert host.said_by_the_fence() == []


def test_an_old_unit_that_got_past_the_fence_still_needs_room_in_a_rollback(host):
    host.does(*TRIAL, fence=True)
    host.tmpfs["/dev/shm/x"] = 20
    host.systemd.units["model.service"].state = "active"
    assert host.refuses("restored").startswith("The workloads stay down: they need 90.0 GiB")
    assert host.running == set()


def container(docker, name, policy, **traits):
    """The test lists it, on one side of the cutover or the other."""
    docker.add(name, listed=False, gpu=10, policy=policy, **traits)


@pytest.fixture
def docker(host, monkeypatch):
    docker = Docker(host, monkeypatch)
    docker.daemon.enablement = "enabled"
    host.systemd.stop(host.systemd.units["model.service"])
    host.options.update(units=None, cutover_units=None, workloads="container=old", cutover_workloads="container=next")
    container(docker, "old", "always")
    return docker


def test_a_commit_gives_the_new_container_its_own_restart_policy_and_the_old_one_none(host, docker):
    container(docker, "next", "always", running=False)
    host.does(*TRIAL)
    assert docker.updates[-1] == ("always", "stopped")
    host.does("committed", "restored")
    assert (docker.running, docker.policies) == ({"next"}, {"old": "no", "next": "always"})


def test_a_rollback_leaves_no_policy_that_would_start_the_new_container_at_boot(host, docker):
    container(docker, "next", "always", running=False)
    host.does(*TRIAL)
    assert host.does("restored")["warnings"] == [
        "Container next keeps the restart policy no, where it had always, so that no boot starts it."
    ]
    assert (docker.running, docker.policies) == ({"old"}, {"old": "always", "next": "no"})


def test_it_gives_back_one_under_which_a_stopped_container_stays_down(host, docker):
    container(docker, "next", "unless-stopped", running=False)
    assert host.does(*TRIAL, "restored")["warnings"] == []
    assert (docker.running, docker.policies) == ({"old"}, {"old": "always", "next": "unless-stopped"})


def test_a_new_container_that_ran_before_comes_back_with_its_policy(host, docker):
    container(docker, "next", "always")
    assert host.does(*TRIAL, "restored")["warnings"] == []
    assert (docker.running, docker.policies) == ({"old", "next"}, {"old": "always", "next": "always"})


def test_a_container_that_a_retired_unit_ran_does_not_get_its_policy_back(host, docker):
    container(docker, "next", "always", running=False)
    host.add("wrapper", enablement="enabled", ExecStart="docker start -a old")
    host.does(*TRIAL, "committed", "restored", units="wrapper")
    assert (docker.running, docker.policies) == ({"next"}, {"old": "no", "next": "always"})


@pytest.mark.parametrize(("declared", "fits"), [(56, True), (57, False)])
def test_the_declared_size_of_a_project_counts_once(host, docker, declared, fits):
    host.options["cutover_workloads"] = [{"compose": "stack", "memory": f"{declared}GiB"}]
    for name in ("api", "engine"):
        container(docker, name, "no", running=False, project="stack")
    host.does(*DOWN)
    host.tmpfs["/dev/shm/x"] = 50
    assert (host.call("tried")["done"], docker.running) == (fits, {"api", "engine"} if fits else set())


def test_a_project_is_tried_on_the_image_that_the_body_pulled_and_rolled_back_to_the_old_one(host, docker):
    docker.stop(docker.containers["old"])
    container(docker, "api", "no", project="stack")
    host.options.update(IN_PLACE, workloads="compose=stack", cutover_workloads=None)
    host.does(*DOWN)
    docker.tagged = "sha256:new"
    host.does("tried")
    assert (docker.running, docker.image) == ({"api"}, "sha256:new")
    host.does("restored")
    assert (docker.running, docker.image) == ({"api"}, "sha256:old")


@pytest.mark.parametrize(("new", "deferred"), [({}, False), ({"ready": {"argv": ["true"]}}, True)])
def test_a_trial_of_units_may_stop_short_only_at_a_probe(host, new, deferred):
    host.serve()
    host.serve("next", running=False)
    assert host.does("compared", cutover_workloads=[{"unit": "next", **new}])["deferred"] == deferred
