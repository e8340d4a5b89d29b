"""The entries of `workloads`, as people type them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_argv, as_bool, as_list, check_keys, decoded, stripped
from .._core.commands import parse_environment, split_words
from .._core.errors import OptionError
from .._core.quantities import parse_timeout
from .units import (
    COMMAND,
    DOCKER,
    PODMAN,
    WHOLE_PROJECT,
    Definition,
    ServingUnit,
    UnitName,
    declared_memory,
    unit_entry,
    user_of,
)

BLANK = "FILL_IN"  # What `discover` writes where it cannot know.
COMMANDS = ("running", "stop", "start")
_SHARED = ("user", "memory", "optional", "ready", "start_timeout", "stop_timeout", "on_demand", "keep_copy", "model")
# For each kind, the keys that it must have, and those that it may have besides the shared ones.
_KINDS = {
    "unit": ((), ()),
    "container": ((), ("engine", "start", "stop", "chdir", "env")),
    "compose": ((), ("engine", "services")),
    "name": (COMMANDS, ("chdir", "env")),
}
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.*-]{0,127}"
_OF_PATTERNS = "a pattern begins with a letter or a digit, and has * as its only wildcard"
_OF_SHARING = "give each model a workload with a name of its own, and no model to one that serves with all"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_FORMS = "{unit: NAME}, {container: NAME}, {compose: PROJECT}, or {name: NAME} with running, stop and start"


class Entry(NamedTuple):
    serving: ServingUnit
    definition: Definition
    ready: object


def parse_workloads(option: str, value: object) -> list[Entry]:
    entries: dict[UnitName, Entry] = {}
    for item in as_mappings(option, value):
        entry = _entry(option, item)
        if (earlier := entries.setdefault(entry.serving.unit, entry)) != entry:
            is_shared = earlier.serving.model != entry.serving.model
            remedy = _OF_SHARING if is_shared else "put all of its keys in one entry"
            raise OptionError(option, f"{entry.serving.unit.label} is listed twice; {remedy}")
    return list(entries.values())


def definitions_of(listed: Sequence[Entry], successors: Sequence[Entry]) -> dict[UnitName, Definition]:
    """Collect the definitions of both sides of a cutover.

    A name has one meaning on both, or a rollback would not know which to start.
    """
    before = {entry.serving.unit: entry.definition for entry in listed}
    for unit, new in ((entry.serving.unit, entry.definition) for entry in successors):
        old = before.get(unit, new)
        if (old.running, old.stop, old.start, old.services) != (new.running, new.stop, new.start, new.services):
            remedy = "list its containers one by one on both sides" if unit.project else "give the new one another name"
            raise OptionError("cutover_workloads", f"{unit.label} has another entry in workloads; {remedy}")
    return {
        entry.serving.unit: entry.definition for entry in (*listed, *successors) if entry.definition != Definition()
    }


def as_mappings(option: str, value: object) -> list[Mapping[str, Any]]:
    """Parse entries from mappings, from JSON, or from words such as `container=vllm memory=100GiB unit=proxy`."""
    value = decoded(option, value)
    found: list[Mapping[str, Any]] = []
    for item in value if isinstance(value, (list, tuple)) else [] if value is None else [value]:
        if not isinstance(item, (str, Mapping)):
            raise OptionError(option, f"an entry is one of {_FORMS}")
        found += _from_words(option, item) if isinstance(item, str) else [item]
    return found


def _from_words(option: str, text: str) -> list[Mapping[str, Any]]:
    """Parse words into entries. Each word that names a kind begins an entry."""
    entries: list[dict[str, str]] = []
    keys = "|".join({*_KINDS, *_SHARED, *(key for groups in _KINDS.values() for group in groups for key in group)})
    for word in split_words(option, text) if text.strip() else ():
        for part in re.split(rf",(?=(?:{keys})=)", word.rstrip(",")):
            key, equals, value = part.partition("=")
            if not equals and not entries and re.fullmatch(r"[\w.@:,-]+", part):
                raise OptionError(option, f"{part!r} does not say what it is; an entry is one of {_FORMS}")
            if not equals:
                raise OptionError(option, "takes words such as container=vllm; quote a value that has spaces")
            if key in _KINDS or not entries:
                entries.append({})
            entries[-1][key] = value
    return list(entries)


def _entry(option: str, item: Mapping[str, Any]) -> Entry:
    kind = _kind(option, item)
    required, more = _KINDS[kind]
    check_keys(option, item, [kind], [*required, *more, *_SHARED])
    unit = _named(option, kind, item)
    if blank := [key for key, value in item.items() if value in (BLANK, [BLANK])]:
        raise OptionError(option, f"the {blank[0]} of {unit.label} is still {BLANK}; write it in")
    if missing := [key for key in required if not item.get(key)]:
        raise OptionError(option, f"{unit.label} has no {missing[0]} command; an entry is one of {_FORMS}")

    def given(key: str, parse: Callable[[str, Any], Any], default: object = None) -> Any:
        return default if item.get(key) is None else parse(f"{option}.{unit.name}.{key}", item[key])

    definition = Definition(
        running=given("running", _command, ()),
        stop=given("stop", _command, ()),
        start=given("start", _command, ()),
        user=unit.user if item.get("start") or item.get("stop") else None,
        chdir=given("chdir", _folder),
        env=tuple(given("env", parse_environment, {}).items()),
        services=tuple(_name(option, "service", each) for each in given("services", as_list, ())),
        start_timeout=given("start_timeout", parse_timeout),
        stop_timeout=given("stop_timeout", parse_timeout),
        on_demand=given("on_demand", as_bool),
        keep_copy=given("keep_copy", as_bool),
    )
    if unit.is_pattern and not definition.start:
        raise OptionError(option, f"{unit.label} is a pattern, so it needs the start command that launches it")
    if (definition.chdir or definition.env) and not (definition.start or definition.stop):
        raise OptionError(option, f"{unit.label} has chdir or env, and no start or stop command to use them")
    serving = ServingUnit(unit, declared_memory(option, item), given("optional", as_bool, False))
    serving = serving._replace(model=given("model", parse_model))
    return Entry(serving, definition, item.get("ready"))


def _kind(option: str, item: Mapping[str, Any]) -> str:
    kinds = [kind for kind in _KINDS if kind in item]
    if len(kinds) > 1:
        raise OptionError(option, f"an entry has both {kinds[0]} and {kinds[1]}; give each an entry of its own")
    if not kinds:
        keys = ", ".join(map(str, item)) or "no key"
        raise OptionError(option, f"an entry with {keys} is of no known kind; an entry is one of {_FORMS}")
    return kinds[0]


def _named(option: str, kind: str, item: Mapping[str, Any]) -> UnitName:
    if kind == "unit":
        if str(item[kind]).strip().startswith("-"):
            raise OptionError(option, f"{item[kind]!r} is not the name of a unit: it looks like a flag")
        return unit_entry(option, {"name": item[kind], "user": item.get("user")}, False).unit
    name = _name(option, {"compose": "Compose project", "name": "workload"}.get(kind, kind), item[kind])
    engine = COMMAND if kind == "name" else (stripped(item.get("engine")) or DOCKER).lower()
    if kind != "name" and engine not in (DOCKER, PODMAN):
        raise OptionError(option, f"engine {item['engine']!r} is not docker or podman")
    return UnitName(name, user_of(option, item), engine, WHOLE_PROJECT if kind == "compose" else None)


def _name(option: str, what: str, value: object) -> str:
    if isinstance(value, (list, Mapping)):  # It is not shown, since a command in it can hold secrets.
        raise OptionError(option, f"an entry names one {what}, as plain text")
    name = str(value).strip().removeprefix("/")  # As `docker inspect` prints it.
    if isinstance(value, (bool, float)) or not re.fullmatch(_PATTERN if what == "container" else _NAME, name):
        why = "it looks like a flag" if name.startswith("-") else "use letters, digits, dots, dashes and underscores"
        if re.search(r"[*?\[]", name):
            why = _OF_PATTERNS if what == "container" else "name each one, since a pattern can match nothing"
        raise OptionError(option, f"{value!r} is not the name of a {what}: {why}")
    return name


def parse_model(option: str, value: object) -> str:
    name = str(value).strip()
    if not isinstance(value, (int, str)) or isinstance(value, bool):
        raise OptionError(option, "is not a plain name; quote it")
    if not re.fullmatch(r"\w[\w.:/+-]{0,127}", name):
        raise OptionError(option, f"{name!r} is not a model's name: use letters, digits and . : / + - _")
    return name


def _command(option: str, value: object) -> Argv:
    value = decoded(option, value)
    if isinstance(value, str) and not value.strip():
        raise OptionError(option, "is empty")
    argv = split_words(option, value) if isinstance(value, str) else as_argv(option, value)
    if isinstance(value, str) and (sign := re.search(r"[;&|<>]+", re.sub(_QUOTED, "", value))):
        raise OptionError(option, f"has {sign[0]}, but no shell runs it; write [sh, -c, '...'], or put it in a script")
    if variable := re.match(r"\w+=", argv[0]):
        raise OptionError(option, f"begins with {variable[0]}, but no shell runs it; put that variable in env")
    return argv


def _folder(option: str, value: object) -> str:
    if not (isinstance(value, str) and value.startswith("/")) or "\0" in value:
        raise OptionError(option, f"{value!r} is not the full path of a folder")
    return value
