"""Who causes a fall, from one look to the next."""

from itertools import pairwise

from ansible_collections.gpufleet.admission.plugins.module_utils._watch.trends import Sample, Use, advance, blame

MIB = 1 << 20


def look(available, at=0, swapped=0, shared=0, has_gpu_figures=True, **uses):
    """In MiB. A bare number is private memory."""
    uses = {key: use if isinstance(use, Use) else Use(use, has_run=True) for key, use in uses.items()}
    uses = {key: Use(*(size * MIB for size in use[:3]), use.has_run) for key, use in uses.items()}
    return Sample(at, available * MIB, uses, swapped * MIB, shared * MIB, 0, has_gpu_figures)


def after(*looks):
    trends = advance({}, looks[0], looks[0])
    for before, now in pairwise(looks):
        trends = advance(trends, before, now)
    return trends


def culprits(trends):
    return {key: trend.taken // MIB for key, trend in trends.items() if trend.streak}


def test_a_culprit_grows_by_a_third_of_the_fastest_and_is_not_merely_large():
    trends = after(look(5000, big=90000, a=0, b=0, c=0), look(4501, big=90000, a=300, b=100, c=99))
    assert culprits(trends) == {"a": 300, "b": 100}


def test_nobody_is_a_culprit_while_memory_does_not_fall():
    assert culprits(after(look(5000, a=0, b=900), look(5000, a=900, b=0))) == {}


def test_what_was_taken_adds_up_until_others_have_taken_more_than_is_left():
    looks = [look(9000, db=0, model=0), look(8000, db=1000, model=0)]
    assert culprits(after(*looks, look(4000, db=1000, model=4000), look(3900, db=1100, model=4000))) == {"db": 1100}
    assert culprits(after(*looks, look(3999, db=1000, model=4001), look(3899, db=1100, model=4001))) == {"db": 100}


def test_what_is_freed_no_longer_counts_as_taken():
    assert culprits(after(look(9000, a=0), look(6000, a=3000), look(8900, a=100), look(8800, a=200))) == {"a": 200}


def test_a_fork_and_a_mapping_of_shared_memory_take_no_more_than_the_host_has_lost():
    trends = after(look(5000, shared=8000, a=8000, b=Use()), look(4900, shared=8000, a=16000, b=Use(0, 8000)))
    assert culprits(trends) == {"a": 100}
    assert culprits(after(look(5000, b=Use()), look(4900, shared=100, b=Use(0, 100)))) == {"b": 100}


def test_growth_beside_a_larger_release_is_in_doubt_until_it_goes_on():
    looks = [look(5000, a=0, b=4000), look(4900, a=4100, b=0)]
    assert (after(*looks)["a"].streak, after(*looks)["a"].is_certain) == (1, False)
    assert after(*looks, look(4800, a=4200, b=0))["a"].is_certain


def test_a_fall_goes_on_in_swap_and_under_zero():
    trends = after(look(500, swapped=100, a=0), look(500, swapped=700, a=600))
    assert (culprits(trends), trends["a"].swapped_before) == ({"a": 600}, 100 * MIB)
    assert culprits(after(look(0, a=0), look(0, a=600))) == {"a": 600}


def test_without_the_drivers_figures_gpu_memory_is_unexplained():
    before, now = look(5000, a=Use(gpu=0)), look(4000, a=Use(gpu=1000))
    assert culprits(after(before, now)) == {"a": 1000}
    assert culprits(after(before._replace(has_gpu_figures=False), now)) == {"": 1000}


def test_work_is_blamed_only_for_what_fell_while_it_ran():
    trends = after(look(9000, model=0), look(3000, model=0, idle=Use()), look(2500, model=0, idle=Use(), new=0))
    assert [culprits(blame(trends, key)) for key in ("model", "idle", "new")] == [
        {"model": 6500},
        {"idle": 0},
        {"new": 500},
    ]
    assert blame(trends, "new")["new"].blamed == 500 * MIB
    assert blame(blame(trends, "new"), "model")["model"].taken == 0


def test_an_unexplained_fall_is_forgotten_after_a_rest():
    looks = [look(9000, a=0), look(3000, at=1, a=0)]
    assert [culprits(after(*looks, look(2900, at=at, a=0))) for at in (61, 62)] == [{"": 6100}, {"": 100}]


def test_blame_adds_the_unexplained_fall_to_the_works_own_and_leaves_nothing_to_lay_on_another():
    trends = after(look(9000, a=0, b=0), look(8000, a=100, b=0))
    blamed = blame(trends, "a")
    assert (blamed["a"].growth, blamed["a"].taken, blamed["a"].is_guess) == (1000 * MIB, 1000 * MIB, False)
    assert (blamed["a"].unexplained, blamed["b"].unexplained) == (0, 0)
    assert (blamed[""].growth, blamed[""].taken, blamed[""].streak, blamed[""].is_certain) == (0, 0, 0, False)
    assert blame(trends, "a", is_guess=True)["a"].is_guess
    assert blame(after(look(9000, a=100), look(8000, a=0)), "a")["a"].growth == 1000 * MIB


def test_memory_that_comes_back_is_unexplained_only_beyond_what_work_has_freed():
    rises = [after(look(5000, a=300), look(5000 + rise, a=0))[""].growth for rise in (100, 300, 500)]
    assert rises == [0, 0, -200 * MIB]


def test_new_work_has_grown_by_just_its_size_and_shared_memory_by_its_change():
    trends = after(look(5000, shared=50, a=Use(0, 50)), look(4000, shared=950, a=Use(0, 150), new=Use(100, 200, 300)))
    assert {key: trend.growth for key, trend in trends.items()} == {"": 300 * MIB, "a": 100 * MIB, "new": 600 * MIB}
    assert after(look(5000, a=Use()), look(4000, a=Use(0, 500)))["a"].growth == 0


def test_nobody_has_grown_while_the_host_has_gained():
    trends = after(look(5000, a=0), look(5100, a=900))
    assert (trends["a"].growth, trends["a"].unexplained, trends["a"].streak) == (0, 0, 0)


def test_growth_is_certain_at_once_if_no_more_was_freed_than_fell():
    assert after(look(5000, a=0, b=100), look(4900, a=200, b=0))["a"].is_certain


def test_under_sixteen_mib_the_figures_of_the_work_tell_the_fall():
    assert [culprits(after(look(left, a=0), look(left, a=600))) for left in (15, 16)] == [{"a": 600}, {}]
