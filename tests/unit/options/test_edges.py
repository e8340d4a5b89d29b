"""Limits and defaults that no larger test pins down."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.coerce import as_mapping, as_yaml, plain
from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import (
    GIB,
    counted,
    gib,
    parse_count,
    parse_duration,
    parse_size,
    span,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.job import KILLED, REFUSED, Ending, parse_command
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import Booking, Request, parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.resources import parse_amounts, parse_policy
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import (
    for_another_python,
    parse_settings,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import (
    COMMAND,
    DOCKER,
    PODMAN,
    ServingUnit,
    UnitName,
    as_entry,
    could_be_listed,
    engine_of,
    is_up,
    merged,
    only_units,
    parse_units,
)


@pytest.mark.parametrize(
    ("parse", "error"),
    [
        (lambda: parse_size("size", True), "size: True is not a size"),
        (lambda: parse_duration("time", [1]), r"time: \[1\] is not a duration"),
        (lambda: parse_duration("time", "1h2x"), "time: '1h2x' is not a duration"),
        (lambda: parse_count("count", "1" * 19), "count: '1+' is not a whole number"),
        (lambda: as_mapping("map", "a=1 b", "x"), "map: 'a=1 b' is not a mapping"),
        (lambda: parse_request({"token": "../x"}), "token: '../x' is not 1 to 64 letters"),
        (lambda: parse_request({"priority": 10**6}), "priority: 1000000 is not a whole number"),
        (lambda: parse_booking({"name": "a"}), "holder: is needed where there is no subject"),
        (lambda: parse_command({"cmd": "a", "env": {"A": "\0"}}), "env: the value of A is not plain text"),
        (lambda: parse_command({"cmd": "a", "env": {"A": 1.5}}), "env: the value of A is not plain text"),
        (lambda: parse_policy({"max_share": 1.5}), "max_share: 1.5 is not a share"),
    ],
)
def test_just_past_a_limit(parse, error):
    with pytest.raises(OptionError, match=f"^{error}"):
        parse()


def test_at_a_limit():
    assert (parse_duration("time", "1d"), parse_count("count", "1" * 18)) == (86400, int("1" * 18))
    assert [parse_request({"priority": text}).priority for text in ("-999999", "+999999", "7")] == [-999999, 999999, 7]
    assert parse_request({"holder": "x" * 256}).holder == "x" * 256
    assert parse_amounts("budgets", {"cpu_time": 1.5}) == {"cpu_time": 2}
    assert parse_command({"cmd": "a", "env": "A=b=c,N=1"}).env == {"A": "b=c", "N": "1"}


def test_figures_in_messages():
    assert [gib(size) for size in (0, GIB // 20, GIB // 20 + 1)] == ["0.0 GiB", "under 0.1 GiB", "0.1 GiB"]
    assert [span(seconds) for seconds in (0, 0.25, 1.6, 3601)] == ["0s", "0.2s", "2s", "1h1s"]
    assert [counted(count, "CPU") for count in (0, 1, 2)] == ["0 CPUs", "1 CPU", "2 CPUs"]
    assert [str(UnitName("a.service", user)) for user in (None, "svc")] == ["a.service", "a.service (user svc)"]


def test_the_defaults_of_a_request_and_of_a_booking():
    assert parse_request({}) == Request()
    assert parse_booking({"name": "a", "holder": "me"}).booking == Booking("a", ttl=4 * 3600)
    assert parse_booking({"holder": "me"}, "id").booking == Booking("job-id", "id", job="id")


def test_a_unit_that_is_listed_twice_has_the_larger_size():
    (entry,) = parse_units("units", [{"name": "a", "memory": "1G"}, {"name": "a", "memory": "2G"}])
    assert entry.memory == 2 * GIB


def test_units_that_the_inventory_does_not_ask_for_may_be_absent():
    old, new = UnitName("old.service"), UnitName("new.service")
    settings = parse_settings({"units": "old kept"})
    assert [each.optional for each in settings.after_cutovers([ServingUnit(new)], [old]).units] == [True, False, True]
    assert [each.optional for each in settings.also_reading([old, new]).units] == [False, False, True]


def test_a_job_is_aborted_unless_it_exits_or_dies_by_itself():
    assert [Ending(1, cause).aborted for cause in (None, "signal", "memory")] == [False, False, True]


@pytest.mark.parametrize(
    ("parse", "given", "message"),
    [
        (parse_command, {"max_log_size": "1023KiB"}, "max_log_size: '1023KiB' is under 1MiB; 0 is no limit"),
        (
            parse_command,
            {"containers": "-f"},
            "containers: '-f' is not the name of a container, or a glob such as build-*",
        ),
        (
            parse_command,
            {"containers": [True]},
            "containers: True is not the name of a container, or a glob such as build-*",
        ),
        (
            parse_booking,
            {"name": "a\udcff"},
            "name: has bytes that are not UTF-8, so other users' tools could not show it",
        ),
        (parse_request, {"need_memory": [1]}, "need_memory: [1] is not a size such as 48GiB or 512MiB"),
        (parse_settings, {"units": [7]}, "units: 7 is not a unit name"),
        (
            parse_settings,
            {"units": [["a"]]},
            "units: an entry is a name, or a mapping such as {name: vllm, memory: 80GiB}",
        ),
    ],
)
def test_a_value_of_the_wrong_sort_is_named(parse, given, message):
    with pytest.raises(OptionError) as error:
        parse({"cmd": "true", "name": "a", "holder": "ci", **given})
    assert str(error.value) == message


@pytest.mark.parametrize(("size", "limit"), [(0, 0), ("1MiB", 1 << 20)])
def test_the_smallest_limits_of_a_log(size, limit):
    command = parse_command({"cmd": "true", "max_log_size": size, "containers": "build-*"})
    assert (command.max_log_size, command.containers) == (limit, ("build-*",))


def test_an_ending_says_why_or_else_how_long_it_took():
    endings = Ending(3, runtime=1.5), Ending(0), Ending(137, why="It was too large.")
    assert [each.msg for each in endings] == [
        "The job exited 3 after 1.5s.",
        "The job exited 0 after 0s.",
        "It was too large.",
    ]


def test_what_a_message_offers_for_pasting_is_yaml():
    assert list(map(as_yaml, ["vllm", "80GiB", "No", "a: b"])) == ["vllm", "80GiB", '"No"', '"a: b"']
    units = (
        UnitName("a.service"),
        UnitName("a", None, DOCKER),
        UnitName("a", "svc", PODMAN),
        UnitName("a", None, COMMAND),
    )
    assert [as_entry(unit, "memory: 1GiB") for unit in units] == [
        "{unit: a.service, memory: 1GiB}",
        "{container: a, memory: 1GiB}",
        "{container: a, engine: podman, user: svc, memory: 1GiB}",
        "{name: a, memory: 1GiB}",
    ]


def test_a_cgroup_tells_what_could_be_listed():
    names = "vllm.service", "user@1000.service", "session-1.scope"
    assert list(map(could_be_listed, names)) == [True, False, False]
    cgroups = "/system.slice/docker-1.scope", "/user.slice/user@1000.service/libpod-1.scope", "/kubepods/1"
    assert list(map(engine_of, cgroups)) == [(DOCKER, None), (PODMAN, "1000"), (None, None)]


def test_a_result_has_only_lists_and_mappings():
    assert plain({"a": (1, UnitName("b"))}) == {
        "a": [1, {"name": "b", "user": None, "runtime": "systemd", "project": None}]
    }


def test_a_unit_that_is_stopping_or_unread_is_not_up():
    states = "active", "activating", "deactivating", "unknown", "failed"
    assert list(filter(is_up, states)) == ["active", "activating"]


def test_a_container_is_no_unit_and_keeps_its_model_if_it_is_listed_twice():
    unit, container = UnitName("a.service"), UnitName("a", None, DOCKER)
    assert only_units([container, unit]) == [unit]
    assert merged([ServingUnit(container), ServingUnit(container, model="chat")])[0].model == "chat"


@pytest.mark.parametrize(("source", "kept"), [("nvml", {}), ("nvidia-smi", {"gpu_source": "nvidia-smi"})])
def test_only_a_demand_for_nvml_is_kept_from_another_python(source, kept):
    assert for_another_python({"gpu_source": source, "units": "a"}) == {**kept, "units": "a"}


def test_each_way_to_ask_for_a_gpu_counts_alone():
    asked = {}, {"resources": {"gpus": 1}}, {"gpu_ids": "0"}, {"need_gpu_memory": "1GiB"}
    assert [parse_request(each).asks_for_a_gpu for each in asked] == [False, True, True, True]


def test_the_exit_codes_of_a_refusal_and_of_a_kill_are_those_of_the_manual():
    assert (REFUSED, KILLED) == (75, 137)


def test_a_variable_that_is_mistyped_is_named_without_its_value():
    for env, message in [
        ({"A=s3cret": "x"}, "env: 'A=...' cannot be the name of a variable"),
        ({"": "x"}, "env: '' cannot be the name of a variable"),
    ]:
        with pytest.raises(OptionError) as error:
            parse_command({"cmd": "a", "env": env})
        assert str(error.value) == message
    with pytest.raises(OptionError) as error:
        parse_command({"cmd": "a", "env": "A=b s3cret"})
    assert "s3cret" not in str(error.value)
