"""Print the fleet's status, history or findings as plain lines, or write it to a file."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ansible import constants
from ansible.utils.display import Display

from ..module_utils._core.coerce import as_bool
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import parse_size
from ..module_utils._doctor.bug_report import bug_report
from ..module_utils._doctor.fleet import fleet_findings, fleet_lines, hosts_with_problems
from ..module_utils._report.fleet import fleet_facts
from ..module_utils._report.history import history_lines, merged, parse_window
from ..module_utils._report.table import status_lines
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._page import render_page
from ..plugin_utils._spelling import warn_of_misspellings

_VARIABLES = {
    "status": ["format", "dest", "need_memory", "probe"],
    "history": ["format", "dest", "since", "before"],
    "doctor": ["format", "dest", "allocate"],
}
_FORMATS = {"status": ("table", "json", "html"), "history": ("table", "json"), "doctor": ("table", "json")}
_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html"}


class _Report(NamedTuple):
    facts: Result
    lines: list[str]
    failure: str = ""


class ActionModule(FleetAction):
    INVENTORY = ()
    CARRIES = ()

    def act(self, args: Result) -> Result:
        playbook = args["of"]
        given = self.variables("", _VARIABLES[playbook], self._task_vars)
        dest = _dest(given)
        form = _format(playbook, given, dest)
        report_of = {"status": _status, "history": _history, "doctor": _doctor}[playbook](given)
        if args.get("only_check"):
            warn_of_misspellings("", _VARIABLES[playbook], self._task_vars)
            return {"changed": False}
        hostvars = self._task_vars["hostvars"]
        facts, lines, failure = report_of(
            {
                host: hostvars[host].get(f"__{playbook}_reading", {})
                for host in self._task_vars["ansible_play_hosts_all"]
            }
        )
        text = "\n".join(lines)
        if form != "table":
            text = render_page(facts) if form == "html" else json.dumps(facts, indent=1)
        # A callback that writes JSON needs stdout to itself.
        Display().display("\n".join(lines) if dest else text, stderr="json" in constants.DEFAULT_STDOUT_CALLBACK)
        if dest and not self._task.check_mode:
            _write(dest, f"{text}\n")
        return {"changed": bool(dest), **({"failed": True, "msg": failure} if failure else {"msg": lines})}


def _status(given: Result) -> Callable[[Mapping[str, Any]], _Report]:
    as_bool("probe", given.get("probe", False))
    need = parse_size("need_memory", given["need_memory"]) if "need_memory" in given else None
    return lambda results: _Report(facts := fleet_facts(results, need), status_lines(facts))


def _history(given: Result) -> Callable[[Mapping[str, Any]], _Report]:
    window = parse_window(given, time.time())
    return lambda results: _Report(facts := merged(results, window), history_lines(facts))


def _doctor(given: Result) -> Callable[[Mapping[str, Any]], _Report]:
    as_bool("allocate", given.get("allocate", False))

    def report(results: Mapping[str, Any]) -> _Report:
        fleet = fleet_findings(results)
        hosts = ", ".join(hosts_with_problems(fleet))
        return _Report(bug_report(fleet.values()), fleet_lines(fleet), hosts and f"There are problems on {hosts}.")

    return report


def _dest(given: Result) -> Path | None:
    if "dest" not in given:
        return None
    dest = Path(os.path.realpath(os.path.expanduser(str(given["dest"]))))
    if dest.exists() and not dest.is_file():
        raise OptionError("dest", f"{given['dest']} is not a plain file; name one, as in dest=fleet.html")
    if not os.access(dest.parent, os.W_OK | os.X_OK):
        raise OptionError("dest", f"{dest.parent} is not a folder that can be written")
    return dest


def _format(playbook: str, given: Result, dest: Path | None) -> str:
    form = str(given.get("format") or _BY_SUFFIX.get(dest.suffix.lower() if dest else "", "table")).lower()
    if form not in _FORMATS[playbook]:
        if not given.get("format"):
            raise OptionError("dest", f"{playbook} has no page; name a .json or a .txt file")
        raise OptionError("format", f"{form!r} is not one of {', '.join(_FORMATS[playbook])}")
    if form == "html" and dest is None:
        raise OptionError("dest", "is needed for the page, as in -e dest=fleet.html")
    return form


def _write(dest: Path, text: str) -> None:
    """Write the file in one step, since a web server may be reading it."""
    partial = dest.with_name(f".{dest.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode(errors="replace"))
        if dest.exists():
            partial.chmod(dest.stat().st_mode)
        partial.replace(dest)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OptionError("dest", f"{dest} could not be written: {error.strerror}") from None
