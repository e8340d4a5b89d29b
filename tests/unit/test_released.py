"""Whatever a release has offered is still there. tests/data/README.md says how the list was made."""

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import PUBLIC_OPTIONS
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.steps import PUBLIC
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.runtime import SETTLE_TIMEOUT, START_TIMEOUT
from support.interface import interface, released


def test_every_released_name_option_default_and_flag_is_still_offered():
    missing = set(released("playbook", "module", "filter", "role", "command")) - set(interface())
    # These two left the argument spec, so that the code can tell them from a timeout that was asked for.
    assert sorted(missing) == [
        'module pair_vacated option settle_timeout defaults to "2m"',
        'module pair_vacated option start_timeout defaults to "20m"',
    ]
    assert (SETTLE_TIMEOUT, START_TIMEOUT) == (120, 1200)


def test_pair_vacated_takes_exactly_the_options_and_the_states_that_it_documents():
    """Its action checks them, so ansible-test cannot."""
    lines = [line.split()[3:] for line in interface() if line.startswith("module pair_vacated option ")]
    assert {words[0] for words in lines} - {"sealed"} == set(PUBLIC_OPTIONS)
    assert {words[2] for words in lines if words[:2] == ["state", "takes"]} == set(PUBLIC)
