"""What is logged, and how it is read back."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.events import Event
from ansible_collections.gpufleet.admission.plugins.module_utils._report.history import (
    history_lines,
    lost_jobs,
    merged,
    parse_entry,
    parse_window,
)
from support.fake_host import BUILD, FakeHost
from support.fleets import NASTY, TAMED

NOON = 1769860800  # 2026-01-31T12:00:00Z


@pytest.fixture
def host():
    host = FakeHost()
    host.serve()
    host.options.update(holder="ops", subject="group-a", owned_by="anyone", reason="new driver")
    return host


def test_a_vacate_and_its_restore_are_one_entry_each(host):
    host.does("checked", "claimed", "stopped", "stopped")
    deadline = host.record.deadline_at
    host.sleep(600)
    downtime = host.does("prepared", "started", "restored")["downtime"]
    host.does("restored")
    times = "Down for 10m3s. The start took 3s."
    assert host.events == [
        ("vacate", "ops", f"Stopping model.service for 'new driver', until {deadline}."),
        ("restore", "ops", f"Restored model.service, which ends the vacate of ops for 'new driver'. {times}"),
    ]
    entry = parse_entry(host.entries[-1])
    assert (entry["subject"], entry["reason"], entry["details"]["downtime"]) == ("group-a", "new driver", downtime)


def test_what_the_host_does_by_itself_is_the_hosts_and_a_retry_is_no_new_entry(host):
    host.does("claimed", "stopped")
    leftover = host.spawn("cc", BUILD, anon=40)
    host.pass_the_deadline()
    host.processes[leftover].anon = 45
    host.idle(200)
    host.end(leftover)
    host.idle(70)
    assert [each[:2] for each in host.events] == [
        ("vacate", "ops"),
        ("restore_blocked", "the host"),
        ("restore", "the host"),
    ]
    assert host.events[2][2].startswith("Restored model.service at the deadline, which ends the vacate of ops for 'new")


def test_the_downtime_spans_a_reboot(host):
    host.does("claimed", "stopped")
    host.sleep(3600)
    host.reboot()
    host.idle(10)
    assert host.events[-1][2].startswith("Restored model.service after a reboot, which ends the vacate of ops")
    assert 3630 < parse_entry(host.entries[-1])["details"]["downtime"] < 3640


def test_an_operator_who_takes_over_is_named(host):
    host.does("claimed", "stopped")
    taking = {"token": None, "any_token": True, "login": "oncall", "reason": None}
    refusal = host.refuses("restored", **taking, holder="oncall")
    host.does("restored", **taking, holder=None)
    assert host.events[1] == ("refused", "oncall", f"Restore: {refusal}")
    assert host.events[2][1] == "oncall"
    assert host.events[2][2].startswith("Restored model.service at an operator's request, which ends the vacate of ops")


@pytest.mark.parametrize(
    ("steps", "msg"),
    [
        (("claimed", "restored"), "Withdrew the vacate of ops for 'new driver'. Nothing had been stopped."),
        (
            ("claimed", "stopped", "abandoned"),
            "Abandoned the vacate of ops for 'new driver', and did not start model.service.",
        ),
    ],
)
def test_the_other_endings(host, steps, msg):
    host.does(*steps)
    assert host.events[-1] == ("restore", "ops", msg)


def test_check_mode_logs_nothing_and_a_vacate_that_waits_logs_once(host):
    host.spawn("python", BUILD, gpu=1)
    msg = host.call("checked", check_mode=True)["msg"]
    assert host.events == []
    waiting = host.call("checked", waited=0)["waits_for"]
    assert host.call("checked", waited=30, last_wait=waiting)["pending"]
    host.refuses("checked", waited=500, last_wait=waiting)
    assert [(event, text.startswith("Vacate: No stop would end")) for event, _who, text in host.events] == [
        ("waiting", True),
        ("refused", True),
    ]
    assert host.events[1][2] == f"Vacate: {msg}"


def test_a_workloads_own_log_lines_stay_out_of_the_journal(host):
    host.does("claimed", "stopped")
    host.options["ready"] = {"argv": ["hung", "s3cret"], "timeout": 1}
    host.exits["hung"] = 1
    assert "the log of" in host.refuses("restored")
    assert [event for event, _who, _msg in host.events] == ["vacate", "restore_blocked"]
    assert ("the log of" in str(host.entries), "s3cret" in str(host.entries)) == (False, False)


def test_a_wait_for_a_lease_logs_its_changes_and_a_renewal_nothing():
    host = FakeHost()
    stray = host.spawn("python", BUILD, gpu=10)
    host.after(20, lambda: setattr(host.processes[stray], "gpu", 30))
    host.after(40, lambda: (host.end(stray), host.failing.add("the GPUs")))
    host.after(60, host.failing.clear)
    for _again in range(2):
        assert host.leasing(need_memory="48GiB").acquire(100).lease
    host.leasing().give_back(check_mode=False)
    assert [(event, msg.partition(". ")[0][:58]) for event, _who, msg in host.events] == [
        ("waiting", "Lease work for 48.0 GiB: Occupied by GPU process python (p"),
        ("waiting", "Lease work for 48.0 GiB: Could not read this host: reading"),
        ("granted", "Lease work for 48.0 GiB: Granted the lease work for 4h: th"),
        ("released", "Released the lease work."),
    ]


def test_text_cannot_add_a_field_or_reach_the_terminal(host):
    host.log(Event("refused", f"{NASTY}\nGPUFLEET_WHO=root", NASTY, reason=NASTY, details={"name": NASTY}).entry())
    entry = parse_entry(host.entries[0])
    assert (entry["who"], entry["msg"], entry["details"]) == (TAMED, f"{TAMED}\\nGPUFLEET_WHO=root", {"name": NASTY})
    forged = {**entry, "who": NASTY, "msg": NASTY}
    assert all(map(str.isprintable, history_lines(merged({NASTY: {"entries": [forged], "gaps": [NASTY]}}, (0, 1)))))


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({}, True),
        ({"_UID": "1000"}, False),
        ({"_UID": "1000", "GPUFLEET_EVENT": "refused"}, True),
        ({"GPUFLEET_MSG": [27, 91]}, False),
        ({"GPUFLEET_EVENT": None}, False),
        ({"GPUFLEET_DETAILS": "[1]"}, False),
    ],
)
def test_only_what_the_collection_could_have_written_is_shown(host, changes, is_kept):
    host.log(Event("vacate", "Stopping.", "ops").entry())
    assert bool(parse_entry({**host.entries[0], **changes})) == is_kept


def test_the_hosts_are_merged_by_time_and_each_gap_is_named():
    def at(seconds, who):
        return {
            "time": f"T{seconds}",
            "clock": seconds,
            "event": "hold",
            "who": who,
            "subject": "a",
            "reason": None,
            "msg": "M",
        }

    results = {
        "head": {"entries": [at(1, "ops"), at(3, "the host")], "gaps": []},
        "worker": {"entries": [at(2, "a")], "gaps": ["It is volatile."]},
        "gone": {"unreachable": True, "msg": "No route."},
    }
    assert history_lines(merged(results, (NOON - 60, NOON))) == [
        "TIME  HOST    EVENT  WHO       WHAT",
        "T1    head    hold   ops (a)   M",
        "T2    worker  hold   a         M",
        "T3    head    hold   the host  M",
        "",
        "3 events from 2026-01-31T11:59:00Z to 2026-01-31T12:00:00Z.",
        "worker: It is volatile.",
        "gone: The journal was not read, since the host is unreachable: No route.",
    ]


@pytest.mark.parametrize(
    ("since", "hours"),
    [
        (None, 24),
        ("2d", 48),
        ("3 hours ago", 3),
        ("2026-01-31", 12),
        ("2026-01-30 22:00", 14),
        ("2026-01-31T10:00:00Z", 2),
        ("2026-01-31T10:00+02:00", 4),
    ],
)
def test_a_time_as_people_type_it(since, hours):
    assert parse_window({"since": since}, NOON) == (NOON - hours * 3600, NOON)


@pytest.mark.parametrize(
    ("given", "msg"),
    [
        ({"since": 24}, "since: 24 has no unit; write 24h or 24d"),
        (
            {"before": "22:00"},
            "before: '22:00' is not a duration such as 12h or 7d, nor a time in UTC "
            "such as 2026-01-31 or 2026-01-31T22:00",
        ),
        ({"before": "2d"}, "since: 2026-01-30T12:00:00Z is not before the end, which is 2026-01-29T12:00:00Z"),
    ],
)
def test_a_bad_time_names_its_option(given, msg):
    with pytest.raises(OptionError) as error:
        parse_window(given, NOON)
    assert str(error.value) == msg


def test_a_job_of_an_earlier_boot_that_logged_no_end_was_lost(host):
    logged = [
        ("granted", "lost", "0a1b"),
        ("granted", "done", "0a1b"),
        ("job_ended", "done", "0a1b"),
        ("refused", "never", "0a1b"),
        ("granted", None, "0a1b"),
        ("granted", "runs", "2c3d"),
    ]
    for event, job, boot in logged:
        host.log(Event(event, "M", "ci", details={"name": "build", "job": job}).entry())
        host.entries[-1]["_BOOT_ID"] = boot
    assert lost_jobs(host.entries, "2c-3d") == [
        "Job build (lost), granted at 1970-01-01T01:23:20Z, was lost: the host has booted since."
    ]


@pytest.mark.parametrize(
    ("event", "reason", "what"), [("refused", "nightly", "[nightly] M"), ("refused", None, "M"), ("hold", "fan", "M")]
)
def test_a_request_is_shown_with_its_label(host, event, reason, what):
    host.log(Event(event, "M", "ci", reason=reason).entry())
    lines = history_lines(merged({"head": {"entries": [parse_entry(host.entries[0])], "gaps": []}}, (0, 1)))
    assert lines[1].rpartition("  ")[2] == what
