import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import Failure
from ansible_collections.gpufleet.admission.plugins.module_utils._core.figures import GpuUse, Memory, Process
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB, MIB
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.occupants import is_small
from support.readings import GB10, h100, process, record, spark, unit, verdict_on

IN_UNIT = "/system.slice/vllm.service"


@pytest.mark.parametrize(
    ("owned_by", "subject", "msg"),
    [
        (None, None, None),
        ("a", "a", None),
        ("anyone", "a", None),
        ("anyone", None, None),
        ("a", "b", "This host is owned by a, not b. Use a host of b, or correct gpufleet_owned_by."),
        ("a", "anyone", "This host is owned by a, not anyone. Use a host of anyone, or correct gpufleet_owned_by."),
        ("a", " ", "This host is owned by a, and the request names no subject. Pass subject."),
        (None, "a", "This host has no owner, so it is not a's. Set gpufleet_owned_by to a, or to anyone."),
    ],
)
def test_ownership(owned_by, subject, msg):
    result = verdict_on(spark(), owned_by=owned_by, subject=subject)
    expected = ("not_owner", msg) if msg else ("unoccupied", "Unoccupied: 112.0 GiB is available.")
    assert (result.verdict, result.msg) == expected


@given(st.sets(st.sampled_from(order := ["not_owner", "not_read", "occupied", "overloaded", "memory_short"])))
def test_first_that_applies_is_the_verdict_and_reasons_has_all(applying):
    reading = spark(
        GIB if "memory_short" in applying else 100 * GIB,
        failures=(Failure("x"),) * ("not_read" in applying),
        units=(unit(),) * ("occupied" in applying),
        load=20 if "overloaded" in applying else 1,
    )
    result = verdict_on(reading, owned_by="a" if "not_owner" in applying else None)
    assert result.reasons == tuple(sorted(applying, key=order.index))
    assert (result.verdict, result.admitted) == ((*result.reasons, "unoccupied")[0], not applying)


@given(st.sets(st.sampled_from(["gpus", "gpu_processes", "memory", "load", "cpus"]), min_size=1), st.booleans())
def test_a_reading_with_a_hole_never_admits_even_if_no_failure_was_noted(holes, exclusive):
    result = verdict_on(spark(**dict.fromkeys(holes)), need_memory="1G", exclusive=exclusive)
    assert result.verdict == "not_read"


@pytest.mark.parametrize(
    ("load", "cpus", "max_load", "verdict"),
    [
        (19.99, 20, 1, "unoccupied"),
        (20.0, 20, 1, "overloaded"),
        (3.29, 3, 1.1, "unoccupied"),
        (3.3, 3, 1.1, "overloaded"),
        (999.0, 20, 0, "unoccupied"),
    ],
)
def test_load_at_its_edge(load, cpus, max_load, verdict):
    assert verdict_on(spark(load=load, cpus=cpus), max_load=max_load).verdict == verdict


def test_overloaded_message():
    assert verdict_on(spark(load=20.0)).msg == (
        "Overloaded: the one-minute load is 20.00 on 20 CPUs, and max_load allows under 1 per CPU. "
        "Wait, or use another host."
    )


@pytest.mark.parametrize(
    ("total", "options", "enough"),
    [
        (120, {"need_memory": "48G"}, 54),
        (20, {"need_memory": "8G"}, 10),
        (120, {}, 6),
        (120, {"need_memory": "48G", "headroom": 0}, 48),
        (120, {"need_memory": "8G", "need_gpu_memory": "40G"}, 54),
    ],
)
def test_memory_one_byte_short(total, options, enough):
    def with_available(size):
        return verdict_on(spark(memory=Memory(total * GIB, size, size)), **options)

    assert with_available(enough * GIB).verdict == "unoccupied"
    short = with_available(enough * GIB - 1)
    assert (short.verdict, short.waiting_may_help) == ("memory_short", True)
    assert short.msg.startswith("Memory is short by under 0.1 GiB: ")


def test_gpu_memory_one_byte_short_on_any_judged_gpu():
    reading = spark(gpus=(h100(0, 40 * GIB), h100(1, 40 * GIB - 1)))
    result = verdict_on(reading, need_gpu_memory="40G")
    assert (result.verdict, result.short_gpu, result.available, result.need) == (
        "memory_short",
        1,
        40 * GIB - 1,
        40 * GIB,
    )
    for ids in (0, "gpu-a0"):
        admitted = verdict_on(reading, need_gpu_memory="40G", gpu_ids=ids)
        assert (admitted.verdict, admitted.need) == ("unoccupied", 0)


def test_largest_holders_are_named():
    reading = spark(
        20 * GIB, gpu_processes=(process(30 * GIB),), largest=(Process(7, "cc1plus", host_memory=60 * GIB),)
    )
    result = verdict_on(reading, need_memory="48G", exclusive=False)
    assert [(each.name, each.memory) for each in result.largest_holders] == [
        ("cc1plus", 60 * GIB),
        ("python", 30 * GIB),
    ]
    assert "; the largest holder is cc1plus (pid 7) with 60.0 GiB." in result.msg


@pytest.mark.parametrize(
    ("options", "msg"),
    [
        (
            {"need_memory": "115G"},
            "The need of 115.0 GiB plus 6.0 GiB of headroom can never fit: this host has 120.0 GiB.",
        ),
        ({"need_gpu_memory": "81G"}, "The need of 81.0 GiB can never fit: GPU 0 has 80.0 GiB."),
        ({"gpu_ids": "0,4"}, "Could not read this host: gpu_ids names GPU 4, which this host lacks."),
        (
            {"gpu_ids": 0, "gpu_check": "none"},
            "Could not read this host: gpu_ids asks for a GPU, but gpu_check is none.",
        ),
    ],
)
def test_what_waiting_cannot_mend(options, msg):
    result = verdict_on(spark(gpus=(h100(0),)), **options)
    assert (result.msg[: len(msg)], result.waiting_may_help) == (msg, False)
    assert not verdict_on(spark(gpus=(h100(0),), units=(unit(),)), **options).waiting_may_help


def test_unit_comes_first_and_stands_for_its_processes():
    processes = (
        process(99 * GIB, pid=1),
        process(GIB, 2, cgroup=IN_UNIT + "/sub"),
        process(GIB, 3, cgroup=IN_UNIT + "2"),
    )
    result = verdict_on(spark(units=(unit(),), gpu_processes=processes))
    assert (result.occupant.name, result.occupant.gpu_memory, result.gpu_used) == ("vllm.service", GIB, 101 * GIB)
    assert [other.pid for other in result.others] == [1, 3]


@pytest.mark.parametrize(
    ("name", "memory", "verdict"),
    [
        ("Xorg", 512 * MIB, "unoccupied"),
        ("Xorg", 512 * MIB + 1, "occupied"),
        ("Xorg", None, "occupied"),
        ("xorg", 1, "occupied"),
    ],
)
def test_tolerance_at_its_edge(name, memory, verdict):
    reading = spark(gpu_processes=(process(memory, name=name),))
    assert verdict_on(reading, tolerate=[{"name": "X*", "max_memory": "512M"}]).verdict == verdict


def test_sharing_ignores_processes_and_on_discrete_memory_units_too():
    busy = spark(units=(unit(),), gpu_processes=(process(GIB),))
    share = {"need_memory": "1G", "exclusive": False}
    assert verdict_on(busy._replace(units=()), **share).admitted
    assert verdict_on(busy._replace(units=(unit("watchdog.timer"),)), **share).admitted
    assert verdict_on(busy._replace(gpus=(h100(0),)), **share).admitted
    assert not verdict_on(busy._replace(gpus=(GB10, h100(1))), **share).admitted
    assert verdict_on(busy, **share).msg.endswith(
        "It may still be loading: to share the host, declare its memory in gpufleet_units."
    )
    assert verdict_on(busy._replace(gpus=None, gpu_processes=None), gpu_check="none", **share).verdict == "occupied"


@pytest.mark.parametrize(
    ("processes", "state", "promised"),
    [
        ((process(30 * GIB, cgroup=IN_UNIT),), "active", 49),
        ((process(90 * GIB, cgroup=IN_UNIT),), "active", 0),
        ((process(None, cgroup=IN_UNIT),), "active", 80),
        ((process(30 * GIB),), "active", 79),
        ((), "inactive", 0),
    ],
    ids=["loading", "outgrown", "withheld", "in a container", "stopped"],
)
def test_unused_part_of_a_declared_unit_is_promised(processes, state, promised):
    declared = unit(state=state, processes=int(state == "active"), declared_memory=80 * GIB, host_memory=GIB)
    reading = spark(100 * GIB, units=(declared,), gpu_processes=processes)
    fits = (94 - promised) * GIB
    result = verdict_on(reading, need_memory=fits, exclusive=False)
    assert (result.verdict, result.promised) == ("unoccupied", promised * GIB)
    assert verdict_on(reading, need_memory=fits + 1, exclusive=False).verdict == "memory_short"


def test_at_most_five_holders_are_named_and_a_withheld_figure_comes_first():
    small = [Process(pid, "cc1plus", host_memory=100 * MIB - (pid == 1)) for pid in range(1, 9)]
    reading = spark(GIB, gpu_processes=(process(None),), largest=tuple(small))
    assert [each.pid for each in verdict_on(reading).largest_holders] == [4102, 2, 3, 4, 5]


def test_one_lasting_cause_is_enough_to_end_a_wait():
    passing, permanent = Failure("it hangs"), Failure("it is gone", permanent=True)
    assert verdict_on(spark(failures=(passing, passing))).waiting_may_help
    assert not verdict_on(spark(failures=(passing, permanent))).waiting_may_help
    assert not verdict_on(spark(failures=(passing,)), owned_by="a").waiting_may_help


def test_the_message_is_that_of_the_verdict_when_several_apply():
    assert verdict_on(spark(GIB, units=(unit(),))).msg.startswith("Occupied by unit vllm.service")
    assert verdict_on(spark(units=(unit(),)), need_memory="1T").msg.startswith("Occupied by unit vllm.service")


def test_a_missing_load_matters_only_where_it_is_judged():
    assert verdict_on(spark(load=None), max_load=0).verdict == "unoccupied"
    assert verdict_on(spark(load=None), max_load=0.5).cause == "there is no reading of the load"


@pytest.mark.parametrize(
    ("units", "processes", "verdict"),
    [
        ((), (), "not_read"),
        ((unit(),), (), "not_read"),
        ((), (process(None),), "occupied"),
        ((unit(),), (process(GIB, cgroup=IN_UNIT),), "occupied"),
        ((unit(),), (process(GIB),), "occupied"),
    ],
)
def test_from_a_blind_spot_only_a_gpu_process_in_sight_settles_the_verdict(units, processes, verdict):
    assert verdict_on(spark(blind_spot="under WSL", units=units, gpu_processes=processes)).verdict == verdict


def test_page_cache_is_warned_of_on_unified_memory_alone():
    def warnings(need, *gpus):
        reading = spark(memory=Memory(120 * GIB, 100 * GIB, 40 * GIB), gpus=gpus)
        return [text.partition(";")[0] for text in verdict_on(reading, need_memory=need).warnings]

    assert warnings(40 * GIB + 1, GB10, h100(1)) == ["Only 40.0 GiB of the 100.0 GiB available is free"]
    assert warnings(40 * GIB, GB10) == warnings(50 * GIB, h100(0)) == []


def test_a_unit_is_described_by_its_first_process_and_one_with_a_pid_comes_first():
    boxed = process(GIB, cgroup=IN_UNIT)._replace(container="0123456789ab")
    reading = spark(units=(unit("a.timer", pid=None), unit("b.service"), unit()), gpu_processes=(boxed,))
    result = verdict_on(reading)
    assert [(each.name, each.user, each.container) for each in (result.occupant, *result.others)] == [
        ("vllm.service", "svc", "0123456789ab"),
        ("b.service", None, None),
        ("a.timer", None, None),
    ]


def test_a_process_on_several_gpus_occupies_each_with_its_part():
    spread = process(3 * GIB)._replace(gpus=(GpuUse(0, GIB), GpuUse(1, 2 * GIB)))
    reading = spark(gpus=(h100(0), h100(1), h100(2)), gpu_processes=(spread,))
    assert verdict_on(reading, gpu_ids=1).occupant.gpu_memory == 2 * GIB
    assert verdict_on(reading, gpu_ids=2).admitted


def test_an_open_vacate_is_named_by_its_subject_or_else_its_token():
    names = [verdict_on(spark(vacate=record(subject=subject))).occupant.name for subject in ("group-a", None)]
    assert names == ["group-a", "t"]


@pytest.mark.parametrize(("gpu", "tenth"), [(GB10, 12 * GIB), (h100(0), 8 * GIB)])
def test_a_small_process_is_seen_to_hold_at_most_a_tenth_of_its_gpu(gpu, tenth):
    processes = process(tenth), process(tenth + 1), process(None), process(1, gpu=1)
    assert [is_small(each, spark(gpus=(gpu,))) for each in processes] == [True, False, False, False]
