"""When a restore is held back."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._judge.footprint import blocker, with_footprints
from ansible_collections.gpufleet.admission.plugins.module_utils._model.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._model.reading import Failure, Process
from ansible_collections.gpufleet.admission.plugins.module_utils._model.record import Stopped
from ansible_collections.gpufleet.admission.plugins.module_utils._model.settings import parse_settings
from support.readings import h100, process, record, spark, unit, verdict_on

OWN = "/system.slice/vllm.service"
BOX = "/system.slice/docker-1.scope"


def recorded(available, *processes, gpus=None, **unit_changes):
    model = unit(**unit_changes)
    reading = spark(available * GIB, units=(model,), gpu_processes=processes)
    reading = reading._replace(gpus=gpus or reading.gpus)
    return with_footprints(record(), [Stopped(model.key)], [model.key], reading, parse_settings({}))


def blocked(before, available, *processes, boot="boot", **changes):
    reading = spark(int(available * GIB), gpu_processes=processes)._replace(**changes)
    return blocker(before, before.units, reading, boot)


def test_blocks_only_one_byte_short_of_footprint_and_headroom():
    before, leftover = recorded(32, process(80 * GIB, cgroup=OWN)), process(26 * GIB)
    assert blocked(before, 86, leftover) is None
    assert blocked(before, 86 - 1 / GIB, leftover) == (
        "The units stay down: they need 80.0 GiB and the host has 86.0 GiB available, "
        "held by python (pid 4102, user svc, unit session-1.scope) with 26.0 GiB"
    )


def test_host_that_ran_with_less_than_the_headroom_can_go_back_to_that():
    stray = process(9 * GIB)
    assert blocked(recorded(3, process(100 * GIB, 1, cgroup=OWN), stray), 103, stray) is None


@pytest.mark.parametrize(
    ("changes", "blocks"),
    [
        ({}, False),
        ({"largest": (Process(7, "postgres", host_memory=2 * GIB),)}, False),
        ({"largest": tuple(Process(pid, "cc1plus", host_memory=2 * GIB) for pid in range(9))}, True),
        ({"gpu_processes": (process(None),)}, True),
        ({"gpu_processes": None, "failures": (Failure("it hangs"),)}, True),
        ({"gpu_processes": (process(40 * GIB, cgroup=OWN),), "units": (unit(state="inactive"),)}, True),
        ({"gpu_processes": (process(40 * GIB, cgroup=OWN),), "units": (unit(),)}, False),
    ],
    ids=["nobody", "small daemon", "many compilers", "withheld", "unread", "own leftover", "a unit that is back"],
)
def test_missing_memory_blocks_only_when_processes_can_account_for_it(changes, blocks):
    assert bool(blocked(recorded(32, process(80 * GIB, cgroup=OWN)), 50, **changes)) == blocks


def test_declared_size_counts_for_a_unit_that_was_still_loading():
    loading = process(10 * GIB, cgroup=OWN)
    assert recorded(100, loading, declared_memory=90 * GIB).units[0].footprint.host == 90 * GIB
    assert recorded(100, loading, host_memory=GIB).units[0].footprint.host == 11 * GIB


def test_withheld_figure_is_not_taken_for_zero():
    assert recorded(20, process(None, 1, cgroup=OWN), process(10 * GIB)).units[0].footprint.host == 90 * GIB


def test_container_counts_as_the_wrappers_and_a_stray_beside_it_does_not():
    server, worker, stray = process(GIB, 1, cgroup=BOX), process(79 * GIB, 2, cgroup=BOX), process(19 * GIB, 3)
    before = recorded(13, server, worker, stray)
    assert blocked(before, 93, stray) is None
    assert blocked(before, 14, worker, stray).startswith("The units stay down: they need 80.0 GiB")
    assert blocked(before, 13, server, worker, stray).startswith("The units stay down: they need 99.0 GiB")


def test_discrete_gpus_are_judged_each_on_its_own():
    before = recorded(100, process(60 * GIB, gpu=1, cgroup=OWN), gpus=(h100(0), h100(1, 20 * GIB)))
    assert blocked(before, 100, process(30 * GIB, gpu=0), gpus=(h100(0, 50 * GIB), h100(1))) is None
    problem = blocked(before, 100, process(30 * GIB, gpu=1), gpus=(h100(0), h100(1, 50 * GIB)))
    assert problem.startswith("The units stay down: they need 60.0 GiB and GPU 1 has 50.0 GiB available")


@pytest.mark.parametrize(
    ("token", "phase", "left", "verdict"),
    [
        ("t", "vacated", 1, "unoccupied"),
        ("other", "vacated", 1, "occupied"),
        (None, "vacated", 1, "occupied"),
        ("t", "vacated", 0, "occupied"),
        ("t", "restoring", 1, "occupied"),
    ],
)
def test_open_record_admits_only_its_own_token_while_it_is_vacated(token, phase, left, verdict):
    assert verdict_on(spark(vacate=record(phase=phase), vacate_left=left), token=token).verdict == verdict


def test_withheld_figures_on_a_discrete_gpu_share_what_is_unexplained():
    own, other = process(None, 1, cgroup=OWN), process(None, 2)
    before = recorded(100, own, other, process(10 * GIB), gpus=(h100(0, 20 * GIB),), declared_memory=9 * GIB)
    assert before.units[0].footprint == (0, (("GPU-A0", 25 * GIB),))


def test_a_containers_host_memory_is_part_of_what_must_fit():
    before = recorded(13, process(79 * GIB, 2, cgroup=BOX)._replace(host_memory=5 * GIB))
    assert blocked(before, 14, process(90 * GIB)).startswith("The units stay down: they need 84.0 GiB")


def test_after_a_reboot_a_pid_proves_nothing():
    server, stray = process(79 * GIB, 2, cgroup=BOX), process(19 * GIB, 3)
    before = recorded(13, server, stray)
    assert blocked(before, 93, stray) is None
    assert blocked(before, 93, stray, boot="next").startswith("The units stay down: they need 98.0 GiB")


@pytest.mark.parametrize(("held", "blocks"), [(18 * GIB, True), (18 * GIB - 1, False)])
def test_holders_block_from_half_of_the_shortfall(held, blocks):
    assert bool(blocked(recorded(32, process(80 * GIB, cgroup=OWN)), 50, process(held))) == blocks


def test_units_that_held_nothing_start_on_a_full_host():
    assert blocked(recorded(100), 1, process(110 * GIB)) is None
    assert blocked(recorded(100, host_memory=1), 1, process(110 * GIB)).startswith("The units stay down")


def test_a_discrete_gpu_needs_no_margin():
    before = recorded(100, process(60 * GIB, cgroup=OWN), gpus=(h100(0, 20 * GIB),))
    assert blocked(before, 100, process(20 * GIB), gpus=(h100(0, 60 * GIB),)) is None
    assert blocked(before, 100, process(20 * GIB), gpus=(h100(0, 60 * GIB - 1),)).startswith("The units stay down")


def test_a_second_stop_keeps_the_first_figures():
    before, late = recorded(3, process(100 * GIB, cgroup=OWN)), unit("late.service", host_memory=GIB)
    after = with_footprints(before, [Stopped(late.key)], [], spark(units=(late,)), parse_settings({}))
    assert ([each.footprint.host for each in after.units], after.margin) == ([100 * GIB, GIB], 3 * GIB // 2)


def test_only_untolerated_processes_outside_every_unit_may_be_a_wrappers():
    units = (unit(), unit("wrapper.service"))
    processes = (process(60 * GIB, 1, cgroup=OWN), process(20 * GIB, 2, cgroup=BOX), process(GIB, 3, name="Xorg"))
    settings = parse_settings({"tolerate": [{"name": "Xorg", "max_memory": "1GiB"}]})
    keys = [each.key for each in units]
    reading = spark(31 * GIB, units=units, gpu_processes=processes)
    before = with_footprints(record(), list(map(Stopped, keys)), keys, reading, settings)
    assert [loose.pid for loose in before.loose] == [2]
    assert blocked(before, 14, process(90 * GIB)).startswith("The units stay down: they need 80.0 GiB")


def test_a_failed_read_of_something_else_does_not_block():
    assert blocked(recorded(32, process(80 * GIB, cgroup=OWN)), 50, failures=(Failure("no load"),)) is None
