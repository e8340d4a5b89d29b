"""Which of the workloads that are down may start, judged from one reading of a 120 GiB Spark or of an H100."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.memory.choice import Chooser
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.plans import StartEffects
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import FINISHED, Run, Unit
from support.readings import h100, process, spark, unit

AT_BOOT = StartEffects(at_boot=True)
MODEL = unit("model.service")
ON_THE_GPU = (process(50 * GIB, cgroup=MODEL.cgroup),)


def down(name, gib=None, **traits):
    return Unit(name if "." in name else f"{name}.service", declared_memory=gib and gib * GIB, **traits)


def chooser(*units, effects=(), **reading):
    reading = spark(units=units, **reading)
    return Chooser(reading, parse_settings({}), (), {each.key: effect for each, effect in effects}, 6 * GIB)


def choice(*units, **more):
    return chooser(*units, **more).choose([each for each in units if not each.running])


def started(*units, **more):
    return [key.name.removesuffix(".service") for key in choice(*units, **more).sizes]


def beside_the_model(*units, **more):
    return started(MODEL, *units, available=62 * GIB, gpu_processes=ON_THE_GPU, **more)


def test_of_two_that_do_not_both_fit_the_sized_goes_first_and_then_the_one_that_a_boot_starts():
    assert started(down("vague"), down("sized", 90)) == ["sized"]
    first, second = down("first", 90), down("second", 90)
    assert (started(first, second), started(first, second, effects=[(second, AT_BOOT)])) == (["first"], ["second"])


def test_what_cannot_be_started_says_why():
    masked, project = down("a", 1), Unit("stack", runtime="docker", project="*")
    assert list(choice(masked, project, effects=[(masked, StartEffects(obstacle="is masked"))]).left.values()) == [
        "Unit a.service stays down: it is masked.",
        "Compose project stack stays down: it has no container that can be seen.",
    ]


@pytest.mark.parametrize(
    ("other", "starts"),
    [(down("other"), False), (down("other", uses_gpu=False), True), (down("other.timer"), True)],
)
def test_only_what_may_use_a_gpu_is_taken_for_a_second_model(other, starts):
    assert bool(beside_the_model(other)) is starts


@pytest.mark.parametrize(("name", "starts"), [("chat", ["worker"]), ("coder", [])])
def test_the_parts_of_one_named_model_belong_together(name, starts):
    model = MODEL._replace(model="chat")
    assert started(model, down("worker", model=name), available=62 * GIB, gpu_processes=ON_THE_GPU) == starts


@pytest.mark.parametrize(("both", "starts"), [(True, ["other"]), (False, [])])
def test_a_unit_that_holds_nothing_may_be_a_model_that_loads_unless_a_boot_starts_both(both, starts):
    other = down("other")
    assert started(MODEL, other, effects=[(MODEL, AT_BOOT), *[(other, AT_BOOT)] * both]) == starts


@pytest.mark.parametrize(("sizes", "starts"), [((30,), "a"), ((31,), ""), ((20, 10), "ab"), ((20, 11), "a")])
def test_on_a_gpu_with_its_own_memory_the_sizes_must_fit_in_what_is_free(sizes, starts):
    units = [down(name, size) for name, size in zip("ab", sizes)]
    assert beside_the_model(*units, gpus=(h100(0, free=30 * GIB),)) == list(starts)


@pytest.mark.parametrize("figure", ["host_memory", "declared_memory"])
def test_what_holds_or_declares_a_tenth_of_the_host_is_a_model(figure):
    found = [choice(MODEL._replace(**{figure: size})).has_a_model for size in (12 * GIB - 1, 12 * GIB)]
    assert found == [False, True]


@pytest.mark.parametrize(("size", "has_a_model"), [(12 * GIB, False), (12 * GIB + 1, True)])
def test_a_small_process_outside_every_unit_is_somebody_elses(size, has_a_model):
    assert choice(MODEL, gpu_processes=(process(size),)).has_a_model is has_a_model


def test_beside_a_wrapper_even_a_small_one_may_be_the_model():
    wrapper = unit("wrapper.service", processes=0)
    assert choice(MODEL, wrapper, gpu_processes=(process(GIB),)).has_a_model is True


@pytest.mark.parametrize(("gib", "starts"), [(56, ["other"]), (57, [])])
@pytest.mark.parametrize("declared", [None, 30 * GIB])
def test_what_a_wrapper_holds_outside_counts_once(gib, starts, declared):
    wrapper = unit("wrapper.service", processes=0, declared_memory=declared)
    assert started(wrapper, down("other", gib), available=62 * GIB, gpu_processes=(process(50 * GIB),)) == starts


def test_a_model_in_its_own_cgroup_is_not_laid_on_a_proxy():
    proxy = unit("proxy.service")
    assert beside_the_model(proxy, down("other", 56)) == ["other"]


@pytest.mark.parametrize(
    ("traits", "is_one"), [({}, True), ({"uses_gpu": False}, False), ({"why_idle": FINISHED}, False)]
)
def test_which_stopped_container_is_a_second_model(traits, is_one):
    spare = Unit("spare", runtime="docker", container="1", last_run=Run(1, 2), **traits)
    assert chooser(MODEL, spare, available=GIB, gpu_processes=ON_THE_GPU).is_a_second_model(spare) is is_one


@pytest.mark.parametrize(("held", "is_missed"), [(0, False), (45 * GIB - 1, True), (45 * GIB, False)])
def test_a_service_is_missed_while_the_rest_of_its_project_holds_under_half_of_its_size(held, is_missed):
    traits = {"runtime": "docker", "project": "llm", "container": "1", "declared_memory": 90 * GIB}
    rest, crashed = unit("api", host_memory=held, **traits), Unit("model", last_run=Run(1, 2), **traits)
    assert choice(rest, crashed, available=GIB).missed == (crashed.key,) * is_missed


def test_a_helper_with_no_gpu_is_not_taken_to_need_a_models_share():
    sizes = choice(down("helper", uses_gpu=False)).sizes, choice(down("model")).sizes
    assert [size // GIB for each in sizes for size in each.values()] == [0, 96]
