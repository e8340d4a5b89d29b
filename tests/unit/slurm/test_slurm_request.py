"""What a placement asks of Slurm, and what it does with the answers of the gates."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._placement import slurm_request
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.shape import Host, parse_shape
from ansible_collections.gpufleet.admission.plugins.module_utils._placement.slurm_allocation import Allocator
from ansible_collections.gpufleet.admission.plugins.module_utils._slurm.commands import Slurm
from ansible_collections.gpufleet.admission.plugins.plugin_utils._placing_slurm import after_gates
from support.fake_host import FakeHost

POOL = [Host(name, 4, 0, 4, 0, 64 * GIB, 0) for name in ("n1", "n2", "n3")]
BUSY = [host._replace(cpus_used=4, gpus_used=4, memory_used=64 * GIB) for host in POOL]


@pytest.mark.parametrize("pool", [POOL, BUSY])
@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ({"mem": GIB + 1}, "nodes=1 ntasks-per-node=1 cpus-per-task=1 mem=1025M"),
        ({"ntasks": 7, "gpus": 5}, "nodes=2 ntasks-per-node=4 cpus-per-task=1 gpus-per-node=3"),
        ({"ntasks": 6, "gpus": 5, "distribution": "pack"}, "nodes=2 ntasks=6 cpus-per-task=1 gpus=5"),
        ({"nodes": 2, "exclusive": True}, "nodes=2 ntasks-per-node=1 cpus-per-task=1 exclusive"),
        ({"nodes": 3, "ntasks": 1, "ntasks_per_node": 1}, "nodes=3 ntasks-per-node=1 cpus-per-task=1"),
    ],
)
def test_the_flags_of_a_layout(pool, words, flags):
    assert slurm_request.flags_of(slurm_request.shape_to_ask_for(pool, parse_shape(words))) == [
        f"--{f}" for f in flags.split()
    ]


def test_a_nodelist_is_required_unless_the_job_chooses_from_it():
    found = [slurm_request.required_and_allowed(POOL, parse_shape({"nodes": n, "nodelist": "n3,n2"})) for n in (1, 2)]
    assert found == [([], ["n3", "n2"]), (["n3", "n2"], ["n1", "n2", "n3"])]


def test_the_ranks_follow_the_nodelist_and_then_the_names():
    layout = slurm_request.lay_out_within(POOL[::-1], parse_shape({"nodes": 3, "ntasks": 4, "nodelist": "n2"}))
    assert [(share.name, share.tasks) for share in layout.hosts] == [("n2", 2), ("n1", 1), ("n3", 1)]


GRANTED = {"admitted": True, "granted": {"gpu_ids": [2]}, "cuda_visible_devices": "2"}
OCCUPIED = {"admitted": False, "verdict": "occupied", "msg": "A model.", "waiting_may_help": True}


def after(leases, state="placed", refused=None, wait=0, gpus=1):
    hosts = [{"name": name, "gpus": gpus} for name in leases]
    placement = {"state": state, "lane": "gpu", "hosts": hosts, "reason": None if hosts else "Too large."}
    last = {"start": 100, "wait": wait, "refused": refused or {}}
    return after_gates({"placement": placement, "waiting_may_help": False}, leases, last, 100)


def test_a_host_that_refuses_is_left_out_at_once_and_asked_again_only_while_the_job_waits():
    assert after({"a": GRANTED})["placement"]["state"] == "placed"
    first = after({"a": GRANTED, "b": OCCUPIED})
    assert (first["again"], first["at_once"], first["to_give_back"]) == (True, True, ["a"])
    assert list(first["round"]["refused"]) == ["b"]
    for wait in (0, 60):
        second = after({}, "rejected", first["round"]["refused"], wait)
        assert (second["again"], second["at_once"], second["round"]["refused"]) == (bool(wait), False, {})
        assert [second["placement"][key] for key in ("state", "reason")] == [
            "queued",
            "Too few hosts are usable. b is occupied: A model.",
        ]


def test_a_host_with_too_few_gpus_is_left_out_for_good():
    first = after({"a": GRANTED}, gpus=2, wait=60)
    assert first["placement"]["reason"] == "Too few hosts are usable. a has fewer usable GPUs than Slurm counts."
    assert (first["to_give_back"], after({}, "rejected", first["round"]["refused"], 60)["again"]) == (["a"], False)


@pytest.mark.parametrize(
    ("reason", "is_final"),
    [
        *((each, True) for each in ("AccountNotAllowed", "QOSNotAllowed", "QOSMinGRES", "QOSMaxCpuPerNode")),
        *((each, False) for each in ("Resources", "Priority", "QOSMaxCpuPerUserLimit", "AssocGrpGRES")),
    ],
)
def test_a_job_is_rejected_for_a_reason_that_no_wait_removes(monkeypatch, reason, is_final):
    monkeypatch.setattr(Slurm, "ask", lambda _slurm, *_argv: f"PENDING|{reason}\n")
    with pytest.raises(ReadError) as raised:
        Allocator(FakeHost(), 1)._check_on("job", 0)
    assert (raised.value.cause, raised.value.permanent) == (f"Slurm has not started it: {reason}.", is_final)
