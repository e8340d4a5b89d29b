# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: step_report
short_description: Say how a step went on each member of a pair
version_added: 0.1.0
description: The collection's roles use it to report a loop of M(gpufleet.admission.pair_vacated).
author: gpufleet maintainers (!UNKNOWN)
options:
  _input:
    description: The registered result of the loop.
    type: dict
    required: true
  failures:
    description: Leave out the members on which the step was done.
    type: bool
    default: false
  unreachable:
    description: Include the members that could not be reached.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Fail unless the step was done everywhere
  ansible.builtin.assert:
    that: step | gpufleet.admission.step_report(failures=true) | length == 0
"""

RETURN = r"""
_value:
  description: Lines, each member's first starting with its name.
  type: list
  elements: str
"""

from collections.abc import Callable, Mapping
from typing import Any


def step_report(registered: Mapping[str, Any], failures: bool = False, unreachable: bool = True) -> list[str]:
    lines = []
    for result in registered.get("results", ()):
        if (
            result.get("skipped")
            or (failures and result.get("done"))
            or (result.get("unreachable") and not unreachable)
        ):
            continue
        msg = str(result.get("msg", "no answer")).strip()
        if result.get("unreachable"):
            msg = f"Unreachable; if it was claimed, it restores itself at the deadline. {msg}"
        elif result.get("pending"):
            msg += " The host goes on waiting by itself."
        lines += f"{result[result['ansible_loop_var']]}: {msg}".splitlines()
    return lines


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"step_report": step_report}
