# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: step_report
short_description: "[INTERNAL] Say how a step went on each member of a pair"
version_added: 0.1.0
description: It reports a loop of M(gpufleet.admission.pair_vacated), in the words of the roles, which may change.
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

from ..plugin_utils._turns import lines


def step_report(registered: Mapping[str, Any], failures: bool = False) -> list[str]:
    results = (
        each for each in registered.get("results", ()) if not (each.get("skipped") or (failures and each.get("done")))
    )
    return lines([{**each, "member": each[each["ansible_loop_var"]]} for each in results])


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"step_report": step_report}
