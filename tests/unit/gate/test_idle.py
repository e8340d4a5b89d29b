"""What the state files do to the verdict of a host that has been used before."""

import json

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES
from support.fake_host import FakeHost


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
def test_only_what_is_open_or_unread_refuses(case):
    host, (change, expected) = FakeHost(), CASES[case]
    used_before(host)
    change(host)
    assert host.gate(units="model", need_memory="1GiB").verdict == expected
