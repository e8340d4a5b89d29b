import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB, MIB
from support.readings import EIGHT, h100, process
from support.tenancy import LeaseReading


def test_all_or_nothing_unless_partial_is_asked_for():
    host = LeaseReading(budgets={"cpus": 8})
    host.ask("a", need_memory="70GiB", resources={"cpus": 6})
    terms = {"need_memory": "36GiB", "need_gpu_memory": "12GiB", "resources": {"cpus": 4}}
    assert host.ask("b", **terms).lease is None
    lease = host.ask("b", partial=True, **terms).lease
    assert (lease.grant, lease.amounts, lease.need_gpu_memory) == ("partial", {"memory": 36 * GIB, "cpus": 2}, 9 * GIB)
    assert host.ask("b", partial=True, **terms).renewed
    assert host.ask("c", partial=True, resources={"cpus": 1}).lease is None
    assert host.ledger.counts == (1, 1, 2, 0)


def test_a_partial_grant_takes_the_free_gpus_and_what_is_left_on_them():
    host = LeaseReading([h100(0), h100(1), h100(2)], strays=[process(GIB, gpu=1)], max_share=1)
    lease = host.ask("a", partial=True, resources={"gpus": 3}, need_gpu_memory="90GiB").lease
    assert (lease.gpus, lease.need_gpu_memory, lease.grant) == ((0, 2), 80 * GIB, "partial")


def test_a_partial_grant_is_in_whole_mib_and_says_that_it_is_partial():
    host = LeaseReading(strays=[process(60 * GIB + 1)])
    decision = host.ask("a", partial=True, need_memory="80GiB")
    assert decision.lease.need_memory == 46 * GIB - MIB
    assert decision.verdict.msg.startswith("Granted the lease a in part for 4h: memory 46.0 GiB. ")


@pytest.mark.parametrize(("left", "granted"), [(MIB, MIB), (MIB - 1, None), (-GIB, None)])
def test_no_need_is_granted_as_nothing(left, granted):
    unified = LeaseReading(strays=[process(106 * GIB - left)])
    discrete = LeaseReading([h100(0)], strays=[process(80 * GIB - max(0, left))])
    for host, need in ((unified, "need_memory"), (discrete, "need_gpu_memory")):
        lease = host.ask("a", partial=True, resources={"cpus": 1}, **{need: "9GiB"}).lease
        assert (lease and getattr(lease, need)) == granted


def test_each_memory_of_a_discrete_host_shrinks_on_its_own():
    def granted(need_memory, need_gpu_memory, **budgets):
        host = LeaseReading(EIGHT[:2], max_share=1, budgets=budgets)
        lease = host.ask("a", partial=True, need_memory=need_memory, need_gpu_memory=need_gpu_memory).lease
        return lease.need_memory, lease.need_gpu_memory

    assert granted("110GiB", GIB + 1) == (106 * GIB, GIB + 1)
    assert granted(GIB + 1, "90GiB") == (GIB + 1, 80 * GIB)
    assert granted(GIB + 1, "50GiB", gpu_memory="60GiB") == (GIB + 1, 30 * GIB)


def test_a_gpu_that_is_short_of_memory_counts_for_a_partial_grant():
    host = LeaseReading([h100(0)], max_share=1)
    assert host.ask("a", partial=True, resources={"gpus": 1}, need_gpu_memory="90GiB").lease.need_gpu_memory == 80 * GIB
