import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.advice import advise
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.job import Ending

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


@pytest.mark.parametrize(
    ("lowest", "cause", "advice"),
    [
        (26, None, "Declare 120GiB as need_memory."),
        (
            13,
            None,
            "This host had room for only 107.0 GiB, so declare 107GiB as need_memory, make the job smaller, "
            "or use a host with room for 120GiB.",
        ),
        (
            5,
            "memory",
            "This host had room for only 99.0 GiB, so make the job smaller, "
            "or use a host with room for at least 120GiB.",
        ),
    ],
)
def test_a_figure_that_the_host_would_refuse_is_not_offered_for_it(lowest, cause, advice):
    ending = Ending(0, cause, lowest_available=lowest * GIB)
    warning = advise("need_memory", 48 * GIB, 100 * GIB, ending, True, floor=6 * GIB).warning
    assert warning == f"The declared need of 48.0 GiB was too low: the job peaked at 100.0 GiB. {advice}"


def test_only_a_figure_that_covers_the_peak_is_offered_and_a_gpu_has_no_floor():
    def warning(lowest, floor=6 * GIB):
        return advise("need", 48 * GIB, 100 * GIB, Ending(0, lowest_available=lowest), True, floor).warning

    assert "so declare 100GiB as need, make" in warning(6 * GIB)
    assert "so make the job smaller" in warning(6 * GIB - 1)
    assert warning(6 * GIB, floor=None).endswith(" Declare 120GiB as need.")
