"""Which work counts as a listed workload's, and whether it may serve."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import Fence, Levels
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.serving import (
    ANY_WORKLOAD,
    Identities,
    Named,
    Up,
    find_workloads,
    is_fenced,
    room_needed,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.work import Cgroup, Member, Work
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.plans import HOST
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import UnitName

VLLM, OTHER = UnitName("vllm.service"), UnitName("other.service")
CONTAINER, COMMAND = UnitName("vllm", runtime="docker"), UnitName("launch", runtime="command")
SINCE = 1000


def work(name, *programs, on_gpu=(), role="stranger"):
    members = {pid: Member(pid, 1, program) for pid, program in enumerate(programs)}
    cgroup = Cgroup(f"/system.slice/{name}.service", "service", f"{name}.service", 0, ())
    return Work(name, role, (cgroup,), members, {}, None, frozenset(on_gpu), frozenset(), is_whole=True)


STRAY = work("stray", "python3", on_gpu=[7, 8])


def whose_is_the_stray(*works, began=0, is_one_shot=False, units=(VLLM,)):
    known = Identities({(it.name, None): it for it in units}, up=dict.fromkeys(units, Up(SINCE, is_one_shot)))
    return find_workloads([*works, STRAY], units, False, known, {7: began, 8: 99999}).get("stray")


@pytest.mark.parametrize(
    ("listed", "in_pair", "whose"),
    [([COMMAND], False, COMMAND), ([], True, ANY_WORKLOAD), ([], False, None), ([VLLM], True, None)],
)
def test_gpu_work_serves_beside_a_command_workload_and_on_a_worker_that_lists_nothing(listed, in_pair, whose):
    others = [work("job", "python3", on_gpu=[9], role="job"), work("db", "postgres")]
    assert find_workloads([STRAY, *others], listed, in_pair, Identities(), {}) == ({"stray": whose} if whose else {})


def test_gpu_work_is_a_listed_units_if_that_only_launches():
    assert whose_is_the_stray(work("vllm", "bash", "ssh")) == VLLM
    assert whose_is_the_stray(work("vllm", "bash", "python3")) is None
    assert whose_is_the_stray(work("vllm", "bash", "python3"), is_one_shot=True) == VLLM
    assert whose_is_the_stray(work("vllm", "bash", on_gpu=[1]), is_one_shot=True) is None


@pytest.mark.parametrize(("after", "whose"), [(-2, None), (-1, VLLM), (1198, VLLM), (1199, None)])
def test_gpu_work_that_appears_as_a_server_starts_is_its_worker(after, whose):
    assert whose_is_the_stray(work("vllm", "python3"), began=SINCE + after) == whose


def test_it_is_no_worker_while_a_listed_workload_has_the_gpu():
    works = [work("vllm", "python3"), work("other", "python3", on_gpu=[1])]
    assert whose_is_the_stray(*works, began=SINCE, units=(VLLM, OTHER)) is None


@pytest.mark.parametrize(
    ("named", "whose"),
    [
        (Named("vllm", CONTAINER), CONTAINER),
        (Named("x", None, "/system.slice/vllm.service"), VLLM),
        (Named("x", None, "/system.slice/cron.service"), None),
        (Named("x", None), None),
    ],
)
def test_a_container_serves_if_it_is_listed_or_its_client_is(named, whose):
    known = Identities({("vllm.service", None): VLLM}, {STRAY.cgroups[0].path: named})
    assert find_workloads([STRAY], [VLLM], False, known, {}).get("stray") == whose


def test_only_the_fences_own_units_are_fenced_and_only_while_it_sweeps():
    record = SimpleNamespace(fence=Fence((VLLM,)), is_swept=lambda boot: boot == "swept")
    assert [is_fenced(unit, record, "swept") for unit in (VLLM, ANY_WORKLOAD, OTHER)] == [True, True, False]
    assert (is_fenced(VLLM, record, "lifted"), is_fenced(VLLM, None, "swept")) == (False, False)


def levels(before, vacant):
    return Levels({HOST: before}, {}, None, vacant and {HOST: vacant})


@pytest.mark.parametrize(
    ("fields", "need"),
    [
        ({}, 90),
        ({"phase": "restoring"}, 90),
        ({"phase": "started"}, 0),
        ({"starting": True}, 0),
        ({"cleared": True}, 0),
        ({"levels": levels(10, None)}, 90),
        ({"levels": levels(10, 110)}, 100),
        ({"levels": levels(30, 110)}, 90),
        ({"levels": levels(10, 80)}, 80),
    ],
)
def test_a_model_needs_its_size_or_what_its_stop_gave_back_but_no_more_than_the_empty_host(fields, need):
    units = [SimpleNamespace(footprint=SimpleNamespace(host=size)) for size in (60, 30)]
    record = {"phase": "vacated", "starting": False, "cleared": False, "levels": None, "units": units, **fields}
    assert room_needed(SimpleNamespace(**record)) == need
