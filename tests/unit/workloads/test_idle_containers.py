"""Which stopped containers are not meant to run. A wrong answer leaves a model down, or starts a finished job again."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.container import (
    Container,
    why_idle,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import Run

FINISHED, LEFT_BEHIND = "has finished", "was stopped while the rest of its project served"
NEW = Container("", "new", "inactive")


def ran(start, end=None, **traits):
    if end is None:
        return Container("", "other", "active", last_run=Run(start), **traits)
    return Container("", "one", "inactive", last_run=Run(start, end), **traits)


@pytest.mark.parametrize(
    ("container", "others", "is_service", "why"),
    [
        (NEW, [NEW, ran(100)], True, "has never run"),
        (NEW, [NEW, ran(100)], False, None),
        (NEW, [NEW], True, None),
        (ran(100), [ran(100)], True, None),
    ],
)
def test_a_service_that_its_project_has_run_without(container, others, is_service, why):
    assert why_idle(container, others, is_service) == why


@pytest.mark.parametrize(
    ("others", "why"),
    [
        ([], None),
        ([ran(100)], LEFT_BEHIND),
        ([ran(100, 210)], None),
        ([ran(100, 211)], LEFT_BEHIND),
        ([ran(100, 290, stop_time=90)], None),
        ([ran(100, 220), NEW], None),
        ([ran(200, 202)], None),
        ([ran(201, 202), NEW], LEFT_BEHIND),
    ],
)
def test_a_stopped_service_is_idle_only_if_the_rest_outlasted_one_stop_of_the_project(others, why):
    stopped = ran(100, 200, was_stopped=True)
    assert (why_idle(stopped, others, True), why_idle(stopped, others, False)) == (why, None)


@pytest.mark.parametrize(("other_has_gpu", "why"), [(False, None), (True, LEFT_BEHIND)])
def test_a_proxy_does_not_serve_in_a_models_place(other_has_gpu, why):
    model = ran(100, 200, was_stopped=True, asks_for_gpu=True)
    assert why_idle(model, [ran(100, asks_for_gpu=other_has_gpu)], True) == why


@pytest.mark.parametrize(
    ("container", "others", "why"),
    [
        (ran(100, 100.5), [], None),
        (ran(100, 102), [ran(100, 104)], None),
        (ran(100, 102), [ran(100, 105)], FINISHED),
        (ran(100, 200), [ran(100, 210)], None),
        (ran(100, 200), [ran(100, 211)], FINISHED),
        (ran(100, 200, exit_code=1), [ran(100)], None),
        (ran(100, 200, policy="always"), [ran(100)], None),
        (ran(100, 200, policy="on-failure"), [ran(100)], FINISHED),
        (ran(100, 3699), [ran(100)], FINISHED),
        (ran(100, 3700), [ran(100)], None),
    ],
)
def test_a_one_shot_has_exited_0_within_an_hour_and_the_rest_went_on(container, others, why):
    assert why_idle(container, others, False) == why


@pytest.mark.parametrize(
    ("has_gpu", "model_run", "why"),
    [
        (False, (100,), FINISHED),
        (True, (100,), None),
        (False, (9000,), None),
        (False, (100, 9020), None),
        (False, (100, 9021), FINISHED),
    ],
)
def test_a_long_job_has_finished_only_if_a_model_ran_on_through_its_end(has_gpu, model_run, why):
    others = [ran(*model_run, asks_for_gpu=True), ran(9500, asks_for_gpu=True)]
    assert why_idle(ran(100, 9000, asks_for_gpu=has_gpu), others, False) == why


@pytest.mark.parametrize(
    ("container", "has_failed_early"),
    [
        (ran(100, 3699, exit_code=127), True),
        (ran(100, 3700, exit_code=127), False),
        (ran(100, 200, exit_code=128), False),
        (ran(100, 200), False),
        (ran(100, 200, exit_code=1, was_stopped=True), False),
        (NEW._replace(exit_code=1), False),
    ],
)
def test_what_may_be_a_job_that_failed(container, has_failed_early):
    assert container.has_failed_early is has_failed_early
