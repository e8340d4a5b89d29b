import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._judge.advice import advise
from ansible_collections.gpufleet.admission.plugins.module_utils._model.job import Ending
from ansible_collections.gpufleet.admission.plugins.module_utils._model.quantities import GIB

DONE = Ending(0, runtime=60)


@pytest.mark.parametrize(
    ("peak", "ending", "saw_all", "suggested"),
    [
        (40 * GIB, DONE, True, None),
        (40 * GIB + 1, DONE, True, 49),
        (50 * GIB, Ending(137, "memory"), False, 60),
        (20 * GIB, DONE, True, None),
        (20 * GIB - 1, DONE, True, 24),
        (1, DONE, True, 1),
        (GIB, DONE, False, None),
        (GIB, Ending(2, runtime=60), True, None),
        (GIB, Ending(0, runtime=0.5), True, None),
        (GIB, Ending(0, runtime=1), True, 2),
        (GIB, Ending(0), True, None),
        (None, DONE, True, None),
    ],
)
def test_a_figure_is_suggested_for_a_need_of_40_gib_only_where_it_was_shown_wrong(peak, ending, saw_all, suggested):
    advice = advise("need_memory", 40 * GIB, peak, ending, saw_all)
    assert (advice and advice.suggested) == (suggested and suggested * GIB)


def test_the_warning_has_both_figures():
    assert advise("need_memory", 48 * GIB, 10 * GIB, DONE, True).warning == (
        "The declared need of 48.0 GiB was more than twice too high: the job peaked at 10.0 GiB. "
        "Declare 12GiB as need_memory."
    )
