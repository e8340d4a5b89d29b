#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _vacate_step
short_description: "[INTERNAL] Take one step of a vacate on one member"
version_added: 0.3.0
description:
  - The roles that vacate and M(gpufleet.admission.pair_vacated) run it, and it is of no use outside them. It may change
    in any release.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.watch
  - gpufleet.admission.options.notify
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.token
  - gpufleet.admission.options.need
  - gpufleet.admission.options.pair
  - gpufleet.admission.options.member
  - gpufleet.admission.options.vacate
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Shows what it changes in diff mode.
    support: full
options:
  state:
    description: The step, as C(_vacate/steps.py) names it.
    type: str
    required: true
  member:
    description: This host's name in O(pair).
    type: str
  members:
    description: The pair that a role is handling as a whole.
    type: list
    elements: str
  login:
    description: Who runs Ansible.
    type: str
  waited:
    description: The seconds that the action has waited so far.
    type: float
  last_wait:
    description: What it waited for last, so that only a change is logged.
    type: str
  peers_stop_scope:
    description: How far the stops of the members before this one may end processes outside their own units.
    type: int
  peers_take:
    description: The seconds that the other members may take between this one's claim and its stop.
    type: float
  hold:
    description: The holder's own gates and jobs need no token.
    type: bool
    default: false
  open:
    description: Nor do anybody else's.
    type: bool
    default: false
  revive:
    description: The restore also starts the listed workloads that are down and are meant to run.
    type: bool
    default: false
  unready:
    description: The watchdog has found this member unready, so its drain waits for no request.
    type: bool
    default: false
  peer_has_booted:
    description: A member has booted under its running peer, so a probe gets little time.
    type: bool
    default: false
  mark:
    description: How the watchdog found this member, so that it can tell whether somebody has acted since.
    type: str
  why:
    description: Why the watchdog restarts the pair, gives it up, or cannot help.
    type: str
  releases:
    description: The watchdog had taken the pair, and lets go of it.
    type: bool
    default: false
  model:
    description: The model that the pair serves, for a member that cannot tell.
    type: str
  switch_to:
    description: The model of a switch.
    type: str
  together:
    description: See that there is room first, and keep the deadline if there is none.
    type: bool
    default: false
  await_units:
    description: Await each unit's own probe, where the step would otherwise stop short.
    type: bool
    default: false
  roll_forward:
    description: The ids of the cutovers that members have committed.
    type: list
    elements: str
  cutover:
    description: This is a cutover. The next six options are the variables of that role.
    type: bool
    default: false
  cutover_units:
    description: The new workloads.
    type: raw
  cutover_workloads:
    description: The new workloads.
    type: raw
  cutover_ready:
    description: Their probe.
    type: raw
  cutover_rollback:
    description: The commands of a rollback.
    type: raw
  cutover_in_place:
    description: The workloads are their own successors.
    type: bool
    default: false
  cutover_files:
    description: The files that a rollback puts back.
    type: raw
"""

EXAMPLES = r"""
- name: Take the pair down
  ansible.builtin.include_role:
    name: gpufleet.admission.vacate
"""

RETURN = r"""
done:
  description: Whether the step did all of its work. The other keys are for the roles' later steps.
  type: bool
  returned: always
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.bundle import bundle
from ..module_utils._cli.keep import main as keep
from ..module_utils._cli.notifying import with_notifications
from ..module_utils._cli.watcher_code import watcher_code
from ..module_utils._core.options import POLICY_OPTIONS
from ..module_utils._os.machine import Machine
from ..module_utils._vacate.dispatcher import StepDispatcher
from ..module_utils._vacate.options import CUTOVER_OPTIONS, PROTOCOL_OPTIONS, PUBLIC_OPTIONS
from ..module_utils._vacate.steps import CHECK, CLAIM, LOOK, VACATE
from ..module_utils._watch.service import WatcherService


def take_step(options: Mapping[str, Any], check_mode: bool) -> Result:
    """Take the step. No fault in the notifications' option may keep a model from coming back."""
    is_first = options["state"] in (LOOK, CHECK, CLAIM, VACATE)
    return (with_notifications(_take_step) if is_first else _take_step)(options, check_mode)


def _take_step(options: Mapping[str, Any], check_mode: bool) -> Result:
    options = {name: value for name, value in options.items() if name not in POLICY_OPTIONS}
    machine = Machine()
    watcher = WatcherService(machine, options, watcher_code) if options["state"] in (CHECK, CLAIM, VACATE) else None
    result = StepDispatcher(machine, options, lambda: bundle(keep)).call(check_mode)
    if watcher and result["done"] and options["state"] != CHECK and not check_mode:
        result["warnings"] += watcher.watch_over_work()
    return {**result, "failed": not result["done"]}


def main() -> None:
    run_module(take_step, PUBLIC_OPTIONS, CUTOVER_OPTIONS, PROTOCOL_OPTIONS)


if __name__ == "__main__":
    main()
