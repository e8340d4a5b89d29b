"""The entries of `workloads`: as people type them, and as they mistype them."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import parse_vacate_options
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import (
    Definition,
    ServingUnit,
    UnitName,
    described,
)

GIB = 1 << 30
FORMS = (
    "an entry is one of {unit: NAME}, {container: NAME}, {compose: PROJECT}, "
    "or {name: NAME} with running, stop and start"
)
VLLM, STACK = UnitName("vllm", None, "docker"), UnitName("stack", "svc", "podman", "*")
SCRIPT = {"name": "x", "running": "a", "stop": "b", "start": "c"}


@pytest.mark.parametrize(
    "typed",
    [
        [{"container": "vllm", "memory": "2GiB"},
         {"compose": "stack", "engine": "podman", "user": "svc", "services": ["a", "b"], "optional": True}],
        '[{"container": "/vllm", "memory": "2G"}, '
        '{"compose": "stack", "engine": "Podman", "user": "svc", "services": "a b", "optional": "yes"}]',
        "container=vllm memory=2GiB compose=stack engine=podman user=svc services=a,b optional=true",
        "container=vllm,memory=2GiB, compose=stack,engine=podman,user=svc,services=a,b,optional=on",
        ["container=vllm memory=2GiB", "", "compose=stack engine=podman user=svc services='a b' optional=1"],
    ],
)  # fmt: skip
def test_every_way_of_typing_gives_the_same_entries_after_the_units(typed):
    settings = parse_settings({"workloads": typed, "optional_units": "old", "units": "first"})
    assert settings.units == (
        ServingUnit(UnitName("first.service")),
        ServingUnit(UnitName("old.service"), optional=True),
        ServingUnit(VLLM, 2 * GIB),
        ServingUnit(STACK, optional=True),
    )
    assert settings.definitions == {STACK: Definition(services=("a", "b"))}


def test_commands_are_words_or_a_line_and_stay_text():
    entry = {
        "name": "model", "user": 1000, "chdir": "/opt", "env": {"KEY": "$x"}, "start_timeout": "1h", "stop_timeout": 30,
        "running": "tmux has-session -t 'a b'", "stop": '["sh", "-c", "a && b"]', "start": ["find", "-exec", 1, ";"],
    }  # fmt: skip
    assert parse_settings({"workloads": entry}).definitions == {
        UnitName("model", "1000", "command"): Definition(
            ("tmux", "has-session", "-t", "a b"), ("sh", "-c", "a && b"), ("find", "-exec", "1", ";"),
            "1000", "/opt", (("KEY", "$x"),), (), 3600, 30,
        )
    }  # fmt: skip
    for key in ("start", "stop"):
        listed = parse_settings({"workloads": {"container": "vllm", "user": "ops", key: "x", "chdir": "/"}})
        assert list(listed.definitions.values()) == [Definition(**{key: ("x",)}, user="ops", chdir="/")]


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("vllm", f"'vllm' does not say what it is; {FORMS}"),
        ([7], FORMS),
        ({"pod": "a"}, f"an entry with pod is of no known kind; {FORMS}"),
        ([{}], f"an entry with no key is of no known kind; {FORMS}"),
        ("memory=1GiB", f"an entry with memory is of no known kind; {FORMS}"),
        ({"container": "a", "unit": "b"}, "an entry has both unit and container; give each an entry of its own"),
        ({"container": None}, "an entry has no container"),
        ({"name": "vllm", "memory": "1GiB"}, f"workload vllm has no running command; {FORMS}"),
        ("container=--all", "'--all' is not the name of a container: it looks like a flag"),
        ("unit=-H", "'-H' is not the name of a unit: it looks like a flag"),
        ("compose=a services=-f", "'-f' is not the name of a service: it looks like a flag"),
        ("compose=*", "'*' is not the name of a Compose project: name each one, since a pattern can match nothing"),
        ({"container": True}, "True is not the name of a container: use letters, digits, dots, dashes and underscores"),
        ({"container": ["a", "b"]}, "an entry names one container, as plain text"),
        ("container=a engine=lxc", "engine 'lxc' is not docker or podman"),
        ("container=a start=/up.sh -d secret", "takes words such as container=vllm; quote a value that has spaces"),
        ("container=a start=FILL_IN", "the start of container a is still FILL_IN; write it in"),
        ("container=a env=A=b", "container a has chdir or env, and no start or stop command to use them"),
        ("container=a container=a memory=1GiB", "container a is listed twice; put all of its keys in one entry"),
        (
            {"unit": "a", "start": "secret"},
            "unknown key 'start'; the keys are unit, user, memory, optional, ready, start_timeout, stop_timeout, "
            "on_demand, keep_copy, model",
        ),
    ],
)  # fmt: skip
def test_a_bad_entry_is_refused_by_name(typed, problem):
    with pytest.raises(OptionError) as error:
        parse_settings({"workloads": typed})
    assert str(error.value) == f"workloads: {problem}"


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"start": "cd /x && ./up secret"},
         "start: has &&, but no shell runs it; write [sh, -c, '...'], or put it in a script"),
        ({"start": "/up 'a&b' 2>/dev/null"},
         "start: has >, but no shell runs it; write [sh, -c, '...'], or put it in a script"),
        ({"start": "KEY=secret /up"}, "start: begins with KEY=, but no shell runs it; put that variable in env"),
        ({"running": " "}, "running: is empty"),
        ({"stop": "'secret"}, "stop: cannot be split into words: no closing quotation"),
        ({"chdir": "opt"}, "chdir: 'opt' is not the full path of a folder"),
        ({"chdir": 7}, "chdir: 7 is not the full path of a folder"),
        ({"env": {"KEY": ["secret"]}}, "env: the value of KEY is not plain text; quote it"),
        ({"optional": "maybe"}, "optional: 'maybe' is not true or false"),
    ],
)  # fmt: skip
def test_a_bad_value_names_its_entry_and_its_key(keys, problem):
    with pytest.raises(OptionError) as error:
        parse_settings({"workloads": [{**SCRIPT, **keys}]})
    assert str(error.value) == f"workloads.x.{problem}"


def test_a_name_means_one_thing_on_both_sides_of_a_cutover():
    assert parse_settings({"workloads": [SCRIPT], "cutover_workloads": [{**SCRIPT, "stop_timeout": 5}]}).definitions
    for old, new, problem in (
        (SCRIPT, {**SCRIPT, "start": "d"}, "workload x has another entry in workloads; give the new one another name"),
        (
            "compose=a services=v1",
            "compose=a services=v2",
            "Compose project a has another entry in workloads; list its containers one by one on both sides",
        ),
    ):
        with pytest.raises(OptionError) as error:
            parse_settings({"workloads": old, "cutover_workloads": new})
        assert str(error.value) == f"cutover_workloads: {problem}"


def test_successors_and_probes_of_any_kind():
    new = [{"container": "vllm", "ready": {"argv": ["true"]}}]
    asked = parse_vacate_options({"cutover_units": "proxy", "cutover_workloads": new})
    assert [str(entry.unit) for entry in asked.successors] == ["proxy.service", "container vllm"]
    assert {unit: probe.argv for unit, probe in asked.plan.unit_probes.items()} == {VLLM: ("true",)}


def test_after_a_cutover_a_retired_project_may_be_absent_and_a_command_needs_its_entry():
    settings, script = (
        parse_settings({"workloads": "compose=stack engine=podman user=svc"}),
        UnitName("x", None, "command"),
    )
    retired = [STACK._replace(name="stack-api-1", project="stack")]
    later = settings.after_cutovers([ServingUnit(VLLM), ServingUnit(script)], retired)
    assert later.units == (ServingUnit(STACK, optional=True), ServingUnit(VLLM, optional=True))


def test_how_each_kind_is_named():
    member = STACK._replace(name="a.timer", project="stack")
    assert [
        unit.title for unit in (UnitName("a.service", "svc"), VLLM, STACK, member, UnitName("x", None, "command"))
    ] == [
        "Unit a.service (user svc)",
        "Container vllm",
        "Compose project stack (podman, user svc)",
        "Container a.timer (podman, user svc)",
        "Workload x",
    ]
    assert (member.entry, member.is_trigger, member.is_program) == (STACK, False, True)
    assert described(member) == {
        "kind": "container",
        "name": "a.timer",
        "user": "svc",
        "engine": "podman",
        "project": "stack",
    }


@pytest.mark.parametrize(("typed", "name"), [(" Qwen/Qwen3-8B:fp8 ", "Qwen/Qwen3-8B:fp8"), (70, "70")])
def test_a_models_name_is_text(typed, name):
    assert parse_settings({"workloads": {"container": "vllm", "model": typed}}).models == [name]


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        (True, "is not a plain name; quote it"),
        (3.1, "is not a plain name; quote it"),
        ("a b", "'a b' is not a model's name: use letters, digits and . : / + - _"),
    ],
)
def test_a_models_name_that_yaml_has_changed_or_that_is_two_words_is_refused(typed, problem):
    with pytest.raises(OptionError) as error:
        parse_settings({"workloads": {"container": "vllm", "model": typed}})
    assert str(error.value) == f"workloads.vllm.model: {problem}"


def test_a_pattern_needs_its_start_command_and_never_names_the_collections_own_containers():
    with pytest.raises(OptionError) as error:
        parse_settings({"workloads": {"container": "g*_solo"}})
    assert (
        str(error.value) == "workloads: container g*_solo is a pattern, so it needs the start command that launches it"
    )
    (entry,) = parse_settings({"workloads": {"container": "g*_solo", "start": "launch"}}).units
    names = "g1_solo", "g1_node", "gpufleet-old-g1_solo", None
    assert list(map(entry.unit.names, names)) == [True, False, False, False]
    assert list(map(VLLM.names, ("vllm", "vllm-2"))) == [True, False]


def test_how_messages_name_each_kind():
    kinds = UnitName("a.service"), VLLM, STACK
    assert [(each.title, each.short_name, each.listed_in) for each in kinds] == [
        ("Unit a.service", "a.service", "units"),
        ("Container vllm", "container vllm", "workloads"),
        ("Compose project stack (podman, user svc)", "Compose project stack (podman, user svc)", "workloads"),
    ]


@pytest.mark.parametrize(
    ("options", "has_moved_on"),
    [
        ({"units": "newest"}, True),
        ({"units": "new"}, False),
        ({"units": "old newest"}, False),
        ({"units": "new", "optional_units": "newest"}, False),
        ({"units": "newest", "optional_units": "old"}, True),
    ],
)
def test_an_inventory_that_is_ahead_of_the_latest_cutover(options, has_moved_on):
    serving, retired = [ServingUnit(UnitName("new.service"))], [UnitName("old.service")]
    assert parse_settings(options).has_moved_on(serving, retired) is has_moved_on
