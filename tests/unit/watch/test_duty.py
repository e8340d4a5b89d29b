"""For how long the watcher stays on, and its options."""

from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.times import timestamp
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Ledger
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record import Outcome, State
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.duty import Duty
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.options import parse_watch_options
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.settings_file import own_options

GIB, CLOCK = 1 << 30, 1.8e9
LEASE, JOB = (Ledger(leases=(SimpleNamespace(jobs=jobs),)) for jobs in ((), ("a job",)))


def closed(result="restored", by="bracket"):
    return State(outcomes=(Outcome("token", result, by, None, None, "", timestamp(CLOCK), ()),))


def leaves_at(state=None, ledger=None, only_jobs=False, available=lambda second: 100 * GIB):
    """The first second at which it is no longer needed, or None if it still is after five hours."""
    duty, state, ledger = Duty(0), state or State(), ledger or Ledger()
    seconds = range(0, 5 * 3600, 5)
    return next(
        (at for at in seconds if not duty.goes_on(state, ledger, only_jobs, available(at), at, CLOCK + at)), None
    )


def test_it_stays_for_a_record_a_lease_or_a_job_and_with_only_jobs_for_a_job_alone():
    cases = [{}, {"state": State(record="open")}, {"ledger": LEASE}, {"ledger": JOB}]
    assert [leaves_at(**case) for case in cases] == [10, None, None, None]
    assert [leaves_at(**case, only_jobs=True) for case in cases] == [10, 10, 10, None]


def test_it_stays_until_a_restored_model_has_finished_loading():
    assert leaves_at(closed()) == 1200
    assert leaves_at(closed(), available=lambda second: (100 - min(90, second // 20)) * GIB) == 1800 + 1200
    assert leaves_at(closed("withdrawn", "no_stop")) == 10


@pytest.mark.parametrize(
    ("result", "by"), [("restored", "operator"), ("restored", "deadline"), ("abandoned", "operator")]
)
def test_it_stays_for_four_hours_after_a_vacate_that_was_cut_short(result, by):
    assert leaves_at(closed(result, by)) == 4 * 3600


@pytest.mark.parametrize(
    ("typed", "mode"), [(None, "kill"), (False, "off"), ("Off", "off"), (True, "kill"), (" report", "report")]
)
def test_the_mode_is_read_as_yaml_leaves_it(typed, mode):
    assert parse_watch_options({"watch": typed}).mode == mode


def test_the_levels_follow_from_the_headroom():
    cases = [{}, {"abort_below": "1GiB"}, {"last_resort": "2GiB"}, {"last_resort": "8GiB"}]
    assert [parse_watch_options(case).levels(6 * GIB) for case in cases] == [
        (6 * GIB, GIB),
        (GIB, GIB // 2),
        (6 * GIB, 2 * GIB),
        (8 * GIB, 8 * GIB),
    ]


def test_protect_takes_words_and_refuses_what_could_match_nothing():
    options = parse_watch_options({"protect": "postgres*, redis"})
    assert [options.protects(name) for name in ("postgresql.service", "redis", "redis-cli")] == [True, True, False]
    with pytest.raises(OptionError, match=r"^protect: an entry is the plain name of a unit, a container or a program"):
        parse_watch_options({"protect": [{"container": "db"}]})


@pytest.mark.parametrize(("source", "kept"), [("nvidia-smi", {"gpu_source": "nvidia-smi"}), ("nvml", {}), ("auto", {})])
def test_it_avoids_a_pynvml_that_the_host_avoids_and_never_insists_on_one(source, kept):
    assert own_options({"gpu_source": source}) == kept


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"watch": "warn"}, "watch: 'warn' is not one of kill, report and off"),
        ({"protect": "/usr/bin/redis"}, "protect: '/usr/bin/redis' is a path; give the program's base name"),
        ({"last_resort": "7GiB"}, "last_resort: 7.0 GiB is above abort_below of 6.0 GiB"),
        ({"last_resort": "9GiB", "abort_below": "8GiB"}, "last_resort: 9.0 GiB is above abort_below of 8.0 GiB"),
        ({"last_resort": "8GiB", "abort_below": "8GiB"}, None),
        ({"last_resort": "6GiB", "abort_below": "2GiB"}, None),
        ({}, None),
    ],
)
def test_a_bad_option_is_named(given, error):
    def refusal():
        try:
            return parse_watch_options(given).check_against(6 * GIB)
        except OptionError as raised:
            return str(raised)

    assert refusal() == error


def test_a_protected_program_is_known_by_the_kernels_fifteen_characters():
    options = parse_watch_options({"protect": ["redis", "prometheus-node-exporter"]})
    names = {"redis": True, "prometheus-node": True, "prometheus": False, "prometheus-push": False}
    assert {name: options.protects_program(name) for name in names} == names
