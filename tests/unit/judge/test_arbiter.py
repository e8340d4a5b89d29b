import itertools

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._judge import arbiter, bookkeeping
from ansible_collections.gpufleet.admission.plugins.module_utils._judge.subletting import sublet
from ansible_collections.gpufleet.admission.plugins.module_utils._model.errors import OptionError, Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._model.ledger import Job
from ansible_collections.gpufleet.admission.plugins.module_utils._model.quantities import GIB, MIB
from ansible_collections.gpufleet.admission.plugins.module_utils._model.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._read.envelope import encode
from support.readings import h100, process, record, unit
from support.tenancy import Tenancy

JOB_IDS = map(str, itertools.count(100))
EIGHT = [h100(index) for index in range(8)]


def refusal(decision):
    verdict = decision.verdict
    assert decision.lease is None
    return verdict.verdict, verdict.reason, verdict.waiting_may_help


def test_a_lease_is_promised_to_the_byte():
    host = Tenancy()
    assert host.ask("a", need_memory="70GiB").verdict.msg == (
        "Granted the lease a for 4h: memory 70.0 GiB. "
        "There is room to share: 112.0 GiB is available for a need of 70.0 GiB."
    )
    verdict = host.ask("b", need_memory=36 * GIB + 1).verdict
    assert (verdict.verdict, verdict.promised) == ("memory_short", 70 * GIB)
    assert host.ask("b", need_memory=36 * GIB).lease.amounts == {"memory": 36 * GIB}


@pytest.mark.parametrize(("used", "promised"), [(0, 70), (50, 20), (80, 0)])
def test_what_a_job_has_taken_is_no_longer_promised(used, promised):
    host = Tenancy()
    host.ask("a", job=True, need_memory="70GiB")
    host.use("a", used * GIB)
    assert host.gate().promised == promised * GIB


def test_gpu_memory_is_promised_on_the_leases_own_gpus():
    host = Tenancy(EIGHT)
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
    host = Tenancy(EIGHT)
    host.ask("a", **held)
    assert host.ask("b", **asked).verdict.reason == ("exclusive" if overlap else None)


def test_a_queued_verdict_names_the_holder():
    host = Tenancy()
    host.ask("build", holder="ci", label="image", exclusive=True)
    verdict = host.gate()
    assert verdict.msg == "Queued behind the lease build of ci, which is exclusive. Wait, or use another host."
    assert (verdict.reasons, verdict.holders, verdict.position) == (("queued",), (("build", "ci", "image", 0),), 1)
    assert host.gate(lease="build").admitted


@pytest.mark.parametrize(
    ("host", "granted"),
    [
        (Tenancy(max_concurrent=None), 1),
        (Tenancy(EIGHT, max_concurrent=None), 4),
        (Tenancy(max_concurrent=2), 2),
        (Tenancy(max_concurrent=0), 4),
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
    host = Tenancy(EIGHT, budgets={kind: budget})
    first, second, third = (host.ask(name, resources={kind: half}) for name in "abc")
    assert (first.lease.grant, second.lease.grant, refusal(third)) == ("full", "full", ("queued", "no_budget", True))
    assert f"{shown} of this host's budget of {shown} is held by the lease a of a and 1 more." in third.verdict.msg
    assert host.ledger.counts == (2, 0, 1, 0)


def test_a_kind_without_a_budget_can_never_be_granted_even_on_an_occupied_host():
    decision = Tenancy(strays=[process(GIB)]).ask("a", waits=True, exclusive=True, resources={"disk": "1GiB"})
    assert refusal(decision) == ("occupied", "no_budget", False)
    assert decision.verdict.msg == (
        "The request for disk is 1.0 GiB, and this host's budget is 0.0 GiB, so waiting cannot help. "
        "Ask for less, or raise gpufleet_budgets."
    )
    assert decision.ledger.waiters == ()


def test_one_holder_gets_seventy_percent_of_shared_memory():
    host = Tenancy(treaties={"big": {"max_share": 0.8}})
    assert refusal(host.ask("a", need_memory=84 * GIB + 1)) == ("queued", "max_share", False)
    assert host.ask("a", holder="x", need_memory=84 * GIB).lease
    assert refusal(host.ask("b", holder="x", need_memory="1GiB")) == ("queued", "max_share", True)
    assert host.gate(holder="x", exclusive=False, need_memory="1GiB").reason == "max_share"
    assert host.ask("b", holder="y", need_memory="1GiB").lease
    assert host.ask("c", holder="x", need_memory="12GiB", treaty="big").lease


def test_the_share_spares_exclusive_leases_and_cpus_and_gpus_unless_set_for_them():
    assert Tenancy().ask("a", exclusive=True, need_memory="100GiB").lease
    assert Tenancy(max_share="50%").ask("a", resources={"cpus": 20, "gpus": 1}).lease
    assert Tenancy(max_share={"cpus": "50%"}).ask("a", resources={"cpus": 11}).verdict.reason == "max_share"


def test_an_unknown_treaty_is_bad_input():
    with pytest.raises(OptionError, match=r"^treaty: 'x' is not among this host's treaties: big$"):
        Tenancy(treaties={"big": {}}).ask("a", need_memory="1GiB", treaty="x")


def test_all_or_nothing_unless_partial_is_asked_for():
    host = Tenancy(budgets={"cpus": 8})
    host.ask("a", need_memory="70GiB", resources={"cpus": 6})
    terms = {"need_memory": "36GiB", "need_gpu_memory": "12GiB", "resources": {"cpus": 4}}
    assert host.ask("b", **terms).lease is None
    lease = host.ask("b", partial=True, **terms).lease
    assert (lease.grant, lease.amounts, lease.need_gpu_memory) == ("partial", {"memory": 36 * GIB, "cpus": 2}, 9 * GIB)
    assert host.ask("b", partial=True, **terms).renewed
    assert host.ask("c", partial=True, resources={"cpus": 1}).lease is None
    assert host.ledger.counts == (1, 1, 2, 0)


def test_a_partial_grant_takes_the_free_gpus_and_what_is_left_on_them():
    host = Tenancy([h100(0), h100(1), h100(2)], strays=[process(GIB, gpu=1)], max_share=1)
    lease = host.ask("a", partial=True, resources={"gpus": 3}, need_gpu_memory="90GiB").lease
    assert (lease.gpus, lease.need_gpu_memory, lease.grant) == ((0, 2), 80 * GIB, "partial")


def test_gpus_are_picked_free_of_leases_and_untolerated_processes():
    strays = [process(GIB, gpu=0), process(MIB, pid=7, name="monitor", gpu=1)]
    host = Tenancy(EIGHT[:4], strays, tolerate=[{"name": "monitor", "max_memory": "2MiB"}])
    assert host.ask("a", job=True, exclusive=True, resources={"gpus": 2}).lease.gpus == (1, 2)
    host.use("a", GIB)
    assert refusal(host.ask("b", resources={"gpus": 2})) == ("queued", "exclusive", True)
    assert refusal(host.ask("b", resources={"gpus": 4})) == ("occupied", "exclusive", True)
    assert refusal(host.ask("b", resources={"gpus": 5})) == ("occupied", "no_budget", False)
    assert host.ask("b", resources={"gpus": 1}).lease.visible_devices == "3"


def test_a_gpu_job_is_never_granted_on_a_host_without_a_gpu():
    assert refusal(Tenancy(()).ask("a", resources={"gpus": 1})) == ("queued", "no_budget", False)
    assert refusal(Tenancy((), budgets={"gpus": 2}).ask("a", resources={"gpus": 1})) == ("queued", "no_budget", False)
    assert Tenancy(()).ask("a", resources={"cpus": 1}).lease.visible_devices == ""


def test_asking_again_renews_and_other_terms_are_judged_anew():
    host = Tenancy()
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
    host = Tenancy()
    host.ask("a", exclusive=True)
    host.ask("b", exclusive=True, waits=True)
    host.boot = "second"
    assert (host.names, host.ledger.waiters, host.ledger.counts.full) == ([], (), 1)


def test_only_the_holder_releases_and_a_job_keeps_its_lease():
    host = Tenancy()
    host.ask("a", job=True, need_memory="1GiB")
    with pytest.raises(Refused, match=r"^The lease a is held by a\. To release it all the same, pass that as holder"):
        bookkeeping.release(host.ledger, host.now, "a", "b", None)
    host.save(bookkeeping.release(host.ledger, host.now, "a", "a", None))
    host.now += 10**6
    assert host.names == ["a"]
    host.jobs.clear()
    assert host.names == []


def test_the_ledger_does_not_grow_with_past_leases():
    host = Tenancy()
    for number in range(200):
        host.ask(str(number), exclusive=True)
        host.end(str(number))
    assert len(encode(host.ledger)) < 250


def test_waiters_go_by_priority_then_age_and_age_raises_priority():
    host = Tenancy()
    host.ask("held", exclusive=True)
    queue = {"old": 0}
    for _step in range(3):
        host.ask("old", waits=True, exclusive=True)
        host.now += 30
    queue.update(first=2, second=2, younger=1)
    positions = {
        name: host.ask(name, True, exclusive=True, priority=rank).verdict.position for name, rank in queue.items()
    }
    assert positions == {"old": 1, "first": 1, "second": 2, "younger": 4}
    host.end("held")
    assert host.ask("second", True, exclusive=True, priority=2).verdict.msg == (
        "Queued behind the request first of first. Wait, or use another host."
    )
    assert host.ask("first", True, exclusive=True, priority=2).lease


def test_a_small_request_does_not_overtake_until_the_waiter_stops_asking():
    host = Tenancy()
    host.ask("a", need_memory="60GiB")
    host.ask("large", waits=True, need_memory="60GiB")
    host.now += 44
    assert refusal(host.ask("small", need_memory="1GiB")) == ("queued", "waiter", True)
    host.now += 1
    assert host.ask("small", need_memory="1GiB").lease


def test_a_waiter_at_its_share_keeps_only_its_own_holder_back():
    host = Tenancy()
    host.ask("a", holder="x", need_memory="60GiB")
    host.ask("b", holder="x", waits=True, need_memory="30GiB")
    assert host.ask("c", holder="x", need_memory="1GiB").verdict.reason == "waiter"
    assert host.ask("c", holder="y", need_memory="1GiB").lease


def test_a_waiter_for_a_serving_unit_keeps_nobody_back():
    host = Tenancy(EIGHT)
    request = host.request("a", exclusive=True)
    serving = host.reading()._replace(units=(unit(),))
    host.save(arbiter.decide(serving, host.settings, request, request.booking, True).ledger)
    assert (len(host.ledger.waiters), host.ask("b", need_memory="1GiB").lease.name) == (1, "b")


def test_a_vacates_end_takes_its_own_leases_only():
    host = Tenancy()
    host.ask("before", need_memory="1GiB")
    for name, job in (("plain", False), ("job", True)):
        request = host.request(name, job, need_memory="1GiB", token="t")
        vacated = host.reading()._replace(vacate=record(phase="vacated"), vacate_left=5)
        host.save(arbiter.decide(vacated, host.settings, request, request.booking, False).ledger)
    ledger = bookkeeping.end_bracket(host.ledger, host.now, "t")
    assert [(lease.name, [job.ending for job in lease.jobs]) for lease in ledger.leases] == [
        ("before", []),
        ("job", ["restore"]),
    ]


def jobs(host, **sizes):
    """Each is (priority, GiB), and they start in this order."""
    for name, (priority, size) in sizes.items():
        host.now += 1
        treaty = "serving" if name.startswith("serving") else None
        assert host.ask(name, job=True, need_memory=size * GIB, priority=priority, treaty=treaty).lease
        host.use(name, size * GIB)
    return host


@pytest.mark.parametrize(
    ("running", "need", "victims"),
    [
        ({"old": (0, 35), "new": (0, 35), "high": (1, 35)}, 30, ["new"]),
        ({"low": (0, 35), "newer": (1, 35), "newest": (2, 35)}, 30, ["low"]),
        ({"big": (0, 60), "s1": (0, 20), "s2": (0, 20)}, 40, ["big"]),
        ({"s1": (0, 20), "s2": (0, 20), "big": (1, 60)}, 40, ["s2", "s1"]),
        ({"tiny": (0, 5), "big": (1, 50), "equal": (5, 50)}, 40, ["big"]),
        ({"low": (0, 20), "equal": (5, 80)}, 40, []),
        ({"serving1": (0, 50), "serving2": (0, 50)}, 40, ["serving2"]),
        ({"serving1": (0, 50), "serving2": (0, 50)}, 70, []),
        ({f"j{n}": (0, 5) for n in range(20)}, 46, [f"j{n}" for n in range(19, 11, -1)]),
    ],
)
def test_preemption_takes_the_lowest_the_fewest_and_the_newest_or_none(running, need, victims):
    host = jobs(Tenancy(treaties={"serving": {"floor": {"memory": "50GiB"}}}), **running)
    decision = host.ask("urgent", need_memory=need * GIB, priority=5, preempt=True)
    assert ([lease.name for lease in decision.victims], decision.lease) == (victims, None)
    assert host.ledger.counts.preempted == len(victims)


def test_a_lease_without_a_job_is_never_preempted():
    host = Tenancy()
    host.ask("plain", exclusive=True)
    assert host.ask("urgent", exclusive=True, priority=9, preempt=True).victims == ()


def test_a_preemptor_goes_first_and_is_granted_only_once_the_memory_is_back():
    host = jobs(Tenancy(), a=(0, 50), b=(0, 50))
    urgent = {"need_memory": "50GiB", "priority": 5, "preempt": True}
    assert host.ask("urgent", **urgent).reclaiming
    assert host.ledger.find("b").jobs[0].why == "The job was preempted by the request urgent of urgent, at priority 5."
    host.end("b")
    host.strays = (process(50 * GIB),)
    again = host.ask("urgent", **urgent)
    assert (again.lease, again.victims, again.reclaiming) == (None, (), True)
    host.strays = ()
    assert host.ask("thief", need_memory="50GiB", priority=9).verdict.reason == "waiter"
    assert host.ask("urgent", **urgent).lease


def sublease(host, reading=None, **options):
    request = parse_request({"lease": "a", **options})
    verdict, lease = sublet(reading or host.reading(), host.settings, request, Job(next(JOB_IDS), 1e9))
    if lease:
        host.save(host.ledger.holding(lease, host.now))
        return lease.jobs[-1].gpus
    return verdict.waiting_may_help, verdict.msg


def test_jobs_inside_a_lease_share_what_it_has():
    host = Tenancy(EIGHT)
    host.ask("a", need_memory="30GiB", need_gpu_memory="60GiB", gpu_ids=[2, 3], resources={"cpus": 4})
    one_gpu = {"need_memory": "10GiB", "need_gpu_memory": "50GiB", "resources": {"gpus": 1, "cpus": 2}}
    assert [sublease(host, **one_gpu) for _job in range(2)] == [(2,), (3,)]
    wait = "Wait for its other jobs, or lease more."
    for options, answer in (
        (
            {"need_memory": "11G"},
            (True, f"The job's need of memory is 11.0 GiB, and the lease a has 10.0 GiB left. {wait}"),
        ),
        ({"resources": "gpus=1"}, (True, f"The job's need of gpus is 1, and the lease a has 0 left. {wait}")),
        ({"resources": "cpus=5"}, (False, "The job's need of cpus is 5, and the lease a has 4 left. Lease more.")),
        ({"gpu_ids": 5}, (False, "The job asks for GPU 5, which the lease a does not have. Lease more.")),
    ):
        assert sublease(host, **options) == answer
    assert sublease(host, need_gpu_memory="11GiB")[1].startswith("The job's need of gpu_memory is 11.0 GiB, and")
    assert sublease(host, need_gpu_memory="10GiB", gpu_ids="GPU-A3") == (3,)
    with pytest.raises(Refused, match=r"^The lease a cannot be changed while a job runs under it\.$"):
        host.ask("a", need_memory="1GiB")
    host.end("a")
    with pytest.raises(Refused, match=r"^There is no lease a to run under\. It may have ended\.$"):
        sublease(host)


def test_a_job_inside_a_lease_is_refused_beside_a_model_that_has_come_up_since():
    host = Tenancy()
    host.ask("a", exclusive=True, need_memory="48GiB")
    assert sublease(host, host.reading()._replace(units=(unit(),)))[1].startswith("Occupied by unit vllm.service")
    host.strays = (process(97 * GIB),)
    assert sublease(host, need_memory="48GiB")[1].startswith("Memory is short by 39.0 GiB")
    assert sublease(host, need_memory="9GiB") == (0,)


def test_nothing_is_granted_that_would_get_a_running_job_killed():
    host = Tenancy()
    request = host.request("a", job=True, need_memory="10GiB")
    host.submit(request._replace(booking=request.booking._replace(floor=40 * GIB)))
    assert host.ask("b", need_memory="63GiB").verdict.headroom == 40 * GIB
    assert host.names == ["a"]
    assert host.ask("b", need_memory="62GiB").lease


def test_a_waiter_for_a_stray_keeps_nobody_back():
    host = Tenancy(EIGHT, strays=[process(GIB, gpu=3)])
    host.ask("a", waits=True, exclusive=True, gpu_ids=3)
    assert (len(host.ledger.waiters), host.ask("b", resources={"gpus": 1}).lease.gpus) == (1, (0,))
