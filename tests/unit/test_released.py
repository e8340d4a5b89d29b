"""Whatever a release has offered is still there. tests/data/README.md says how the list was made."""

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
