"""A gate leaves out the code for leases and vacates where they cannot change its verdict."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._gate.admission import judge
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.demand import demand_of, may_queue
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.queue import find_queued
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES
from support.fake_host import FakeHost
from support.readings import GB10, h100, spark


def used_before(host):
    host.serve()
    host.does("vacated", "restored")
    host.systemd.stop(host.systemd.units["model.service"])
    host.leasing().acquire(0)
    host.leasing().give_back(False)


def cut_over(host):
    host.add("next", running=False, holds=None)
    host.does("claimed", "stopped", "tried", "committed", "restored", token="c", cutover=True, cutover_units="next")


def rewritten(path, **changes):
    return lambda host: host.files.update({path: json.dumps({**json.loads(host.files[path]), **changes}).encode()})


def lease_in_memory_only(host):
    idle = host.files[LEASES.on_disk]
    host.leasing().acquire(0)
    host.files[LEASES.on_disk] = idle


CASES = {
    "idle": (lambda host: None, "unoccupied"),
    "a lease": (lambda host: host.leasing().acquire(0), "queued"),
    "a lease that only /run has": (lease_in_memory_only, "queued"),
    "a job with no lease": (lambda host: host.spawn("x", "/system.slice/gpufleet-job-j.service/job"), "not_read"),
    "a vacate": (lambda host: host.does("vacated", token="u"), "occupied"),
    "a cutover": (cut_over, "occupied"),
    **{
        f"{what} in {file.on_disk}": (change, "not_read")
        for file in (VACATES, LEASES)
        for what, change in {
            "a wrong checksum": rewritten(file.on_disk, crc32=1),
            "a newer format": rewritten(file.on_disk, version=99),
            "no state": rewritten(file.on_disk, state=None),
            "junk": lambda host, path=file.on_disk: host.files.update({path: b"junk"}),
        }.items()
    },
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_that_of_the_whole_reading(case):
    host, (change, expected) = FakeHost(), CASES[case]
    used_before(host)
    change(host)
    settings, request = parse_settings({"units": "model"}), parse_request({"need_memory": "1GiB"})
    short, whole = (read_host(host, settings, with_past=with_past) for with_past in (False, True))
    assert judge(short, settings, request) == judge(whole, settings, request)
    assert judge(short, settings, request).verdict == expected
    if case == "idle":
        assert (len(short.outcomes), len(whole.outcomes)) == (0, 1)


@given(
    gpus=st.sampled_from([(), (GB10,), (h100(0), h100(1))]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "need_memory": st.sampled_from(["1GiB", "100GiB", "1TiB"]),
            "need_gpu_memory": st.sampled_from(["1GiB", "1TiB"]),
            "exclusive": st.just(False),
            "gpu_ids": st.just([0]),
            "resources": st.sampled_from([{"cpus": 999}, {"gpus": 3}, {"disk": "1GiB"}]),
            "budgets": st.sampled_from([{"memory": "2GiB"}, {"gpu_memory": "2GiB"}]),
            "max_share": st.just("10%"),
            "max_concurrent": st.sampled_from([0, 1]),
            "treaties": st.just({"serving": {"max_share": "10%", "floor": {"memory": "100GiB"}}}),
        },
    ),
)
def test_a_request_that_is_not_held_against_the_queue_would_not_have_been_queued(gpus, options):
    settings = parse_settings({**options, "gpu_check": "auto"})
    demand = demand_of(spark(gpus=gpus), settings, parse_request({"need_memory": "1GiB", **options}))
    assert may_queue(demand, settings) or find_queued(demand, settings) is None
