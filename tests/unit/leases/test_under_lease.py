import itertools

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.under_lease import admit_under_lease
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Job
from support.readings import EIGHT, process, unit
from support.tenancy import LeaseReading

JOB_IDS = map(str, itertools.count(100))


def sublease(host, reading=None, **options):
    request = parse_request({"lease": "a", **options})
    verdict, lease = admit_under_lease(reading or host.reading(), host.settings, request, Job(next(JOB_IDS), 1e9))
    if lease:
        host.save(host.ledger.holding(lease, host.now))
        return lease.jobs[-1].gpus
    return verdict.waiting_may_help, verdict.msg


def test_jobs_inside_a_lease_share_what_it_has():
    host = LeaseReading(EIGHT)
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
    host = LeaseReading()
    host.ask("a", exclusive=True, need_memory="48GiB")
    assert sublease(host, host.reading(units=(unit(),)))[1].startswith("Occupied by unit vllm.service")
    host.strays = (process(97 * GIB),)
    assert sublease(host, need_memory="48GiB")[1].startswith("Memory is short by 39.0 GiB")
    assert sublease(host, need_memory="9GiB") == (0,)


def test_a_job_is_not_held_back_by_the_load_of_its_own_lease():
    host = LeaseReading()
    host.ask("a", need_memory="9GiB")
    assert sublease(host, host.reading(load=99.0), need_memory="9GiB") == (0,)


def test_on_unified_memory_a_jobs_two_needs_are_one():
    host = LeaseReading()
    host.ask("a", need_memory="30GiB")
    assert sublease(host, need_memory="10GiB", need_gpu_memory="21GiB") == (
        False,
        "The job's need of memory is 31.0 GiB, and the lease a has 30.0 GiB left. Lease more.",
    )
    host.strays = (process(77 * GIB),)
    assert sublease(host, need_memory="10GiB", need_gpu_memory="20GiB")[1].startswith("Memory is short by 1.0 GiB")
    host.strays = ()
    assert sublease(host, need_memory="10GiB", need_gpu_memory="20GiB") == (0,)
    assert host.ledger.find("a").jobs[0].amounts == {"memory": 30 * GIB}


def test_a_job_has_what_is_left_on_the_fullest_of_its_gpus():
    host = LeaseReading(EIGHT)
    host.ask("a", need_gpu_memory="60GiB", gpu_ids=[2, 3])
    assert sublease(host, need_gpu_memory="50GiB", gpu_ids=2) == (2,)
    assert "the lease a has 10.0 GiB left" in sublease(host, need_gpu_memory=10 * GIB + 1)[1]
    assert sublease(host, need_gpu_memory="10GiB") == (2, 3)


@pytest.mark.parametrize("options", [{"need_memory": "1B"}, {"need_gpu_memory": "1B"}, {"resources": "gpus=1"}])
def test_a_lease_has_none_of_what_it_did_not_ask_for(options):
    host = LeaseReading(EIGHT)
    host.ask("a", resources={"cpus": 1})
    waiting_may_help, msg = sublease(host, **options)
    assert (waiting_may_help, msg.endswith(" left. Lease more.")) == (False, True)
    assert sublease(host, resources="cpus=1") == ()


def test_a_jobs_floor_is_its_headroom_and_a_refusal_is_a_whole_verdict():
    host = LeaseReading()
    host.ask("a", need_memory="9GiB")

    def verdict(floor, need):
        request = parse_request({"lease": "a", "need_memory": need * GIB})
        found = admit_under_lease(host.reading(), host.settings, request, Job("1", 1e9, floor * GIB))[0]
        return found.verdict, found.admitted, found.headroom // GIB

    assert [verdict(2, 9), verdict(104, 9), verdict(2, 10)] == [
        ("unoccupied", True, 6),
        ("memory_short", False, 104),
        ("queued", False, 6),
    ]


def test_no_job_starts_once_the_leases_time_is_over():
    host = LeaseReading()
    host.ask("a", need_memory="9GiB", ttl=30)
    host.now += 29
    assert sublease(host) == (0,)
    host.now += 1
    with pytest.raises(Refused, match=r"^There is no lease a to run under\. It may have ended\.$"):
        sublease(host)
