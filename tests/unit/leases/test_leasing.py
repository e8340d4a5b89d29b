"""Taking a lease: what is read outside the lock must still hold under it."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.ending import cancel_job, cancel_waiter
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.store import LedgerStore
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import WaitNote
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES, read_ledger
from support.fake_host import BUILD
from support.tenancy import LeaseReading

SHARED = {"exclusive": False, "need_memory": "60GiB"}


def between_reading_and_lock(host, event):
    """Once."""
    lock = host.lock

    def lock_after_it(path, while_waiting):
        host.lock = lock
        event()
        return lock(path, while_waiting)

    host.lock = lock_after_it


def count_readings(host):
    readings, side_by_side = [], host.side_by_side
    host.side_by_side = lambda *arguments: readings.append(host.now) or side_by_side(*arguments)
    return readings


def test_a_lease_that_was_granted_meanwhile_counts_as_promised(host):
    between_reading_and_lock(host, lambda: host.leasing("first", **SHARED).acquire(0))
    assert host.leasing(**SHARED).acquire(0).verdict.verdict == "memory_short"
    assert [lease.name for lease in read_ledger(host).leases] == ["first"]


def test_what_a_lease_that_was_given_back_meanwhile_has_left_is_seen(host):
    first = host.leasing("first", **SHARED)
    first.acquire(0)
    between_reading_and_lock(host, lambda: (host.spawn("server", BUILD, anon=60), first.give_back(False)))
    assert host.leasing(**SHARED).acquire(0).verdict.available == 52 << 30


@pytest.mark.parametrize("steps", [["claimed"], ["vacated", "restored"]])
def test_so_is_a_vacate(host, steps):
    host.add(running=False)
    between_reading_and_lock(host, lambda: (host.does(*steps), host.spawn("server", BUILD, gpu=1)))
    assert host.leasing().acquire(0).verdict.verdict == "occupied"


@pytest.mark.parametrize(("stopped_for", "granted"), [(19, True), (20, False)])
def test_a_reading_from_before_a_long_stop_is_made_again(host, stopped_for, granted):
    between_reading_and_lock(host, lambda: (host.sleep(stopped_for), host.spawn("server", BUILD, gpu=1)))
    assert bool(host.leasing().acquire(0).lease) == granted


def test_a_vacates_token_does_not_outlast_its_deadline_in_a_reading(host):
    host.add()
    host.does("vacated", deadline=10)
    between_reading_and_lock(host, lambda: host.sleep(10))
    assert host.leasing(token="t").acquire(0).verdict.verdict == "occupied"


def test_a_renewal_reads_nothing_and_a_preview_changes_nothing(host):
    assert (host.leasing().preview().lease.name, LEASES.on_disk in host.files) == ("work", False)
    host.leasing().acquire(0)
    readings = count_readings(host)
    host.sleep(100)
    assert (host.leasing().preview().renewed, host.leasing().acquire(0).renewed, readings) == (True, True, [])
    assert read_ledger(host).leases[0].expires == host.now + 4 * 3600


def test_only_the_first_in_line_reads_the_host_at_every_turn(host):
    holder, first = host.leasing("holder"), host.leasing("first", holder="a", ttl=1)
    holder.acquire(0)
    first.acquire(60, polled=True)
    start, readings = host.now, count_readings(host)
    host.after(40, lambda: (holder.give_back(False), first.acquire(0)))
    assert host.leasing().acquire(60).lease
    assert [round(at - start) for at in readings] == [0, 15, 30, 40, 40, 41]


def test_a_wait_ends_at_its_limit_or_at_once_where_it_cannot_help(host):
    host.spawn("server", BUILD, gpu=1)
    start, shown = host.now, []
    assert host.leasing(need_memory="1T").acquire(60).lease is None
    assert (host.leasing().acquire(2.5, waiting=shown.append).lease, host.now - start, len(shown)) == (None, 2.5, 3)
    assert (read_ledger(host).waiters, read_ledger(host).counts.denied) == ((), 2)


@pytest.mark.parametrize(
    ("options", "strays", "dropped", "granted"),
    [
        ({}, 0, [2], True),
        ({"reclaim_pool": False}, 0, [], False),
        ({}, 1, [], False),
        ({"need_memory": "9G"}, 0, [], True),
    ],
)
def test_the_drivers_pool_is_emptied_before_a_lease_refuses_for_memory_alone(host, options, strays, dropped, granted):
    host.pools, host.pool = True, 74
    for _stray in range(strays):
        host.spawn("server", BUILD, gpu=1)
    leasing = host.leasing(**{"need_memory": "48GiB", **options})
    assert (leasing.preview().lease is None, host.dropped) == ("need_memory" not in options, [])
    assert (bool(leasing.acquire(0).lease), host.dropped) == (granted, dropped)


def test_a_job_under_a_lease_has_it_emptied_too_but_a_waiter_not_at_every_turn(host):
    host.leasing("outer", need_memory="60GiB").acquire(0)
    host.pools, host.pool = True, 74
    assert host.leasing(job="j", lease="outer", need_memory="48GiB").acquire(0).lease
    host.dropped.clear()
    host.leasing(**SHARED).acquire(12)
    assert host.dropped == [2] * 3


def test_two_slow_readings_around_the_emptying_of_the_pool_do_not_make_the_second_stale(host):
    host.pools, host.pool = True, 74
    readings, read = count_readings(host), host.side_by_side
    host.side_by_side = lambda *arguments: (host.sleep(12), read(*arguments))[1]
    assert (bool(host.leasing(need_memory="48GiB").acquire(0).lease), len(readings)) == (True, 2)


def test_a_pool_that_cannot_be_emptied_is_warned_of(host):
    host.pools, host.pool, host.failing = True, 74, {"drop_caches"}
    leasing = host.leasing(need_memory="48GiB")
    assert leasing.result(leasing.acquire(0))["warnings"] == [
        "The NVIDIA driver's pool could not be emptied: Read-only file system."
    ]


def test_releasing_says_how_to_cancel_a_job_or_a_waiter(host):
    host.leasing("build", job="j").acquire(0)
    host.leasing("next").acquire(60, polled=True)
    assert [host.leasing(name).give_back(False) for name in ("build", "next", "other")] == [
        (
            False,
            "The lease build ends with its running job. To cancel that, "
            "run systemctl stop gpufleet-job-j.service on the host.",
        ),
        (
            True,
            "next is a request of ci that is still waiting, and it will ask again. "
            "To cancel it, interrupt the play that waits, or run gpufleet cancel next on the host.",
        ),
        (False, "There is no lease other to release."),
    ]


def test_a_plain_lease_is_released_and_a_preemption_stops_its_victim(host):
    host.leasing().acquire(0)
    assert [host.leasing().give_back(check) for check in (True, False)] == [
        (True, "Would release the lease work."), (True, "Released the lease work."),
    ]  # fmt: skip
    host.leasing("low", job="j").acquire(0)
    host.sleep(60)
    pid = host.spawn("train", "/system.slice/gpufleet-job-j.service/job", gpu=1)
    host.after(2, lambda: host.end(pid))
    urgent = host.leasing(priority=1, preempt=True)
    assert urgent.result(urgent.acquire(0))["preempted"] == ["low"]


def test_a_full_disk_a_damaged_ledger_and_a_held_lock_grant_nothing(host):
    host.leasing("early", **SHARED).acquire(0)
    host.full = {"/var"}
    with pytest.raises(
        Refused, match=r"^Nothing was granted, since /var/lib/gpufleet/leases.json could not be written"
    ):
        host.leasing(exclusive=False, need_memory="1G").acquire(0)
    assert host.leasing("early", **SHARED).acquire(0).renewed
    host.full = {"/var", "/run"}
    assert host.leasing().acquire(0).verdict.verdict == "queued"
    with pytest.raises(Refused, match=r"could not be written: No space left on device\.$"):
        host.leasing("early").give_back(False)
    host.full, host.files[LEASES.on_disk] = set(), b"junk"
    assert (host.leasing().acquire(0).verdict.verdict, host.files[LEASES.on_disk]) == ("not_read", b"junk")
    host.locked.add("leases.lock")
    assert host.leasing().acquire(0).verdict.cause == "another process has held /run/gpufleet/leases.lock for 2m"


@pytest.mark.parametrize("option", ["name", "label", "holder", "subject"])
def test_bytes_that_are_not_utf_8_are_refused(host, option):
    host.leasing(**{option: "caf\xe9"})
    with pytest.raises(OptionError, match=f"^{option}: has bytes that are not UTF-8"):
        host.leasing(**{option: "caf\udce9"})


def test_the_first_cancel_marks_a_job_and_no_other():
    host = LeaseReading()
    ids = [host.ask(name, job=True, need_memory="1GiB").lease.jobs[0].id for name in "ab"]
    ledger = host.ledger
    for job, who in ((ids[0], "ops"), (ids[0], "oncall"), ("gone", "ops")):
        ledger = cancel_job(ledger, host.now, job, who)
    marks = [(job.ending, job.why) for _lease, job in map(ledger.job, ids)]
    assert marks == [("stopped", "The job was cancelled by ops."), (None, None)]


def test_a_release_is_logged_under_its_caller_but_not_in_check_mode(host):
    host.leasing().acquire(0)
    assert host.leasing().give_back(check_mode=True) == (True, "Would release the lease work.")
    assert host.leasing(caller="oncall").give_back(check_mode=False) == (True, "Released the lease work.")
    assert host.events[1:] == [("released", "oncall", "Released the lease work.")]


def test_a_lease_that_cannot_be_written_is_refused_and_logged(host):
    host.full.add(LEASES.on_disk)
    msg = f"Nothing was granted, since {LEASES.on_disk} could not be written: No space left on device."
    with pytest.raises(Refused) as error:
        host.leasing().acquire(0)
    assert (str(error.value), host.events) == (msg, [("refused", "ci", f"Lease work: {msg}")])


def test_a_lock_that_is_never_given_up_refuses_after_two_minutes(host):
    host.locked.add("leases.lock")
    start, verdict = host.now, host.leasing().acquire(0).verdict
    assert (verdict.verdict, verdict.admitted, verdict.waiting_may_help) == ("not_read", False, True)
    assert (verdict.cause, host.now - start) == ("another process has held /run/gpufleet/leases.lock for 2m", 120.5)


def test_the_copy_that_was_written_last_counts_though_the_other_could_not_be(host):
    host.leasing("first", **SHARED).acquire(0)
    host.full = {LEASES.in_memory}
    host.leasing("second", exclusive=False, need_memory="1GiB").acquire(0)
    assert [lease.name for lease in read_ledger(host).leases] == ["first", "second"]
    host.leasing("first").give_back(False)
    assert [lease.name for lease in read_ledger(host).leases] == ["second"]


def cancelled_while_waiting(host):
    """A request that waited for a lease that has since been released."""
    holder, waiter = host.leasing("holder"), host.leasing(label="eval")
    holder.acquire(0)
    verdict = waiter.acquire(60, polled=True).verdict
    assert [each.note for each in read_ledger(host).waiters] == [WaitNote(verdict.msg, False, "eval")]
    LedgerStore(host).amend(lambda ledger, now: cancel_waiter(ledger, now, ("work", "ci", None), "ops"))
    holder.give_back(False)
    return waiter


def test_a_cancelled_request_holds_nobody_up_and_learns_of_it_however_late(host):
    waiter = cancelled_while_waiting(host)
    assert (read_ledger(host).waiters, host.leasing("other", ttl=1).acquire(0).lease.name) == ((), "other")
    host.sleep(86400)
    with pytest.raises(Refused, match=r"^It was cancelled by ops while it waited\.$"):
        waiter.acquire(60)
    assert (read_ledger(host).leases, read_ledger(host).cancelled) == ((), ())


def test_a_new_request_is_not_ended_by_the_cancel_of_its_namesake(host):
    cancelled_while_waiting(host)
    assert (host.leasing().acquire(0).lease.name, read_ledger(host).cancelled) == ("work", ())


def test_a_cancelled_request_that_withdraws_leaves_nothing(host):
    cancelled_while_waiting(host).withdraw()
    assert read_ledger(host).cancelled == ()


def test_a_wait_is_logged_again_for_another_occupant_or_lease_and_not_for_other_figures(host):
    stray, waiter = host.spawn("python", BUILD, gpu=10), host.leasing()

    def waits_for():
        waiter.acquire(60, polled=True)
        return waiter.last_wait, [event for event, _who, _msg in host.events].count("waiting")

    assert waits_for() == (f"occupied process:{stray}", 1)
    host.processes[stray].gpu = 20
    assert waits_for() == (f"occupied process:{stray}", 1)
    host.end(stray)
    other = host.spawn("python", BUILD, gpu=20)
    assert waits_for() == (f"occupied process:{other}", 2)
    host.end(other)
    host.leasing("first").acquire(0)
    assert waits_for() == ("queued exclusive first", 3)


def test_a_waiter_asks_again_only_if_a_reading_has_news_for_it(host):
    first, second = host.leasing("first"), host.leasing("second")
    first.acquire(0)
    assert second.same_answer(second.read()) is None
    assert second.acquire(60, polled=True).verdict.verdict == "queued"
    ledger = read_ledger(host)
    assert (second.same_answer(second.read()).verdict.verdict, read_ledger(host)) == ("queued", ledger)
    first.give_back(False)
    assert second.same_answer(second.read()) is None
