"""All that the way back needs besides the record, and how a later call's options join what is stored.

Each command is stored before it is needed, and a later claim only adds to the plan. A caller's settings, probes and
entries correct the stored ones. A value that cannot be read costs no other, and a warning names it. The record lists
the keys of the plan, so a loss can be named.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.coerce import Argv, as_argv, as_bool, as_list, as_mapping, decoded
from .._core.errors import OptionError
from .._core.options import HOST_OPTIONS, Options, with_defaults
from .._core.quantities import parse_duration, parse_timeout
from .._options.settings import Settings, parse_settings
from .._workloads.entries import COMMANDS, as_mappings, definitions_of, parse_workloads
from .._workloads.runtime import SETTLE_TIMEOUT
from .._workloads.units import UnitName, unit_entry
from .drain.options import listed_calls, parse_drain
from .probe_options import PROBE, UNIT_LISTS, WORKLOAD_LISTS, Probe, parse_nested_probe, unit_probes

CLEANUP, ROLLBACK, DRAIN = UNDOING = ("cleanup", "cutover_rollback", "drain")  # These undo what was done.
COMING_BACK_OPTIONS: Options = {
    "ready": PROBE,
    "settle_timeout": {"type": "raw"},
    "start_timeout": {"type": "raw"},
    "stable_for": {"type": "raw", "default": "3s"},
    "drop_caches": {"type": "bool", "default": False},
}
# The keys of a plan. All but those that undo describe the host and its workloads.
KEYS: Options = {
    **{name: spec for name, spec in HOST_OPTIONS.items() if name != "owned_by"},
    **COMING_BACK_OPTIONS,
    **{name: {} for name in ("cutover_units", "cutover_workloads", "cutover_ready", *UNDOING)},
}
LISTS = (*UNIT_LISTS, *WORKLOAD_LISTS)


class RestorePlan(NamedTuple):
    settings: Settings
    ready: Probe | None
    successor_ready: Probe | None
    unit_probes: Mapping[UnitName, Probe]
    stop_timeout: float | None  # These two are None where they were not given, and a unit's own may be longer.
    start_timeout: float | None
    stable_for: float
    drop_caches: bool
    cleanup: tuple[Argv, ...]
    rollback: tuple[Argv, ...]
    drain_end: tuple[Probe, ...]
    options: Mapping[str, Any]  # What the fields above were parsed from.
    lost: Mapping[str, str] = {}  # The keys that were stored and cannot be had, each with the cause.

    @property
    def settle_timeout(self) -> float:
        return self.stop_timeout or SETTLE_TIMEOUT

    def probe_of(self, is_committed: bool) -> Probe | None:
        """Give the probe of the side that is to serve."""
        return self.successor_ready if is_committed else self.ready


def parse_plan(given: Mapping[str, Any]) -> RestorePlan:
    options = with_defaults(given, KEYS)
    ready, successor_ready = (
        parse_nested_probe(name, options[name]) if options[name] else None for name in ("ready", "cutover_ready")
    )
    stop_timeout, start_timeout = (
        None if options[name] is None else parse_timeout(name, options[name])
        for name in ("settle_timeout", "start_timeout")
    )
    settings, drain = parse_settings({**options, "cutover_workloads": None}), parse_drain(options[DRAIN])
    successors = definitions_of((), parse_workloads("cutover_workloads", options["cutover_workloads"]))
    return RestorePlan(
        settings=settings._replace(definitions={**successors, **settings.definitions}),
        ready=ready,
        successor_ready=successor_ready or ready,
        unit_probes=unit_probes(options),
        stop_timeout=stop_timeout,
        start_timeout=start_timeout,
        stable_for=parse_duration("stable_for", options["stable_for"]),
        drop_caches=as_bool("drop_caches", options["drop_caches"]),
        cleanup=_commands(CLEANUP, options[CLEANUP]),
        rollback=_commands(ROLLBACK, options[ROLLBACK]),
        drain_end=drain.end if drain else (),
        options={key: value for key, value in options.items() if value not in (None, [], KEYS[key].get("default"))},
    )


def corrected(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Join a caller's options to the stored ones. The caller's describe the host, but undo only what nothing else does.

    A list keeps its stored entries, since the record may still have their workloads.
    """
    lists = {key: _joined(key, stored[key], given[key]) for key in LISTS if key in stored and key in given}
    return {**stored, **given, **lists, **{key: stored[key] for key in UNDOING if key in stored}}


def owing_too(stored: Mapping[str, Any], key: str, value: object) -> dict[str, Any]:
    """Add what undoes the next thing to be done. Each body and each drain needs its own, but a cutover has one."""
    calls = _calls_in(key, value)
    if key != ROLLBACK and key in stored:
        before = _calls_in(key, stored[key])
        calls = [*before, *(call for call in calls if call not in before)]
    return {**stored, key: {"end": calls} if key == DRAIN else calls} if calls else dict(stored)


def entries_of(key: str, value: object) -> list[Mapping[str, Any]]:
    if key in WORKLOAD_LISTS:
        return as_mappings(key, value)
    return [item if isinstance(item, Mapping) else {"name": item} for item in as_list(key, value)]


def _joined(key: str, stored: object, given: object) -> list[Mapping[str, Any]]:
    """Join the stored and given entries. One given again keeps its probe and commands, unless it brings new ones."""
    entries: dict[UnitName, Mapping[str, Any]] = {}
    for entry in (*entries_of(key, stored), *entries_of(key, given)):
        name = (
            parse_workloads(key, [entry])[0].serving if key in WORKLOAD_LISTS else unit_entry(key, entry, False)
        ).unit
        kept = ("ready",) if entry.get("start") else ("ready", *COMMANDS, "chdir", "env")
        entries[name] = {
            **{each: value for each, value in entries.get(name, {}).items() if each in kept},
            **{each: value for each, value in entry.items() if value is not None},
        }
    return list(entries.values())


def _calls_in(key: str, value: object) -> Sequence[Any]:
    return listed_calls(key, as_mapping(key, value, "").get("end") if key == DRAIN else value)


def _commands(option: str, value: object) -> tuple[Argv, ...]:
    commands = decoded(option, value) or []
    if not isinstance(commands, list) or not all(isinstance(command, list) for command in commands):
        raise OptionError(option, "must be a list of commands, each a list of words: [[docker, rm, -f, build]]")
    return tuple(as_argv(option, command) for command in commands)
