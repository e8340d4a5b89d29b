"""The one reader and writer of a record's restore plan. The file is root's alone, since it can hold secrets."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError, Refused
from .._options.settings import for_another_python
from .._os.machine import PRIVATE, Machine
from .._state.record import Record
from .._state.state_file import FOLDER
from .restore_plan import KEYS, LISTS, UNDOING, RestorePlan, corrected, entries_of, owing_too, parse_plan

_MAY_HAVE_HAD = ("ready", *UNDOING)  # An older release has not noted the keys that it stored.
_UNUSABLE = (OptionError, AttributeError, KeyError, TypeError, ValueError)


def plan_path(token: str) -> str:
    return f"{FOLDER}/restore-{token}.json"


def load_plan(machine: Machine, record: Record, given: Mapping[str, Any]) -> RestorePlan:
    """Read it key by key, so that one bad value costs no other. `given` has a caller's corrections."""
    path, planned = plan_path(record.token), record.planned
    try:
        stored = _read(machine, path)
        cause = f"{path} is missing or damaged"
    except OSError as error:
        stored, cause = None, f"{path} cannot be read ({error.strerror})"
    if planned is None:
        planned = _MAY_HAVE_HAD if stored is None else ()
    usable, rejected = _sorted_out(for_another_python(stored or {}))
    lost = [key for key in (*planned, *rejected) if key in rejected or key not in (stored or ())]
    return parse_plan(corrected(usable, given))._replace(lost={key: cause for key in lost if key not in given})


def store_plan(machine: Machine, record: Record, plan: RestorePlan, undoing: Mapping[str, Any]) -> Record:
    """Add `undoing`, and how the plan describes the host, to what is stored. Returns the record with the keys."""
    path = plan_path(record.token)
    try:
        stored = _read(machine, path) or {}
        # The pinned code of a record in format 1 would reject the newer forms of an entry.
        described = {key: value for key, value in plan.options.items() if key not in UNDOING and record.format > 1}
        options = corrected(_sorted_out(stored)[0], described if record.planned is not None else _for_0_2(described))
        for key, value in undoing.items():
            options = owing_too(options, key, value)
        if {**stored, **options} != stored or not stored:
            machine.write(path, json.dumps({"version": 1, "options": {**stored, **options}}).encode(), PRIVATE)
    except OSError as error:
        raise Refused(f"The way back could not be stored in {path}: {error.strerror}.") from None
    if record.planned is None:
        return record
    return record._replace(planned=tuple(dict.fromkeys((*record.planned, *options))))


def _for_0_2(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out what the pinned code of 0.2.0 would reject, and with it the whole plan."""

    def known(given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: known(value) if key.endswith("ready") and isinstance(value, Mapping) else value
            for key, value in given.items()
            if key not in ("on_demand", "keep_copy", "model", "expect")
        }

    lists = {
        key: [known(entry) for entry in entries_of(key, options[key]) if "*" not in str(entry.get("container"))]
        for key in LISTS
        if key in options
    }
    return {**known(options), **lists}


def _read(machine: Machine, path: str) -> dict[str, Any] | None:
    """Read the stored options, or None if nothing is left to read. Any other failure may pass, and raises OSError."""
    try:
        return dict(json.loads(machine.read(path))["options"])
    except (FileNotFoundError, KeyError, RecursionError, TypeError, ValueError):
        return None


def _sorted_out(stored: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """What the parser takes, and the keys of which it rejects any part."""
    usable: dict[str, Any] = {}
    rejected = []
    for key, value in ((key, value) for key, value in stored.items() if key in KEYS):
        try:
            usable.update(parse_plan({key: value}).options)
        except _UNUSABLE:
            rejected.append(key)
            if key in LISTS and isinstance(value, list):
                usable[key] = [entry for item in value for entry in _usable_entries(key, item)]
    return usable, rejected


def _usable_entries(key: str, item: object) -> list[Mapping[str, Any]]:
    try:
        parse_plan({key: [item]})
    except _UNUSABLE:
        return []
    return entries_of(key, [item])
