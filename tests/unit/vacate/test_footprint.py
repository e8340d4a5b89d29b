"""The size of what is stopped. test_room.py has what a restore makes of it."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import Memory
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.memory.footprint import (
    unaccounted,
    with_footprints,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.memory.room import Room
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.plans import Stopped
from support.readings import h100, process, record, spark, unit, verdict_on

OWN = "/system.slice/vllm.service"
BOX = "/system.slice/docker-1.scope"


def recorded(available, *processes, gpus=None, **unit_changes):
    model = unit(**unit_changes)
    reading = spark(available * GIB, units=(model,), gpu_processes=processes)
    reading = reading._replace(gpus=gpus or reading.gpus)
    return with_footprints(record(), [Stopped(model.key, listed=True)], reading, parse_settings({}))


def lacks(before, available, *processes, boot="boot", **changes):
    """The need that does not fit, in GiB."""
    reading = spark(int(available * GIB), gpu_processes=processes)._replace(**changes)
    short = Room(before, before.units, reading, parse_settings({}), boot, False).shortage()
    return short and short.need / GIB


def test_it_lacks_room_only_one_byte_short_of_footprint_and_headroom():
    before = recorded(32, process(80 * GIB, cgroup=OWN))
    assert (lacks(before, 86), lacks(before, 86 - 1 / GIB)) == (None, 80)


def test_declared_size_counts_for_a_unit_that_was_still_loading():
    loading = process(10 * GIB, cgroup=OWN)
    assert recorded(100, loading, declared_memory=90 * GIB).units[0].footprint.host == 90 * GIB
    assert recorded(100, loading, host_memory=GIB).units[0].footprint.host == 11 * GIB


def test_withheld_figure_is_not_taken_for_zero():
    assert recorded(20, process(None, 1, cgroup=OWN), process(10 * GIB)).units[0].footprint.host == 90 * GIB


def test_container_counts_as_the_wrappers_and_a_stray_beside_it_does_not():
    server, worker, stray = process(GIB, 1, cgroup=BOX), process(79 * GIB, 2, cgroup=BOX), process(19 * GIB, 3)
    before = recorded(13, server, worker, stray)
    assert [lacks(before, 93, stray), lacks(before, 14, worker, stray)] == [None, 80]
    assert lacks(before, 13, server, worker, stray) == 99


def test_discrete_gpus_are_judged_each_on_its_own():
    before = recorded(100, process(60 * GIB, gpu=1, cgroup=OWN), gpus=(h100(0), h100(1, 20 * GIB)))
    assert lacks(before, 100, gpus=(h100(0, 50 * GIB), h100(1))) is None
    assert lacks(before, 100, gpus=(h100(0), h100(1, 50 * GIB))) == 60


def test_a_gpu_whose_memory_is_a_numa_node_needs_room_in_both():
    before = recorded(50, process(60 * GIB, cgroup=OWN), gpus=(h100(0, 20 * GIB)._replace(numa=True),))
    assert before.units[0].footprint == (60 * GIB, (("GPU-A0", 60 * GIB),))


def test_what_nobody_accounts_for_is_unknown_where_the_kernel_does_not_say_and_never_negative():
    sizes = [None, 8 * GIB, 50 * GIB]
    readings = [spark(memory=Memory(120 * GIB, 60 * GIB, 0, accounted=size, arc=2 * GIB)) for size in sizes]
    on_gpu = (process(30 * GIB), process(None, 2))
    assert [unaccounted(each._replace(gpu_processes=on_gpu)) for each in readings] == [None, 20 * GIB, 0]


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
    assert lacks(recorded(13, process(79 * GIB, 2, cgroup=BOX)._replace(host_memory=5 * GIB)), 14) == 84


def test_after_a_reboot_a_pid_proves_nothing():
    server, stray = process(79 * GIB, 2, cgroup=BOX), process(19 * GIB, 3)
    before = recorded(13, server, stray)
    assert (lacks(before, 93, stray), lacks(before, 93, stray, boot="next")) == (None, 98)


def test_units_that_held_nothing_start_on_a_full_host():
    assert (lacks(recorded(100), 1), lacks(recorded(100, host_memory=1), 1)) == (None, 1 / GIB)


def test_a_discrete_gpu_needs_no_margin():
    before = recorded(100, process(60 * GIB, cgroup=OWN), gpus=(h100(0, 20 * GIB),))
    assert [lacks(before, 100, gpus=(h100(0, 60 * GIB - less),)) for less in (0, 1)] == [None, 60]


def test_a_second_stop_keeps_the_first_figures():
    before, late = recorded(3, process(100 * GIB, cgroup=OWN)), unit("late.service", host_memory=GIB)
    after = with_footprints(before, [Stopped(late.key)], spark(units=(late,)), parse_settings({}))
    assert ([each.footprint.host for each in after.units], after.margin) == ([100 * GIB, GIB], 3 * GIB // 2)
    assert after.levels[:2] == ({"host": 3 * GIB}, {"host": 101 * GIB})


def test_only_untolerated_processes_outside_every_unit_may_be_a_wrappers():
    units = (unit(), unit("wrapper.service"))
    processes = (process(60 * GIB, 1, cgroup=OWN), process(20 * GIB, 2, cgroup=BOX), process(GIB, 3, name="Xorg"))
    settings = parse_settings({"tolerate": [{"name": "Xorg", "max_memory": "1GiB"}]})
    reading = spark(31 * GIB, units=units, gpu_processes=processes)
    before = with_footprints(record(), [Stopped(each.key, listed=True) for each in units], reading, settings)
    assert ([each.pid for each in before.outside_processes], lacks(before, 14)) == ([2], 80)
