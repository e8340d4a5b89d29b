"""Whom the watcher ends, rule by rule, on a Spark's levels."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._watch.choice import Levels, Suspect, choose, next_line

LEVELS = Levels(abort_below=6000, last_resort=1000)
MIB = 1 << 20


def work(key, role, taken=0, is_certain=True, on_gpu=False, **sizes):
    """In MiB. It is a culprit if it has taken anything."""
    sizes = {"size": taken, **({"abort_below": 6000} if role == "job" else {}), **sizes, "taken": taken}
    sizes = {name: size * MIB for name, size in sizes.items()}
    return Suspect(key, role, is_culprit=taken > 0, is_certain=taken > 0 and is_certain, on_gpu=on_gpu, **sizes)


def chosen(available, *suspects):
    choice = choose(suspects, available * MIB, Levels(*(level * MIB for level in LEVELS)))
    return choice and (choice.victim.key, choice.why, choice.culprit.key)


MODEL, LOADING = work("model", "serving", size=90000, on_gpu=True), work("model", "serving", 90000, on_gpu=True)
JOB = work("job", "job", size=2000, need=2000)
NOTEBOOK = work("notebook", "stranger", size=3000, on_gpu=True)


def test_a_host_that_rests_is_left_alone_however_little_it_has():
    assert chosen(1, MODEL, JOB, NOTEBOOK, work("big", "job", size=9000, need=1)) is None


@pytest.mark.parametrize(
    ("available", "taken", "why"),
    [
        (6000, 9000, None),
        (5999, 9000, "took_too_much"),
        (1200, 1200, None),
        (1200, 1201, "took_too_much"),
        (1000, 125, None),
        (999, 125, "last_resort"),
        (999, 124, None),
        (500, 124, None),
        (499, 124, "last_resort"),
    ],
)
def test_a_stranger_dies_once_it_has_taken_more_than_is_left_or_at_the_last_resort(available, taken, why):
    assert chosen(available, MODEL, JOB, work("it", "stranger", taken)) == (why and ("it", why, "it"))


def test_of_two_strangers_the_one_that_has_taken_more_goes_first():
    assert chosen(900, work("a", "stranger", 1000), work("b", "stranger", 2000))[0] == "b"


def test_a_culprit_in_doubt_is_not_ended_but_spares_the_job():
    assert chosen(900, work("job", "job", 100, need=2000), work("it", "stranger", 9000, is_certain=False)) is None


def test_what_has_gone_to_swap_counts_against_all_but_serving_work():
    assert chosen(9000, work("it", "stranger", 7000, swapped_out=3001)) == ("it", "took_too_much", "it")
    assert chosen(9000, work("it", "stranger", 7000, swapped_out=3000)) is None
    assert chosen(1500, work("model", "serving", 90000, swapped_out=3000)) is None


def test_a_job_that_outgrows_its_need_goes_before_a_stranger_and_the_other_job():
    big, stranger = work("big", "job", 2101, need=2000), work("it", "stranger", 9000)
    assert chosen(5999, JOB, stranger, big) == ("big", "outgrew", "big")
    assert chosen(5999, JOB, stranger, work("big", "job", 2100, need=2000)) == ("it", "took_too_much", "it")
    assert chosen(6000, JOB, big) is None


def test_a_job_that_rests_beyond_its_need_goes_for_the_model_and_not_for_a_stranger():
    big = work("big", "job", size=9000, need=2000)
    assert chosen(5000, LOADING, JOB, big) == ("big", "outgrew", "model")
    assert chosen(5000, work("it", "stranger", 500), big) is None
    assert chosen(5000, LOADING, work("no need", "job", size=9000)) is None


@pytest.mark.parametrize("role", ["stranger", "serving", "protected"])
def test_a_job_within_its_need_is_spared_while_another_culprit_explains_the_fall(role):
    growing = work("job", "job", 500, need=2000)
    assert chosen(5000, growing, work("other", role, 500)) is None
    assert chosen(5000, growing, work("idle", "job", size=900, need=2000)) == ("job", "makes_way", "job")
    assert chosen(999, growing, work("other", role, 100)) == ("job", "last_resort", "job")


def test_each_job_has_its_own_level():
    careful, bold = work("careful", "job", abort_below=20000), work("bold", "job", 500, abort_below=2000)
    assert chosen(15000, careful, bold) is None
    assert chosen(15000, work("careful", "job", 500, abort_below=20000))[0] == "careful"


def test_the_largest_job_makes_way_for_a_fall_that_is_nobodys():
    small = work("small", "job", size=100, need=2000)
    assert chosen(5000, work("", "nobody", 500), small, JOB, NOTEBOOK) == ("job", "makes_way", "")
    assert chosen(100, work("", "nobody", 500), MODEL, NOTEBOOK) is None


def test_the_model_goes_only_at_the_last_resort_and_after_the_unlisted_gpu_processes():
    database, small = work("db", "stranger", size=8000), work("small", "job", size=200, need=200, on_gpu=True)
    others = [database, JOB, work("embedder", "serving", size=4000, on_gpu=True), work("p", "protected", on_gpu=True)]
    assert chosen(1000, LOADING, NOTEBOOK, *others) is None
    assert chosen(999, LOADING, small, NOTEBOOK, *others) == ("notebook", "makes_way", "model")
    assert chosen(999, LOADING, small, *others) == ("small", "makes_way", "model")
    assert chosen(999, LOADING, *others) == ("model", "last_resort", "model")


def test_only_jobs_make_way_for_what_is_protected():
    upgrade = work("apt", "protected", 9000)
    assert chosen(999, upgrade, MODEL, NOTEBOOK, JOB) == ("job", "makes_way", "apt")
    assert chosen(1, upgrade, MODEL, NOTEBOOK) is None


def test_what_is_left_of_a_body_goes_as_soon_as_memory_falls_under_the_level():
    resting = work("build", "leftover", size=100)
    assert chosen(5999, LOADING, resting) == ("build", "makes_way", "model")
    assert chosen(5999, work("build", "leftover", 10)) == ("build", "took_too_much", "build")
    assert (chosen(6000, LOADING, resting), chosen(5999, LOADING, work("sh", "leftover", size=99))) == (None, None)


@pytest.mark.parametrize(
    ("available", "suspects", "line"),
    [
        (90000, [], 6000),
        (6000, [work("it", "stranger", 9)], 6000),
        (90000, [work("job", "job", abort_below=20000)], 20000),
        (15000, [work("job", "job", abort_below=20000)], 7500),
        (5000, [LOADING], 2500),
        (5000, [work("it", "stranger", 1000)], 3000),
        (5000, [work("it", "stranger", 1000, is_certain=False)], 5000),
        (1500, [], 1000),
        (999, [], 999),
    ],
)
def test_the_next_line_is_where_a_choice_may_fall_due(available, suspects, line):
    assert next_line(suspects, available * MIB, Levels(*(level * MIB for level in LEVELS))) == line * MIB
