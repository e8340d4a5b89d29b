import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Failure
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.queue import in_order
from ansible_collections.gpufleet.admission.plugins.module_utils._leases import ending
from support.readings import EIGHT, process, record, unit
from support.tenancy import LeaseReading, refusal


def test_waiters_go_by_priority_then_age_and_age_raises_priority():
    host = LeaseReading()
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
    host = LeaseReading()
    host.ask("a", need_memory="60GiB")
    host.ask("large", waits=True, need_memory="60GiB")
    host.now += 44
    assert refusal(host.ask("small", need_memory="1GiB")) == ("queued", "waiter", True)
    host.now += 1
    assert host.ask("small", need_memory="1GiB").lease


def test_a_waiter_at_its_share_keeps_only_its_own_holder_back():
    host = LeaseReading()
    host.ask("a", holder="x", need_memory="60GiB")
    host.ask("b", holder="x", waits=True, need_memory="30GiB")
    assert host.ask("c", holder="x", need_memory="1GiB").verdict.reason == "waiter"
    assert host.ask("c", holder="y", need_memory="1GiB").lease


def test_a_waiter_for_a_serving_unit_keeps_nobody_back():
    host = LeaseReading(EIGHT)
    host.ask("a", waits=True, exclusive=True, reading=host.reading(units=(unit(),)))
    assert (len(host.ledger.waiters), host.ask("b", need_memory="1GiB").lease.name) == (1, "b")


def test_a_waiter_for_a_stray_keeps_nobody_back():
    host = LeaseReading(EIGHT, strays=[process(GIB, gpu=3)])
    host.ask("a", waits=True, exclusive=True, gpu_ids=3)
    assert (len(host.ledger.waiters), host.ask("b", resources={"gpus": 1}).lease.gpus) == (1, (0,))


def test_a_waiter_on_an_unread_host_keeps_nobody_back():
    host = LeaseReading()
    host.ask("a", waits=True, exclusive=True, reading=host.reading(failures=(Failure("it hangs"),)))
    assert (len(host.ledger.waiters), host.ask("b", need_memory="1GiB").lease.name) == (1, "b")


def test_a_waiter_for_a_leases_own_process_keeps_its_place():
    host = LeaseReading()
    host.ask("a", job=True, need_memory="9GiB")
    host.use("a", GIB)
    assert refusal(host.ask("b", waits=True, exclusive=True)) == ("occupied", "exclusive", True)
    assert refusal(host.ask("c", need_memory="1GiB")) == ("queued", "waiter", True)


def test_the_message_counts_those_ahead_and_the_holder_of_a_lease_passes_them():
    host = LeaseReading()
    host.ask("a", need_memory="60GiB")
    for name in "bc":
        host.ask(name, waits=True, need_memory="60GiB")
    verdict = host.ask("e", need_memory="1GiB").verdict
    assert verdict.msg == "Queued behind the request b of b and 1 more. Wait, or use another host."
    assert verdict.position == 3
    assert host.ask("a", need_memory="50GiB").lease.amounts == {"memory": 50 * GIB}


@pytest.mark.parametrize(("waited", "order"), [(59, ["new", "old"]), (60, ["old", "new"])])
def test_a_minute_of_waiting_is_worth_one_step_of_priority(waited, order):
    host = LeaseReading()
    host.ask("held", exclusive=True)
    for step in (30, waited - 30):
        host.ask("old", waits=True, exclusive=True)
        host.now += step
    assert host.ask("new", waits=True, exclusive=True, priority=1).verdict.position == order.index("new") + 1
    assert [waiter.name for waiter in in_order(host.reading())] == order


@pytest.mark.parametrize(("priority", "preempt", "granted"), [(2, True, True), (2, False, False), (1, True, False)])
def test_only_a_preemptor_passes_an_aged_waiter_and_only_one_of_lower_priority(priority, preempt, granted):
    host = LeaseReading()
    host.ask("held", need_memory="60GiB")
    for _step in range(5):
        host.ask("old", waits=True, need_memory="60GiB", priority=1)
        host.now += 30
    assert bool(host.ask("new", need_memory="1GiB", priority=priority, preempt=preempt).lease) == granted


def test_inside_a_vacate_only_its_own_waiters_are_ahead():
    host = LeaseReading()
    host.ask("held", need_memory="60GiB")
    host.ask("outside", waits=True, need_memory="60GiB")

    def inside(name, need):
        vacated = host.reading(vacate=record(phase="vacated"), vacate_left=5)
        return host.ask(name, waits=True, need_memory=need, token="t", reading=vacated)

    assert inside("a", "1GiB").lease.token == "t"
    assert inside("b", "60GiB").lease is None
    assert inside("c", "1GiB").verdict.msg.startswith("Queued behind the request b of b. ")
    ledger = ending.end_leases_of_vacate(host.ledger, host.now, "t")
    assert [waiter.name for waiter in ledger.waiters] == ["outside"]


def test_a_release_takes_a_waiter_out_of_the_queue():
    host = LeaseReading()
    host.ask("held", exclusive=True)
    for name in "ab":
        host.ask(name, waits=True, exclusive=True)
    assert [waiter.name for waiter in ending.release(host.ledger, host.now, "a", "a", None).waiters] == ["b"]
    assert ending.release(host.ledger, host.now, "a", "another", None) == host.ledger


@pytest.mark.parametrize("first_to_look", ["a", "b", "c"])
def test_waiters_keep_their_order_when_an_occupant_goes(first_to_look):
    host, granted = LeaseReading(strays=[process(GIB)]), []
    for name in "abc":
        assert host.ask(name, waits=True, exclusive=True).verdict.verdict == "occupied"
        host.now += 1
    host.strays = ()
    for name in first_to_look + "cba" * 3:
        if name not in granted and host.ask(name, waits=True, exclusive=True).lease:
            granted.append(name)
            host.end(name)
    assert granted == ["a", "b", "c"]


def test_an_earlier_waiter_whose_own_occupant_stays_holds_nobody_up_for_long():
    host = LeaseReading(EIGHT, strays=[process(GIB, pid=1, gpu=0), process(GIB, pid=2, gpu=1)])

    def ask(name, gpu):
        return host.ask(name, waits=True, exclusive=True, gpu_ids=gpu).verdict.verdict

    assert (ask("a", 0), ask("b", 1)) == ("occupied", "occupied")
    host.strays = host.strays[:1]
    assert (ask("b", 1), ask("a", 0), ask("b", 1)) == ("queued", "occupied", "unoccupied")


def test_a_refusal_names_the_job_and_how_to_end_it():
    host = LeaseReading(max_concurrent=1)
    host.ask("train", job=True, holder="ci", need_memory="70GiB")
    host.use("train", 60 * GIB)
    way = "Wait for it, use another host, or end it with gpufleet cancel 1."
    assert host.gate().msg == (
        f"Occupied by the job train (1) of ci, which holds 60.0 GiB of GPU memory; "
        f"52.0 GiB of host memory is available. {way}"
    )
    assert host.ask("b", need_memory="1GiB").verdict.msg == (
        f"Queued behind the job train (1) of ci, since max_concurrent is 1. {way}"
    )
    assert "with 60.0 GiB, in the job train (1) of ci. Free some" in host.ask("b", need_memory="50GiB").verdict.msg
