import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._leases import ending
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Job
from support.readings import EIGHT, process
from support.tenancy import LeaseReading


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
    host = jobs(LeaseReading(treaties={"serving": {"floor": {"memory": "50GiB"}}}), **running)
    decision = host.ask("urgent", need_memory=need * GIB, priority=5, preempt=True)
    assert ([lease.name for lease in decision.victims], decision.lease) == (victims, None)
    assert host.ledger.counts.preempted == len(victims)


def test_a_lease_without_a_job_is_never_preempted():
    host = LeaseReading()
    host.ask("plain", exclusive=True)
    assert host.ask("urgent", exclusive=True, priority=9, preempt=True).victims == ()


def test_a_preemptor_goes_first_and_is_granted_only_once_the_memory_is_back():
    host = jobs(LeaseReading(), a=(0, 50), b=(0, 50))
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


def test_a_preemptor_waits_two_minutes_for_the_memory_and_kills_only_once():
    host = jobs(LeaseReading(), a=(0, 50), b=(0, 50))
    urgent = {"need_memory": "50GiB", "priority": 5, "preempt": True}
    host.ask("urgent", **urgent)
    host.end("b")
    host.strays = (process(50 * GIB),)
    for step in (40, 40, 39):
        host.now += step
        decision = host.ask("urgent", partial=True, **urgent)
        assert (decision.lease, decision.reclaiming) == (None, True)
    host.now += 1
    last = host.ask("urgent", **urgent)
    assert (last.victims, last.reclaiming, host.ledger.waiters) == ((), False, ())


def test_a_victims_gpu_and_its_memory_count_as_coming_back():
    host = LeaseReading(EIGHT[:2])
    for name, gpu in (("a", 0), ("b", 1)):
        host.ask(name, job=True, gpu_ids=gpu, need_gpu_memory="50GiB")
        host.use(name, 50 * GIB)
    decision = host.ask("urgent", exclusive=True, gpu_ids=0, need_gpu_memory="80GiB", priority=1, preempt=True)
    assert [lease.name for lease in decision.victims] == ["a"]


@pytest.mark.parametrize(
    ("need", "victims"), [(46, ["j19", "j18", "j17", "j16", "j15", "j14", "j13", "j12"]), (47, [])]
)
def test_a_floor_holds_among_more_jobs_than_can_be_tried_in_every_set(need, victims):
    host = LeaseReading(treaties={"serving": {"floor": {"memory": "60GiB"}}})
    jobs(host, **{f"serving-j{n}": (0, 5) for n in range(20)})
    decision = host.ask("urgent", need_memory=need * GIB, priority=5, preempt=True)
    assert [lease.name.removeprefix("serving-") for lease in decision.victims] == victims


def test_a_job_that_is_already_stopping_no_longer_holds_up_a_floor():
    host = LeaseReading(treaties={"serving": {"floor": {"memory": "50GiB"}}})
    jobs(host, serving1=(0, 50), serving2=(0, 50))
    host.save(host.ledger.holding(ending.ending(host.ledger.find("serving1"), "restore", "why"), host.now))
    decision = host.ask("urgent", need_memory="40GiB", priority=5, preempt=True)
    assert [lease.name for lease in decision.victims] == ["serving1"]
    assert (host.ledger.find("serving1").jobs[0].ending, host.ledger.counts.preempted) == ("restore", 0)


@pytest.mark.parametrize(("after", "victims"), [(29, []), (30, ["a"])])
def test_a_lease_with_time_left_is_not_preempted_for_its_job(after, victims):
    host = LeaseReading()
    lease = host.ask("a", exclusive=True, ttl=30).lease
    host.save(host.ledger.holding(lease._replace(jobs=(Job("1", 1e9),)), host.now))
    host.now += after
    assert [each.name for each in host.ask("urgent", exclusive=True, priority=1, preempt=True).victims] == victims
