# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _pair
short_description: "[INTERNAL] Ask what a role does next on its pair"
version_added: 0.1.0
description: For the collection's roles alone. It may change in any release.
author: gpufleet maintainers (!UNKNOWN)
options:
  _terms:
    description:
      - A question, and the stage that it is about.
      - V(turns) gives this host's turns, V(failure) why the role cannot go on, and V(next) the file to include next.
        V(remark) gives what to add to the label of the turn that has just been taken.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Show this host's turns
  ansible.builtin.debug:
    msg: "{{ query('gpufleet.admission._pair', 'turns', 'down') }}"
"""

RETURN = r"""
_raw:
  description: The answer.
  type: list
  elements: raw
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._vacate.steps import STEPS
from ..module_utils._vacate.turns.answers import as_message
from ..module_utils._vacate.turns.progress import DOWN
from ..plugin_utils._plan import COLLECTION, NO_IMPORTS
from ..plugin_utils._turn_log import TurnLog

_TASKS = os.path.join(COLLECTION, "roles", "vacate", "tasks")


class LookupModule(LookupBase):
    def run(self, terms: Sequence[str], variables: Mapping[str, Any], **_options: object) -> list[Any]:
        question, stage = terms
        if "inventory_hostname" not in variables:
            raise AnsibleLookupError(f"The body {NO_IMPORTS}")  # Ansible is looking for the folder of an import.
        plan, host = variables.get("__vacate_plan", {}), variables["inventory_hostname"]
        if "turn_log" not in plan:
            return []  # With --start-at-task there is no plan, and so nothing to do.
        turn_log = TurnLog(plan["turn_log"])
        if question == "turns":
            return _turns(turn_log, stage, host)
        if question == "remark":
            return [_remark(turn_log, variables["__vacate_turn"])]
        progress = turn_log.progress()
        if question == "failure":
            return [as_message(progress.failure(stage))]
        if progress.failure(stage):
            return [os.path.join(_TASKS, "refuse.yml")]
        file = plan["tasks" if stage == DOWN else "verify_tasks"]
        if progress.is_current or (stage != DOWN and variables["ansible_check_mode"]):
            return []
        return [file] if file else [os.path.join(_TASKS, "role.yml")] if stage == DOWN and plan["role"] else []


def _turns(turn_log: TurnLog, stage: str, host: str) -> list[dict[str, Any]]:
    if not turn_log.progress().turns(stage) and not turn_log.has_leader(stage):
        return []
    leader = turn_log.leader(stage, host)
    if leader != host:
        return [{"stage": stage, "state": None, "member": host, "label": f"wait for {leader}"}] if leader else []
    return [
        {
            "stage": stage,
            "number": number,
            **turn._asdict(),
            "label": f"{STEPS[turn.state].label} {turn.member}{' again' * turn.again}",
        }
        for number, turn in enumerate(turn_log.turns(stage))
    ]


def _remark(turn_log: TurnLog, turn: Mapping[str, Any]) -> str:
    """Mark a turn that has failed. Ansible shows it as `ok`, since the role fails later."""
    answer = turn_log.answers().get((turn["stage"], turn.get("number", -1)), {"done": True})
    return "" if answer.get("done") else ": UNREACHABLE" if answer.get("unreachable") else ": NOT DONE"
