"""What a record obliges the host to do is stored first, outlasts later claims, and is named if it is lost."""

import json

import pytest

from support.fake_docker import Docker

PLAN = "/var/lib/gpufleet/restore-t.json"
UNREADABLE, DAMAGED = f"{PLAN} cannot be read (Input/output error)", f"{PLAN} is missing or damaged"
STAY_DOWN = "The workloads stay down; force starts them as they are."
DRAIN = {"begin": [["out"]], "end": [["in"]]}


def edit(host, **options):
    stored = json.loads(host.files[PLAN])
    host.files[PLAN] = json.dumps({**stored, "options": {**stored["options"], **options}}).encode()


def skipped(host):
    return [msg for event, _who, msg in host.events if event == "skipped"]


def left_alone(host):
    host.pass_the_deadline()
    host.idle(120, pace=2)


class TestLaterClaims:
    def test_a_container_that_a_second_hold_lists_is_fenced_and_comes_back(self, host, monkeypatch):
        docker = Docker(host, monkeypatch)
        docker.add("first")
        host.does("claimed", "stopped", hold=True, holder="ops")
        second = docker.add("second", auto_remove=True, entry={"start": ["/bin/true", "second", "1"]})
        host.options["workloads"] = host.options["workloads"][1:]
        host.does("claimed", "stopped", hold=True, holder="ops", token="again")
        docker.start(second)
        host.idle(3)
        assert (docker.running, host.said_by_the_fence()) == (
            set(),
            ["Stopping container second, which something has started."],
        )
        left_alone(host)
        assert (docker.running, host.outcome) == ({"first", "second"}, ("restored", "deadline"))

    @pytest.mark.parametrize("running", [True, False])
    def test_a_unit_that_a_second_claim_lists_cannot_start(self, host, model, running):
        host.does("vacated", fence=True)
        late = host.serve("late", 5, running=running)
        host.does("vacated", units="model late")
        host.systemd.start(late)
        assert (host.running, late.job) == (set(), True)
        left_alone(host)
        assert host.running == {"model", *["late"] * running}
        assert [path for path in host.files if "gpufleet-" in path] == []

    def test_a_second_claim_can_add_the_fence_and_the_reboot(self, host, model):
        host.does("vacated", deadline="8h")
        host.does("vacated", reboot=True)
        host.systemd.start(model)
        assert host.running == set()
        host.reboot()
        host.idle(60)
        assert (host.running, round(host.record.seconds_left(host.moment()) / 3600)) == (set(), 8)

    def test_the_policy_of_a_stopped_container_that_a_second_claim_lists_is_set_aside(self, host, monkeypatch):
        docker = Docker(host, monkeypatch)
        docker.add("first")
        host.does("vacated")
        docker.add("spare", running=False, policy="always")
        host.does("vacated")
        assert docker.policies["spare"] == "no"
        left_alone(host)
        assert (docker.running, docker.policies["spare"]) == ({"first"}, "always")

    @pytest.mark.parametrize(
        ("again", "ran"),
        [({"start_units": "builder"}, ["tidy"]), ({"cleanup": [["sweep"], ["tidy"]]}, ["tidy", "sweep"])],
    )
    def test_each_bodys_cleanup_is_kept_and_runs_once(self, host, model, again, ran):
        host.add("builder", running=False)
        host.does("vacated", cleanup=[["tidy"]])
        host.does("vacated", **again)
        left_alone(host)
        assert (host.ran, host.running) == (ran, {"model"})

    def test_a_drain_that_was_never_begun_is_never_ended(self, host, model):
        host.does("vacated", drain=DRAIN)
        host.does("vacated", drain={"begin": [["out2"]], "end": [["in2"]]})
        left_alone(host)
        assert host.ran == ["out", "in"]

    def test_a_plan_that_cannot_be_read_is_not_written_over(self, host, model):
        host.does("vacated", cleanup=[["tidy"]])
        host.failing.add(PLAN)
        assert host.refuses("claimed") == f"The way back could not be stored in {PLAN}: Input/output error."
        host.failing.clear()
        host.does("claimed")
        left_alone(host)
        assert host.ran == ["tidy"]

    def test_a_claim_names_what_a_damaged_plan_has_lost(self, host, model):
        host.does("vacated", cleanup=[["tidy"]])
        edit(host, cleanup=7)
        lost = f"The stored cleanup is lost, since {DAMAGED}. Only this call's counts."
        assert host.does("vacated", cleanup=[["sweep"]])["warnings"] == [lost]
        left_alone(host)
        assert (host.ran, skipped(host)) == (["sweep"], [])

    def test_it_is_roots_alone_and_has_no_option_of_the_call(self, host, model):
        host.does("vacated", cleanup=[["tidy"]], subject="a", owned_by="a", force=True, stable_for=0)
        options = {"units": [{"name": "model"}], "stable_for": 0, "cleanup": [["tidy"]]}
        assert (json.loads(host.files[PLAN]), host.modes[PLAN]) == ({"version": 1, "options": options}, 0o600)


class TestLosses:
    OPTIONS = {"cleanup": [["tidy"]], "drain": DRAIN, "ready": {"argv": ["ready", "model"]}}  # noqa: RUF012

    @pytest.mark.parametrize("cause", [UNREADABLE, DAMAGED])
    def test_each_is_named_and_the_units_come_back(self, host, model, cause):
        host.does("vacated", **self.OPTIONS)
        host.failing.add(PLAN) if cause == UNREADABLE else host.files.update({PLAN: b"{"})
        left_alone(host)
        assert (host.running, host.ran, host.record) == ({"model"}, ["out"], None)
        assert skipped(host) == [
            f"The cleanup is lost and was not run, since {cause}.",
            f"The drain's end is lost, and this member must be put back in service by hand, since {cause}.",
            f"The restore goes on without the stored units, ready, since {cause}.",
        ]

    @pytest.mark.parametrize("bad", ["soon", 5, [5], {"url": "SECRET"}])
    @pytest.mark.parametrize("key", ["ready", "cleanup", "drain", "tolerate"])
    def test_one_bad_key_costs_no_other(self, host, model, key, bad):
        model.ready_after = 50
        host.does("vacated", **self.OPTIONS)
        edit(host, **{key: bad})
        result = host.does("restored")
        assert host.ran == ["out", *["tidy"] * (key != "cleanup"), *["in"] * (key != "drain")]
        assert (host.now >= model.since + 50) == (key != "ready")
        assert [key in each and each.endswith(f"since {DAMAGED}.") for each in result["warnings"]] == [True]
        assert skipped(host) == result["warnings"]

    def test_one_bad_entry_costs_no_other(self, host, monkeypatch):
        docker = Docker(host, monkeypatch)
        docker.add("llm", auto_remove=True, entry={"start": ["/bin/true", "llm", "1"]})
        host.does("vacated")
        edit(host, workloads=[{"newer": "kind"}, *host.options["workloads"]])
        left_alone(host)
        assert (docker.running, skipped(host)) == (
            {"llm"},
            [f"The restore goes on without the stored workloads, since {DAMAGED}."],
        )

    def test_what_a_caller_brings_is_not_lost(self, host, model):
        host.does("vacated", **self.OPTIONS)
        del host.files[PLAN]
        assert (host.does("restored", **self.OPTIONS)["warnings"], host.ran) == ([], ["out", "tidy", "in"])

    @pytest.mark.parametrize("kind", [{"cutover_in_place": True}, {"cutover_units": "new"}])
    @pytest.mark.parametrize("rollback", [[["undo"]], None])
    def test_a_lost_rollback_blocks_until_it_can_be_read(self, host, model, kind, rollback):
        host.serve("new", running=False)
        host.does("claimed", "stopped", "tried", cutover_rollback=rollback, **kind)
        host.failing.add(PLAN)
        left_alone(host)
        if rollback:
            lost = f"The commands of cutover_rollback are lost and were not run, since {UNREADABLE}."
            assert (host.running, host.record.problem) == (set(), f"{lost} {STAY_DOWN}")
            host.failing.clear()
            host.idle(300, pace=5)
        assert (host.running, host.ran, host.outcome[0]) == ({"model"}, ["undo"] * bool(rollback), "rolled_back")


class TestRollbacks:
    @pytest.fixture(autouse=True)
    def failing(self, host, model):
        host.options.update(cutover_rollback=[["remove"], ["remake"], ["label"]], fence=True)
        host.exits["remake"] = 1

    def test_one_that_fails_in_place_blocks_and_goes_on_where_it_failed(self, host, model):
        host.does("claimed", "stopped", "tried", cutover_in_place=True)
        answer = host.call("restored", waited=0)
        assert (answer["pending"], answer["msg"]) == (False, f"The rollback command remake exited 1. {STAY_DOWN}")
        host.systemd.start(model)
        assert (host.running, host.record.undo) == (set(), ("stop_successors", "remake_old_version", "reset_boot"))
        host.exits.clear()
        host.idle(40)
        assert (host.ran, host.running) == (["remove", "remake", "remake", "label"], {"model"})
        assert host.outcome[0] == "rolled_back"

    def test_force_starts_what_is_there_and_says_so(self, host):
        host.does("claimed", "stopped", "tried", cutover_in_place=True)
        assert host.does("restored", force=True)["warnings"] == ["The rollback command remake exited 1."]
        assert (host.running, skipped(host)) == ({"model"}, ["The rollback command remake exited 1."])

    def test_beside_old_units_that_are_still_there_it_only_warns(self, host):
        host.serve("new", running=False)
        host.does("claimed", "stopped", "tried", cutover_units="new")
        assert host.does("restored")["warnings"] == ["The rollback command remake exited 1."]
        assert (host.ran, host.running) == (["remove", "remake", "label"], {"model"})

    def test_a_boot_before_its_end_does_not_leave_the_new_unit_running(self, host):
        new = host.serve("new", 5, running=False)
        host.does("claimed", "stopped", "tried", cutover_units="new", fence=False)
        new.enablement = "enabled"
        host.failing.add(PLAN)
        left_alone(host)
        host.failing.clear()
        host.reboot()
        host.idle(10)
        assert (host.running, new.enablement) == ({"model"}, "disabled")
