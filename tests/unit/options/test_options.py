import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.options import HOST_OPTIONS
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import (
    GIB,
    MIB,
    parse_duration,
    parse_size,
    span,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import ServingUnit, UnitName


def error_of(options):
    with pytest.raises(OptionError) as caught:
        parse_settings(options)
        parse_request(options)
    return str(caught.value)


@pytest.mark.parametrize(
    "typed",
    ["48GiB", "48G", "48 GB", "48Gi", "48gib", " 48\tgb ", "48\xa0GiB", "49152MiB", "48.0g", 48 * GIB, str(48 * GIB)],
)
def test_every_spelling_of_a_size_is_binary(typed):
    assert parse_size("need_memory", typed) == 48 * GIB


@pytest.mark.parametrize(
    ("typed", "size"), [("1.5g", 3 * GIB // 2), (".5T", 512 * GIB), (0, 0), ("48B", 48), (MIB, MIB), ("0.0001k", 1)]
)
def test_size(typed, size):
    assert parse_size("need_memory", typed) == size


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (90, 90),
        ("90", 90),
        (0.5, 0.5),
        ("90s", 90),
        ("30M", 1800),
        ("1h30m", 5400),
        (" 1 hour 30 min", 5400),
        ("1.5h", 5400),
    ],
)
def test_duration(typed, seconds):
    assert parse_duration("wait", typed) == seconds


@given(st.integers(0, 10**7))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration("wait", span(seconds)) == seconds


@pytest.mark.parametrize(
    "typed",
    [
        ["a.service", "b.timer"], "a b.timer", "a,b.timer", " a , b.TIMER, ", '["a", "b.timer"]', "['a', 'b.timer']",
        [{"name": "a"}, "b.timer"], ["a b.timer", "a.Service"],
    ],
)  # fmt: skip
def test_every_spelling_of_a_unit_list(typed):
    assert parse_settings({"units": typed}).units == (
        ServingUnit(UnitName("a.service")),
        ServingUnit(UnitName("b.timer")),
    )


def test_unit_names_keep_their_case_and_dots():
    units = parse_settings({"units": "Llama3.1 vllm@0"}).units
    assert [entry.unit.name for entry in units] == ["Llama3.1.service", "vllm@0.service"]


def test_a_unit_listed_twice_keeps_the_careful_reading():
    settings = parse_settings(
        {"units": {"name": "a", "user": 1000}, "optional_units": [{"name": "a", "user": "1000", "memory": "2G"}, "a"]}
    )
    assert settings.units == (
        ServingUnit(UnitName("a.service", "1000"), 2 * GIB, optional=False),
        ServingUnit(UnitName("a.service"), None, optional=True),
    )


@pytest.mark.parametrize("typed", [[0, 2], "0,2", "0 02", "[0, 2]"])
def test_every_spelling_of_gpu_ids(typed):
    assert parse_request({"gpu_ids": typed}).gpu_ids == ("0", "2")


def test_gpu_zero_alone_is_not_taken_for_no_gpu():
    assert parse_request({"gpu_ids": 0}).gpu_ids == ("0",)


@pytest.mark.parametrize(
    ("option", "value", "problem"),
    [
        ("need_memory", 48, "48 is ambiguous: a bare number is bytes; add a unit, as in 48GiB"),
        ("need_memory", "1048575", "'1048575' is ambiguous: a bare number is bytes; add a unit, as in 1048575GiB"),
        ("need_memory", 0.5, "0.5 is ambiguous: a bare number is bytes; add a unit, as in 0.5GiB"),
        ("need_memory", "1,5G", "'1,5G' is ambiguous: write it without a comma, and decimals with a point"),
        ("need_memory", "", "'' is not a size such as 48GiB or 512MiB"),
        ("need_memory", True, "True is not a size such as 48GiB or 512MiB"),
        ("need_gpu_memory", "-1G", "'-1G' is negative"),
        ("headroom", "5%", "'5%' is not a size such as 48GiB or 512MiB"),
        ("read_timeout", -5, "-5 is negative"),
        ("read_timeout", 0, "must be longer than 0"),
        ("read_timeout", "1h30", "'1h30' is ambiguous: its last number has no unit"),
        ("read_timeout", "5ms", "'5ms' is not a duration such as 90s, 30m or 1h30m"),
        ("max_load", "nan", "'nan' is not a number such as 1.5"),
        ("max_load", -1, "-1 is negative"),
        ("units", "vllm*", "'vllm*' is a pattern; name each unit, since a pattern can match nothing"),
        ("units", "vllm@", "'vllm@' is a template; name an instance, as in vllm@0.service"),
        ("units", "a;b", "'a;b' is not a unit name"),
        ("units", [None], "an entry has no name"),
        ("units", "[a, b]", "starts like a list or a mapping but is not valid JSON; quote each name in it"),
        ("units", {"name": "a", "mem": 1}, "unknown key 'mem'; the keys are name, user, memory, ready"),
        ("optional_units", {"name": "a", "user": True}, "user True is not the name or uid of a user"),
        ("tolerate", "Xorg", "'Xorg' has no cap; write {name: PROGRAM, max_memory: 512MiB}"),
        ("tolerate", {"name": "Xorg"}, "an entry has no max_memory"),
        (
            "tolerate",
            {"name": "/bin/X", "max_memory": "1G"},
            "name '/bin/X' is not a program's base name, or a glob on one",
        ),
        ("gpu_ids", -1, "-1 is not a GPU's index or UUID"),
        ("exclusive", False, "a job that shares a host must state need_memory, need_gpu_memory or resources"),
    ],
)
def test_bad_value_gets_an_error_that_names_the_option(option, value, problem):
    assert error_of({option: value}) == f"{option}: {problem}"


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.text("0123456789.,gGiBhms -[]{}'"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "user", "memory", "max_memory"]), inner),
    max_leaves=5,
)


@given(st.sampled_from([*HOST_OPTIONS, "need_memory", "need_gpu_memory", "gpu_ids"]), ANYTHING)
def test_any_value_is_either_read_or_refused_by_name(option, value):
    try:
        parse_settings({option: value})
        parse_request({option: value})
    except OptionError as error:
        assert error.option.partition(".")[0] == option


def test_a_declared_size_of_zero_cannot_switch_the_loading_guard_off():
    error = error_of({"units": {"name": "a", "memory": 0}})
    assert error == "units.memory: must be above 0; leave it out where the size is not known"
