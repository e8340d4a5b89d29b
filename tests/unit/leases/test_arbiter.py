import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Failure, OptionError, Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB, MIB
from ansible_collections.gpufleet.admission.plugins.module_utils._leases import arbiter, ending
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from support.readings import EIGHT, GB10, h100, process, record
from support.tenancy import LeaseReading, refusal


def test_a_lease_is_promised_to_the_byte():
    host = LeaseReading()
    assert host.ask("a", need_memory="70GiB").verdict.msg == (
        "Granted the lease a for 4h: memory 70.0 GiB. "
        "There is room to share: 112.0 GiB is available for a need of 70.0 GiB."
    )
    verdict = host.ask("b", need_memory=36 * GIB + 1).verdict
    assert (verdict.verdict, verdict.promised) == ("memory_short", 70 * GIB)
    assert host.ask("b", need_memory=36 * GIB).lease.amounts == {"memory": 36 * GIB}


@pytest.mark.parametrize(("used", "promised"), [(0, 70), (50, 20), (80, 0)])
def test_what_a_job_has_taken_is_no_longer_promised(used, promised):
    host = LeaseReading()
    host.ask("a", job=True, need_memory="70GiB")
    host.use("a", used * GIB)
    assert host.gate().promised == promised * GIB


def test_gpu_memory_is_promised_on_the_leases_own_gpus():
    host = LeaseReading(EIGHT)
    host.ask("a", gpu_ids=3, need_gpu_memory="50GiB")
    assert host.ask("b", gpu_ids=3, need_gpu_memory="31GiB").verdict.short_gpu == 3
    assert host.ask("b", gpu_ids=4, need_gpu_memory="31GiB").lease.gpus == (4,)


@pytest.mark.parametrize(
    ("held", "asked", "overlap"),
    [
        ({"exclusive": True}, {"need_memory": "1GiB"}, True),
        ({"need_memory": "1GiB"}, {"exclusive": True}, True),
        ({"exclusive": True, "gpu_ids": 0}, {"need_gpu_memory": "1GiB", "gpu_ids": [0, 1]}, True),
        ({"exclusive": True, "gpu_ids": 0}, {"exclusive": True, "gpu_ids": 1}, False),
        ({"exclusive": True, "gpu_ids": 0}, {"need_memory": "1GiB"}, False),
        ({"need_gpu_memory": "1GiB"}, {"need_gpu_memory": "1GiB"}, False),
    ],
)
def test_an_exclusive_lease_excludes_what_it_overlaps(held, asked, overlap):
    host = LeaseReading(EIGHT)
    host.ask("a", **held)
    assert host.ask("b", **asked).verdict.reason == ("exclusive" if overlap else None)


def test_a_queued_verdict_names_the_holder():
    host = LeaseReading()
    host.ask("build", holder="ci", label="image", exclusive=True)
    verdict = host.gate()
    assert verdict.msg == "Queued behind the lease build of ci, which is exclusive. Wait, or use another host."
    assert (verdict.reasons, verdict.holders, verdict.position) == (("queued",), (("build", "ci", "image", 0),), 1)
    assert host.gate(lease="build").admitted


@pytest.mark.parametrize(
    ("host", "granted"),
    [
        (LeaseReading(max_concurrent=None), 1),
        (LeaseReading(EIGHT, max_concurrent=None), 4),
        (LeaseReading([GB10, h100(1)], max_concurrent=None), 1),
        (LeaseReading(max_concurrent=2), 2),
        (LeaseReading(max_concurrent=0), 4),
    ],
)
def test_max_concurrent(host, granted):
    reasons = [host.ask(name, need_memory="1GiB").verdict.reason for name in "abcd"]
    assert reasons == [None] * granted + ["max_concurrent"] * (4 - granted)


@pytest.mark.parametrize(
    ("kind", "budget", "half", "shown"),
    [
        ("cpus", 8, 4, "8"),
        ("gpus", 4, 2, "4"),
        ("memory", "8GiB", "4G", "8.0 GiB"),
        ("disk", "1T", "512G", "1024.0 GiB"),
        ("cpu_time", "2h", "1h", "2h"),
        ("gpu_time", "1h", 1800, "1h"),
        ("network", "2GiB/s", "1GiB", "2.0 GiB/s"),
        ("file_handles", 1000, "500", "1000"),
    ],
)
def test_each_kind_is_granted_up_to_its_budget(kind, budget, half, shown):
    host = LeaseReading(EIGHT, budgets={kind: budget})
    first, second, third = (host.ask(name, resources={kind: half}) for name in "abc")
    assert (first.lease.grant, second.lease.grant, refusal(third)) == ("full", "full", ("queued", "no_budget", True))
    assert f"{shown} of this host's budget of {shown} is held by the lease a of a and 1 more." in third.verdict.msg
    assert host.ledger.counts == (2, 0, 1, 0)


def test_a_kind_without_a_budget_can_never_be_granted_even_on_an_occupied_host():
    decision = LeaseReading(strays=[process(GIB)]).ask("a", waits=True, exclusive=True, resources={"disk": "1GiB"})
    assert refusal(decision) == ("occupied", "no_budget", False)
    assert decision.verdict.msg == (
        "The request for disk is 1.0 GiB, and this host's budget is 0.0 GiB, so waiting cannot help. "
        "Ask for less, or raise gpufleet_budgets."
    )
    assert decision.ledger.waiters == ()


def test_one_holder_gets_seventy_percent_of_shared_memory():
    host = LeaseReading(treaties={"big": {"max_share": 0.8}})
    assert refusal(host.ask("a", need_memory=84 * GIB + 1)) == ("queued", "max_share", False)
    assert host.ask("a", holder="x", need_memory=84 * GIB).lease
    assert refusal(host.ask("b", holder="x", need_memory="1GiB")) == ("queued", "max_share", True)
    assert host.gate(holder="x", exclusive=False, need_memory="1GiB").reason == "max_share"
    assert host.ask("b", holder="y", need_memory="1GiB").lease
    assert host.ask("c", holder="x", need_memory="12GiB", treaty="big").lease


def test_the_share_spares_exclusive_leases_and_cpus_and_gpus_unless_set_for_them():
    assert LeaseReading().ask("a", exclusive=True, need_memory="100GiB").lease
    assert LeaseReading(max_share="50%").ask("a", resources={"cpus": 20, "gpus": 1}).lease
    assert LeaseReading(max_share={"cpus": "50%"}).ask("a", resources={"cpus": 11}).verdict.reason == "max_share"


def test_an_unknown_treaty_is_bad_input():
    with pytest.raises(OptionError, match=r"^treaty: 'x' is not among this host's treaties: big$"):
        LeaseReading(treaties={"big": {}}).ask("a", need_memory="1GiB", treaty="x")


def test_gpus_are_picked_free_of_leases_and_untolerated_processes():
    strays = [process(GIB, gpu=0), process(MIB, pid=7, name="monitor", gpu=1)]
    host = LeaseReading(EIGHT[:4], strays, tolerate=[{"name": "monitor", "max_memory": "2MiB"}])
    assert host.ask("a", job=True, exclusive=True, resources={"gpus": 2}).lease.gpus == (1, 2)
    host.use("a", GIB)
    assert refusal(host.ask("b", resources={"gpus": 2})) == ("queued", "exclusive", True)
    assert refusal(host.ask("b", resources={"gpus": 4})) == ("occupied", "exclusive", True)
    assert refusal(host.ask("b", resources={"gpus": 5})) == ("occupied", "no_budget", False)
    assert host.ask("b", resources={"gpus": 1}).lease.visible_devices == "3"


def test_a_gpu_job_is_never_granted_on_a_host_without_a_gpu():
    assert refusal(LeaseReading(()).ask("a", resources={"gpus": 1})) == ("queued", "no_budget", False)
    assert refusal(LeaseReading((), budgets={"gpus": 2}).ask("a", resources={"gpus": 1})) == (
        "queued",
        "no_budget",
        False,
    )
    assert LeaseReading(()).ask("a", resources={"cpus": 1}).lease.visible_devices == ""


def test_asking_again_renews_and_other_terms_are_judged_anew():
    host = LeaseReading()
    host.ask("a", need_memory="60GiB", ttl=100)
    host.now += 90
    assert host.ask("a", bare=True, exclusive=True, ttl=100).verdict.msg == "Renewed the lease a for 1m40s."
    assert host.ask("a", need_memory="80GiB", ttl=100).lease.amounts == {"memory": 80 * GIB}
    assert host.ask("a", need_memory="200GiB").lease is None
    assert refusal(host.ask("a", holder="b", need_memory="1GiB")) == ("queued", "name_taken", True)
    assert refusal(host.ask("a", entry="role", need_memory="1GiB")) == ("queued", "name_taken", True)
    host.now += 99
    assert [lease.amounts for lease in host.ledger.leases] == [{"memory": 80 * GIB}]
    host.now += 1
    assert host.names == []


def test_a_reboot_ends_leases_and_keeps_the_counts():
    host = LeaseReading()
    host.ask("a", exclusive=True)
    host.ask("b", exclusive=True, waits=True)
    host.boot = "second"
    assert (host.names, host.ledger.waiters, host.ledger.counts.full) == ([], (), 1)


def test_only_the_holder_releases_and_a_job_keeps_its_lease():
    host = LeaseReading()
    host.ask("a", job=True, need_memory="1GiB")
    with pytest.raises(Refused, match=r"^The lease a is held by a\. To release it all the same, pass that as holder"):
        ending.release(host.ledger, host.now, "a", "b", None)
    host.save(ending.release(host.ledger, host.now, "a", "a", None))
    host.now += 10**6
    assert host.names == ["a"]
    host.jobs.clear()
    assert host.names == []


def test_the_ledger_does_not_grow_with_past_leases():
    host = LeaseReading()
    for number in range(200):
        host.ask(str(number), exclusive=True)
        host.end(str(number))
    assert len(LEASES.encode(host.ledger)) < 250


def test_a_vacates_end_takes_its_own_leases_only():
    host = LeaseReading()
    host.ask("before", need_memory="1GiB")
    for name, job in (("plain", False), ("job", True)):
        request = host.request(name, job, need_memory="1GiB", token="t")
        vacated = host.reading(vacate=record(phase="vacated"), vacate_left=5)
        host.save(arbiter.decide(vacated, host.settings, request, request.booking, False).ledger)
    ledger = ending.end_leases_of_vacate(host.ledger, host.now, "t")
    assert [(lease.name, [job.ending for job in lease.jobs]) for lease in ledger.leases] == [
        ("before", []),
        ("job", ["restore"]),
    ]


def test_nothing_is_granted_that_would_get_a_running_job_killed():
    host = LeaseReading()
    request = host.request("a", job=True, need_memory="10GiB")
    host.submit(request._replace(booking=request.booking._replace(floor=40 * GIB)))
    assert host.ask("b", need_memory="63GiB").verdict.headroom == 40 * GIB
    assert host.names == ["a"]
    assert host.ask("b", need_memory="62GiB").lease


@pytest.mark.parametrize(
    ("options", "granted"),
    [
        ({"exclusive": True}, "for 4h: the whole host"),
        ({"resources": {"gpus": 2, "cpus": 4}, "job": True}, "for the job: cpus 4, GPU 0,1"),
        ({"exclusive": True, "gpu_ids": 5, "need_gpu_memory": "9GiB"}, "for 4h: gpu_memory 9.0 GiB, GPU 5"),
    ],
)
def test_a_grant_says_what_was_granted(options, granted):
    assert LeaseReading(EIGHT).ask("a", **options).verdict.msg.startswith(f"Granted the lease a {granted}. ")


def test_a_renewal_keeps_the_label_and_is_for_the_hosts_owner_alone():
    host = LeaseReading(owned_by="group-a")
    terms = {"need_memory": "1GiB", "subject": "group-a"}
    assert not host.ask("a", label="image", **terms).renewed
    assert host.ask("a", **terms).lease.label == "image"
    assert refusal(host.ask("a", need_memory="1GiB", subject="group-b")) == ("not_owner", None, False)


def test_a_job_that_never_starts_gives_its_lease_back_after_a_minute():
    host = LeaseReading()
    host.ask("a", job=True, exclusive=True)
    host.jobs.clear()
    host.now += 59
    assert host.names == ["a"]
    host.now += 1
    assert host.names == []


def test_a_changed_lease_keeps_its_gpu_and_a_gpu_that_is_too_small_is_picked_last():
    host = LeaseReading([h100(0)._replace(memory_total=16 * GIB), h100(1), h100(2)])
    assert host.ask("a", resources={"gpus": 1}, need_gpu_memory=16 * GIB + 1).lease.gpus == (1,)
    assert host.ask("a", resources={"gpus": 1}, need_gpu_memory="1GiB").lease.gpus == (1,)
    assert host.ask("b", resources={"gpus": 1}, need_gpu_memory="20GiB").lease.gpus == (2,)
    assert refusal(host.ask("c", resources={"gpus": 1}, need_gpu_memory="20GiB")) == ("queued", "exclusive", True)
    assert host.ask("c", resources={"gpus": 1}, need_gpu_memory="16GiB").lease.gpus == (0,)


def test_a_gate_inside_a_lease_judges_only_the_leases_part_of_the_host():
    host = LeaseReading(EIGHT)
    host.ask("one-gpu", exclusive=True, gpu_ids=1)
    assert host.ask("no-gpu", resources={"cpus": 1}).lease.gpus == ()
    host.ask("shared", gpu_ids=2, need_gpu_memory="1GiB")
    host.strays = (process(GIB, gpu=2),)
    assert [host.gate(lease=name).verdict for name in ("one-gpu", "shared")] == ["unoccupied"] * 2
    host.strays = (process(GIB, gpu=1),)
    assert host.gate(lease="one-gpu").verdict == "occupied"
    host.strays = ()
    assert host.gate(lease="no-gpu").verdict == "unoccupied"
    assert host.gate().verdict == "queued"


def test_where_the_gpus_are_not_read_a_lease_may_cover_any_of_them():
    host = LeaseReading(EIGHT, gpu_check="none")
    unread = {"gpus": None, "gpu_processes": None}
    assert host.ask("a", need_memory="1GiB", reading=host.reading(**unread)).lease.visible_devices is None
    host.settings = LeaseReading().settings
    assert refusal(host.ask("b", resources={"gpus": 1})) == ("queued", "exclusive", True)


def test_a_budget_that_went_unread_is_no_lasting_refusal():
    host = LeaseReading()
    unread = host.reading(cpus=None, failures=(Failure("it hangs"),))
    assert refusal(host.ask("a", resources={"cpus": 1}, reading=unread)) == ("not_read", None, True)
    assert refusal(host.ask("a", resources={"disk": "1GiB"}, reading=unread)) == ("not_read", "no_budget", False)


def test_the_share_of_gpu_memory_is_of_all_gpus_and_a_gate_has_none_to_keep():
    host = LeaseReading(EIGHT[:2])
    assert refusal(host.ask("a", need_gpu_memory=56 * GIB + 1)) == ("queued", "max_share", False)
    assert host.gate(exclusive=False, holder="a", need_gpu_memory="80GiB").admitted
    assert host.ask("a", need_gpu_memory="56GiB").lease.amounts == {"gpu_memory": 112 * GIB}


def test_more_gpus_than_the_host_has_is_a_matter_for_another_host():
    assert LeaseReading().ask("a", resources={"gpus": 2}).verdict.msg == (
        "The request for gpus is 2, and this host's budget is 1, so waiting cannot help. "
        "Ask for less, or use another host."
    )


def test_a_gpu_that_could_hold_the_need_later_is_picked_before_one_that_never_can():
    host = LeaseReading([h100(0)._replace(memory_total=16 * GIB), h100(1)], max_share=1)
    host.ask("a", gpu_ids=1, need_gpu_memory="1GiB")
    assert refusal(host.ask("b", resources={"gpus": 1}, need_gpu_memory="80GiB")) == ("memory_short", "exclusive", True)
