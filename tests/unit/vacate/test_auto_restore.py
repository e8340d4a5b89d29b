"""The host's own restore, and the record that it keeps."""

import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Ledger
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate import auto_restore
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.auto_restore import AutoRestorer
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.restore import Restore
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.registry import Workloads
from support.fake_host import BUILD, WANTED_AT_BOOT

STATE, SPARE = "/var/lib/gpufleet/vacate.json", "/run/gpufleet/vacate.spare"
UNIT = "gpufleet-restore-t.service"
OPTIONS = "/var/lib/gpufleet/restore-t.json"


@pytest.fixture(autouse=True)
def model(host):
    return host.serve()


def ours(host):
    return sorted(path for path in host.files if "gpufleet" in path)


def test_it_restores_at_the_deadline_and_leaves_only_the_state(host):
    host.does("vacated", deadline=100)
    assert [host.modes[path] for path in (OPTIONS, STATE)] == [0o600, 0o644]
    host.idle(99)
    assert host.running == set()
    host.idle(6)
    assert (host.running, host.outcome, host.journal) == (
        {"model"},
        ("restored", "deadline"),
        ["Restored model.service."],
    )
    assert (ours(host), host.systemd.units[UNIT].is_up) == ([STATE], False)
    assert host.refuses("restored") == (
        "This vacate was restored by the host at its deadline, so the work did not have the host to itself."
    )


@pytest.mark.parametrize("soft", [False, True])
def test_a_boot_restores_at_once_also_a_soft_one(host, soft):
    host.does("vacated")
    host.reboot(soft)
    host.idle(1)
    assert (host.running, host.outcome) == ({"model"}, ("restored", "boot"))


def test_a_restart_of_the_unit_is_no_boot(host):
    host.systemd.add("sysinit.target")
    host.does("vacated")
    host.restart_restorers()
    host.idle(10)
    assert host.record.phase == "vacated"


def test_after_a_boot_the_vacate_cannot_go_on(host):
    host.does("claimed")
    host.reboot()
    assert host.refuses("stopped") == "The host has rebooted since it was claimed, and is restoring itself."


def test_it_logs_every_failure_and_backs_off(host):
    host.does("vacated", deadline=1)
    host.spawn("python", BUILD, gpu=60)
    counts = []
    for seconds in (2, 2, 4, 8, 16, 32, 60, 60):
        host.idle(seconds)
        counts.append(len(host.journal))
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8]
    assert all(line.startswith("The workloads stay down: ") for line in host.journal)


def test_a_failing_unit_is_tried_less_and_less_often_up_to_an_hour(host, model):
    host.does("vacated", deadline=1)
    model.dies_after = 0
    host.idle(12_000, pace=30)
    starts = [at for what, name, at in host.systemd.log if (what, name) == ("start", "model.service")]
    gaps = [round(later - earlier) for earlier, later in itertools.pairwise(starts)]
    assert gaps == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]


def test_state_that_cannot_be_read_at_boot_is_logged_and_tried_again(host):
    host.does("vacated")
    host.reboot()
    host.failing.add(STATE)
    host.idle(13)
    assert host.journal == [f"The restore is held up: {STATE} could not be read: Input/output error"] * 3
    host.failing.clear()
    host.idle(2)
    assert host.running == {"model"}


def test_a_damaged_file_is_never_overwritten_and_the_units_return(host):
    host.does("vacated", deadline=10)
    host.idle(1)
    host.files[STATE] = b"junk"
    host.idle(20)
    assert (host.running, host.files[STATE], ours(host)) == ({"model"}, b"junk", [STATE])
    assert [line.partition(";")[0] for line in host.journal] == [
        *[f"Going on from the record as it was last read: {STATE} is damaged"] * 2,  # The fence says so too.
        "Restored model.service.",
    ]


def test_a_file_that_was_moved_aside_is_put_back(host):
    host.does("vacated")
    host.idle(1)
    del host.files[STATE]
    host.idle(1)
    assert host.does("restored")["restored"] == ["model.service"]


@pytest.mark.parametrize("options", [b"junk", json.dumps({"options": {"deadline": "soon"}}).encode()])
def test_it_restores_without_its_options(host, options):
    host.does("vacated")
    host.files[OPTIONS] = options
    host.pass_the_deadline()
    assert host.running == {"model"}


def test_it_never_forces_and_does_without_the_pynvml_of_another_python(host):
    host.unified = False
    host.systemd.stop(host.systemd.units["model.service"])
    host.serve(size=70)
    host.does("vacated", force=True)
    host.files[OPTIONS] = host.files[OPTIONS].replace(b'"force"', b'"gpu_source": "nvml", "force"')
    pid = host.spawn("python", BUILD, gpu=60)
    host.pass_the_deadline()
    assert host.running == set()
    host.end(pid)
    host.idle(2)
    assert host.running == {"model"}


@pytest.mark.parametrize("blocked", [False, True])
def test_with_every_disk_full_the_cleanup_runs_once_and_the_record_closes_when_there_is_space(host, blocked):
    host.does("vacated", cleanup=[["tidy"]])
    host.full = {"/var", "/run"}
    host.tmpfs["/dev/shm/x"] = 50 * blocked
    host.pass_the_deadline()
    host.idle(100)
    host.tmpfs.clear()
    host.idle(200)
    assert (host.ran, host.running, host.journal.count("Restored model.service.")) == (["tidy"], {"model"}, 1)
    assert f"{STATE} could not be written: No space left on device" in host.journal
    assert WANTED_AT_BOOT + UNIT in host.files and SPARE not in host.files
    host.full = set()
    host.idle(61)
    assert (host.record, ours(host)) == (None, [STATE])


def test_a_record_that_another_has_closed_meanwhile_wins_over_what_could_not_be_saved(host):
    host.does("vacated")
    host.full, host.tmpfs["/dev/shm/x"] = {"/var", "/run"}, 50
    host.pass_the_deadline()
    host.full = set()
    host.does("abandoned", token=None, any_token=True)
    host.tmpfs.clear()
    host.systemd.start(host.systemd.units[UNIT])
    host.idle(10)
    assert (host.running, host.outcome) == (set(), ("abandoned", "operator"))


def test_with_only_the_disk_full_the_record_lives_in_memory(host):
    host.does("vacated")
    host.full = {"/var"}
    assert host.does("restored")["warnings"] == [
        f"{STATE} could not be written: No space left on device. The host keeps its record in memory until it can."
    ]
    assert (host.record, host.file["state"]["record"]["phase"], SPARE in host.files) == (None, "vacated", True)
    assert host.refuses("vacated", token="u") == f"The record could not be written to {STATE}: No space left on device."
    host.full = set()
    host.idle(1)
    assert (host.file["state"]["record"], ours(host)) == (None, [STATE])


@pytest.mark.parametrize("trouble", ["/var", "/etc", STATE])
def test_a_host_that_cannot_be_armed_is_left_as_it_was(host, trouble):
    host.full = {trouble}
    assert "No space left on device" in host.refuses("vacated")
    assert (host.running, ours(host)) == ({"model"}, [])


@pytest.mark.parametrize(
    ("untrusted", "too_old", "chosen"),
    [
        (set(), None, "/home/ops/venv/bin/python"),
        ({"/home/ops/venv/bin/python"}, None, "/usr/bin/python3"),
        ({"/home/ops/venv/bin/python"}, "/usr/bin/python3", "/usr/libexec/platform-python"),
    ],
)
def test_root_runs_a_python_that_root_alone_can_change(host, untrusted, too_old, chosen):
    host.python, host.untrusted, host.exits = "/home/ops/venv/bin/python", untrusted, {too_old: 1}
    assert host.does("vacated")["warnings"] == []
    assert f'ExecStart="{chosen}" -I '.encode() in host.files[f"/etc/systemd/system/{UNIT}"]


def test_where_there_is_none_it_warns(host):
    host.is_roots_alone = lambda path: False
    assert host.does("vacated")["warnings"] == [
        "Root will run /usr/bin/python3, which others can change. Install a Python 3.9 or later that root alone owns."
    ]


def test_holders_are_told_apart_whatever_their_login(host):
    host.does("vacated", holder="ci", login="ops")
    anyone = {"token": None, "any_token": True, "login": "ci"}
    assert host.refuses("restored", holder="eval", **anyone).startswith("This vacate is ci's and is open until 05:23:")
    host.does("restored", holder="ci", check_mode=True, **anyone)
    host.sleep(host.record.due - host.now)
    assert (host.does("restored", holder="eval", **anyone)["msg"], host.outcome[1]) == (
        "Restored model.service.",
        "operator",
    )


def test_tokens(host):
    with pytest.raises(OptionError, match=r"^token: is needed for the step stopped$"):
        host.call("stopped", token=None)
    with pytest.raises(OptionError, match=r"^token: is needed; to end whichever"):
        host.call("restored", token=None)
    assert host.refuses("stopped") == "This step needs a host that is claimed."
    first = host.does("vacated", deadline=100)
    assert (first["changed"], first["phase"], first["stopped"], first["restored"]) == (
        True,
        "vacated",
        ["model.service"],
        [],
    )
    assert first["diff"] == {"before": "model.service: active\n", "after": "model.service: inactive\n"}
    assert host.does("vacated", deadline=1000)["msg"].startswith("Already vacated, and now until 01:40:00.")
    assert host.does("vacated", deadline=10)["deadline_at"] == "01:40:00"
    assert host.does("restored", token="u")["msg"] == "There is no vacate to restore; the open one has another token."
    assert host.does("restored", check_mode=True)["msg"] == "Would start model.service."
    assert [host.does("restored")["changed"] for _twice in range(2)] == [True, False]
    assert host.refuses("vacated") == "The vacate with the token t has closed, and a closed token never reopens."


def test_a_claim_that_stopped_nothing_is_withdrawn(host):
    assert host.does("claimed")["stopped"] == []
    assert host.does("restored", ready={"argv": ["false"]})["msg"] == "Withdrawn; nothing had been stopped."
    assert (host.times("start"), host.ran) == ({}, [])


def test_a_lease_that_is_granted_during_the_claim_wins(host):
    write, leasing = host.write, host.leasing(exclusive=False, need_memory="1GiB")

    def write_and_lease(path, *rest):
        write(path, *rest)
        assert path != OPTIONS or leasing.acquire(0).lease

    host.write = write_and_lease
    assert host.refuses("vacated").startswith("The lease work of ci is held here, so nothing was stopped.")
    assert (host.record, OPTIONS in host.files) == (None, False)


def test_the_work_that_cannot_be_ended_is_warned_of_and_keeps_nothing_down(host):
    host.add("builder", running=False, stop_takes=999)
    host.does("vacated", start_units="builder", cleanup=[["false"], ["hangs"], ["tidy"]])
    host.exits["false"], host.failing = 1, {"hangs"}
    assert host.does("restored")["warnings"] == [
        "Unit builder.service, which was started for the body, did not stop: systemctl did not end within 2m",
        "The cleanup command false exited 1. The cleanup command hangs did not end within 2m.",
    ]
    assert (host.ran, "model" in host.running) == (["false", "tidy"], True)


def test_a_member_that_has_restored_itself_has_room_for_its_pair_to_start(host):
    host.does("vacated")
    host.pass_the_deadline()
    host.idle(10)
    result = host.call("started", together=True)
    assert (result["done"], result["has_room"]) == (False, True)


def test_its_process_lasts_until_the_units_are_back_and_does_not_stop_its_own_unit(host):
    host.does("vacated", deadline=100)
    due = host.record.due
    AutoRestorer(host, "t", host.journal.append).run()
    assert (host.running, ours(host), host.systemd.units[UNIT].is_up) == ({"model"}, [STATE], True)
    assert due <= host.times("start")["model"] < due + 1


def test_a_callers_restore_stops_the_unit(host):
    assert (host.does("vacated")["phase"], host.systemd.units[UNIT].is_up) == ("vacated", True)
    assert (host.does("restored")["phase"], host.systemd.units[UNIT].is_up) == ("closed", False)


def test_after_a_first_claim_that_never_wrote_its_record_it_leaves_nothing(host):
    host.does("claimed")
    del host.files[STATE]
    host.idle(1)
    assert (host.running, ours(host), host.systemd.units[UNIT].is_up) == ({"model"}, [], False)


def lock_for(host, seconds):
    """Another process takes a step. Returns when that ends."""
    host.locked.add("vacate.lock")
    host.after(seconds, host.locked.clear)
    return host.now + seconds


def test_a_step_waits_for_that_of_another_process(host):
    host.does("claimed")
    end = lock_for(host, 8)
    answer = host.call("stopped")
    assert (answer["pending"], answer["msg"], host.running) == (
        True,
        "Another process is at work on the record.",
        {"model"},
    )
    host.does("stopped")
    assert host.times("stop")["model"] == pytest.approx(end, abs=1)


def test_the_host_waits_for_it_too_at_the_deadline(host):
    host.does("vacated", deadline=10)
    host.idle(1)
    end = lock_for(host, 30)
    host.idle(31)
    assert host.times("start")["model"] == pytest.approx(end, abs=1)


@pytest.mark.parametrize("steps", [("claimed", "stopped"), ("claimed", "stopped", "tried")])
def test_with_nothing_due_it_waits_for_no_step(host, steps):
    host.serve("new", running=False)
    host.does(*steps, cutover_units="new", fence=True)
    host.idle(1)
    start = host.now
    lock_for(host, 300)
    host.idle(5)
    assert host.now - start == pytest.approx(5, abs=1)


def test_a_step_within_a_step_does_not_wait_for_its_own_lock(host):
    held = set()

    @contextlib.contextmanager
    def lock(path, while_waiting):
        assert path not in held, "it waits for ever"
        held.add(path)
        yield
        held.remove(path)

    host.lock = lock
    assert host.does("claimed", "stopped")["msg"] == "Vacant; stopped model.service."


def test_where_run_is_full_too_the_spare_file_makes_room_for_the_record(host):
    host.does("vacated")
    write, size = host.write, len(host.files[SPARE])

    def write_within_the_size(path, data, *rest):
        others = sum(len(each) for name, each in host.files.items() if name.startswith("/run/") and name != path)
        host.full = {"/var", "/run"} if others + len(data) > size else {"/var"}
        write(path, data, *rest)

    host.write = write_within_the_size
    host.does("restored")
    assert (host.running, host.record, SPARE in host.files) == ({"model"}, None, False)


def test_a_systemd_that_does_not_answer_is_no_sign_of_a_boot(host):
    host.does("vacated")
    host.failing.add("sysinit.target")
    host.idle(10)
    assert (host.record.phase, host.running, host.journal) == ("vacated", set(), [])


@pytest.mark.parametrize(("last", "running"), [("stopped", set()), ("started", {"model"})])
def test_a_soft_reboot_that_the_body_may_make_leaves_only_a_vacated_host_to_its_caller(host, last, running):
    host.does("claimed", "stopped", last, reboot=True)
    host.reboot(soft=True)
    host.idle(10)
    assert (host.running, host.record is None) == (running, bool(running))


def test_the_end_of_a_drain_that_no_stop_followed_is_tried_until_it_succeeds(host):
    host.does("claimed", "draining", drain={"begin": [["out"]], "end": [["in"]], "timeout": 10}, peers_take=600)
    host.exits["in"] = 1
    host.idle(56)
    assert host.journal == ["It is not back in service, since the drain's end failed: in exited 1."]
    host.exits.clear()
    host.idle(10)
    assert (host.ran, host.journal[1:]) == (
        ["out", "in", "in"],
        ["Back in service, since no stop has followed the drain."],
    )


def test_a_fence_that_a_caller_raises_again_before_the_deadline_stays_up(host):
    host.options.update(fence=True, deadline=600, pair="a,b", members=["a", "b"], member="b")
    host.does("claimed", "stopped")
    host.sleep(host.record.due - host.now - 14)
    host.idle(1)
    assert (host.does("read")["fenced"], host.does("fenced")["fenced"]) == (False, True)
    host.idle(5)
    assert host.does("read")["fenced"] is True


class TestAJobThatWasPromisedTheHost:
    def lease(self, keeps_down=True, ending=None, token="t"):
        job = SimpleNamespace(ending=ending)
        self.ledger = Ledger(leases=(SimpleNamespace(token=token, keeps_down=keeps_down, jobs=(job,)),))

    @pytest.fixture(autouse=True)
    def vacated(self, host, monkeypatch):
        self.ledger = Ledger()
        monkeypatch.setattr(auto_restore, "read_ledger", lambda _machine: self.ledger)
        host.does("vacated", deadline=100)

    def test_moves_the_deadline_on_by_a_minute_at_a_time_for_as_long_as_it_runs(self, host):
        due = host.record.due
        self.lease()
        host.idle(due - 20.5 - host.now)
        assert host.record.due == due
        host.idle(1)
        assert host.record.due == pytest.approx(due + 40, abs=0.5)
        host.idle(300)
        assert host.running == set()
        self.ledger = Ledger()
        host.idle(65)
        assert (host.running, host.outcome) == ({"model"}, ("restored", "deadline"))

    @pytest.mark.parametrize("traits", [{"keeps_down": False}, {"ending": "cancelled"}, {"token": "other"}])
    def test_no_other_job_does(self, host, traits):
        self.lease(**traits)
        host.idle(106)
        assert host.running == {"model"}

    def test_nor_does_a_ledger_that_cannot_be_read(self, host, monkeypatch):
        def unreadable(_machine):
            raise ReadError("damaged")

        monkeypatch.setattr(auto_restore, "read_ledger", unreadable)
        host.idle(106)
        assert host.running == {"model"}


@pytest.mark.parametrize(("steps", "looks"), [(["claimed"], 0), (["vacated"], 12)])
def test_the_helpers_of_copies_are_looked_after_every_five_seconds_once_the_stop_has_begun(
    host, monkeypatch, steps, looks
):
    host.does(*steps)
    asked = []
    monkeypatch.setattr(Workloads, "lacks_helpers", lambda _self: asked.append(host.now))
    host.idle(60)
    assert len(asked) == looks


def test_a_restore_that_has_no_room_looks_for_it_every_five_seconds(host, monkeypatch):
    host.does("vacated", deadline=100)
    host.spawn("python", BUILD, gpu=60)
    host.idle(400)
    looks = []
    monkeypatch.setattr(Restore, "look_for_room", lambda _self: looks.append(host.now))
    host.idle(60)
    assert {later - earlier for earlier, later in itertools.pairwise(looks)} <= {5, 5.5, 10}
    assert 10 <= len(looks) <= 12
