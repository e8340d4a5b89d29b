"""gpufleet doctor"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.errors import ReadError
from .._core.options import Options
from .._doctor.bug_report import bug_report
from .._doctor.checkup import check_up
from .._doctor.findings import PROBLEM, REFUSED, Finding, finding_lines, summary
from .._doctor.options import DOCTOR_OPTIONS
from .._os.machine import Machine
from .console import report
from .saved import read_saved

DOCTOR_FLAGS: Options = DOCTOR_OPTIONS
_HAS_PROBLEMS, _NOT_ALLOCATED = 1, 75


def doctor(options: Mapping[str, Any]) -> int:
    return show(examine(Machine(), options), options["json"])


def examine(machine: Machine, given: Mapping[str, Any], only_gpus: bool = False) -> list[Finding]:
    """Check the host. Settings that cannot be read end every other verb, but here they are one more finding."""
    try:
        saved, settings_error = read_saved(machine), None
    except ReadError as error:
        saved, settings_error = {}, error
    return check_up(machine, {"holder": given.get("caller"), **saved, **given}, settings_error, only_gpus)


def show(findings: Sequence[Finding], as_json: bool) -> int:
    """Print the findings, and return the exit code."""
    lines = finding_lines(findings)
    report(bug_report([findings]), as_json, "\n".join([*lines, "", summary(findings)]))
    levels = {finding.level for finding in findings}
    return _HAS_PROBLEMS if PROBLEM in levels else _NOT_ALLOCATED if REFUSED in levels else 0
