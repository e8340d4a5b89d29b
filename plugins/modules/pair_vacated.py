#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: pair_vacated
short_description: Stop a host's serving units, and bring back exactly those
version_added: 0.1.0
description:
  - Does one host's part of a vacate. For a pair, or around tasks, use the role C(gpufleet.admission.vacate).
  - Before it stops anything it records every unit that will go down, and arms the host to restore them by itself
    at the deadline and at boot. It never masks or kills, and reloads systemd only for O(cutover_files).
  - It needs root.
  - It books nothing. It takes O(max_concurrent), O(budgets), O(max_share) and O(treaties) only so that they can be set
    for the whole action group.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.token
  - gpufleet.admission.options.need
  - gpufleet.admission.options.pair
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It makes every check, and says what would stop or start.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: full
options:
  state:
    description: What to do. All but the first three are steps that the roles take on each member in turn.
    type: str
    required: true
    choices:
      vacated:
        - Claim the host, stop its units and wait until it is vacant. If it does not come vacant, restore and fail.
        - Without O(token) it makes one. With the open record's, it extends the deadline.
      restored: Start the recorded units, await O(ready), start the triggers and close the record.
      abandoned: Close the record and start nothing, for units that can never come back.
      examined: Change nothing, and tell in RV(health) whether the member serves.
      cordoned: Drain the Slurm node of O(slurm_node), and wait for none of its jobs.
      checked: Make every check of a claim, and claim nothing.
      claimed: Check, arm the restore and write the record.
      draining: Run the C(begin) of O(drain).
      drained: Do that, and wait until the member is idle.
      stopped: Drain a claimed host, stop its units, and wait until it is vacant.
      working: Record O(cleanup) and start O(start_units).
      read: Change nothing, and tell what the host has committed.
      prepared: End the body's work and see that the recorded units fit, and start nothing.
      fenced: Raise the fence again, after V(prepared) has lifted it.
      started: Start the recorded units, and leave the rest for V(restored).
      compared: Tell in RV(current) whether O(cutover_units) have already taken over.
      cleared: End the body's work and see that O(cutover_units) fit.
      tried: Start O(cutover_units) on a vacated host.
      proven: Await O(cutover_ready).
      committed: Make O(cutover_units) the record's units, so that every restore from now on rolls forward.
  any_token:
    description: Without O(token), end whichever vacate is open.
    type: bool
    default: false
  holder:
    description:
      - Who holds the vacate. It is recorded at the claim, by default as C(gpufleet_holder) or else
        the user who runs Ansible.
      - With O(any_token), another holder's record is refused until its deadline.
    type: str
  alone:
    description: Allow a member of a pair to be handled without the others.
    type: bool
    default: false
  deadline:
    description: When the host restores itself. Members later in the start order follow up to 30 seconds apart.
    type: raw
    default: 4h
  wait:
    description:
      - How long to wait, with nothing claimed, for a lease, another vacate, or a GPU process that no stop would end.
      - Without it, it waits O(settle_timeout) for such a process, and not at all for the others.
    type: raw
  settle_timeout:
    description:
      - How long a stop or a cleanup command may take, the host has to come vacant, and a restore waits for room.
      - By default two minutes. A stop then also gets the unit's own C(TimeoutStopSec=), if that is longer.
    type: raw
  start_timeout:
    description: How long a unit may take to become active. By default 20 minutes, or its own timeout if that is longer.
    type: raw
  stable_for:
    description: How long a unit must stay active to count as back.
    type: raw
    default: 3s
  ready:
    description: The probe that says when this member serves again. It has O(ready.url) or O(ready.argv).
    type: dict
    suboptions: &probe
      url:
        description: Asked from the host itself. A whole answer with a status of 2xx means ready.
        type: str
      body:
        description: Posted to the URL. A mapping or a list goes as JSON.
        type: raw
      headers:
        description: Sent along. They are kept from logs, and on the host only root can read them.
        type: dict
      validate_certs:
        description: Whether an https URL's certificate is checked.
        type: bool
        default: true
      argv:
        description: A command as a list of words, run as root. Exit code 0 means ready.
        type: raw
      timeout:
        description: How long to keep trying.
        type: raw
        default: 20m
  patience:
    description: How long this call waits for the probe before it fails and leaves the rest to the host.
    type: raw
  drop_caches:
    description: Drop the page cache after the stop and before the start, each time before memory is judged.
    type: bool
    default: false
  fence:
    description:
      - Keep everything else from starting what was stopped. A unit's start is refused, and a container or a command
        workload is stopped again.
      - On by default with O(workloads), O(cutover_workloads) or O(reboot).
    type: bool
  reboot:
    description: A vacated host may reboot. Its record then stays open, and its workloads down, until the deadline.
    type: bool
    default: false
  drain:
    description:
      - How the member is taken out of service before the stop, and put back once O(ready) passes.
      - C(begin) and C(end) are lists, each of a command's words or of a mapping with C(url), C(method), C(body) and
        C(headers). C(idle) has the C(url) of a metrics page, with C(metrics) for gauges that are not known, or
        C(argv), where exit code 0 is idle. C(timeout) is V(10m) by default, and C(on_timeout) is V(refuse) or V(stop).
    type: raw
  reason:
    description: Why the host is vacated. It is recorded, and all can read it.
    type: str
  hold:
    description: Set by the playbook C(gpufleet.admission.hold). The holder's own gates and jobs need no token.
    type: bool
    default: false
  revive:
    description: Set by the playbook C(gpufleet.admission.restart). The restore also starts what was listed but down.
    type: bool
    default: false
  force:
    description: Start the units even where they do not fit.
    type: bool
    default: false
  start_units:
    description: Units to start once the host is vacant. The restore stops those that were not already running.
    type: raw
  cleanup:
    description: Commands, each a list of words, that the restore runs as root before it starts anything.
    type: raw
  cutover:
    description: Take the next six options from the host's variables of the same names.
    type: bool
    default: false
  cutover_units:
    description: The units that replace the serving units, given like O(units).
    type: raw
  cutover_workloads:
    description: The workloads that do so, after O(cutover_units). They are given like O(workloads).
    type: raw
  cutover_ready:
    description: Their probe. By default O(ready).
    type: dict
    suboptions: *probe
  cutover_rollback:
    description: Commands, each a list of words, that a rollback runs as root before the old units start.
    type: raw
  cutover_in_place:
    description: The workloads are their own successors.
    type: bool
    default: false
  cutover_files:
    description: The files that the claim saves, and that a rollback puts back.
    type: raw
  roll_forward:
    description: The ids of cutovers that members have committed. A restore commits one here that was only tried.
    type: list
    elements: str
  await_units:
    description: With V(started) and V(tried), await each unit's own probe, where they would otherwise stop short.
    type: bool
    default: false
  together:
    description: Set by the roles. With O(state=started), first do what V(prepared) does.
    type: bool
    default: false
  login:
    description: Set by the action. A record that release 0.1.0 opened knows its holder by this name.
    type: str
  waited:
    description: Set by the action, which does the waiting. The seconds that it has waited so far.
    type: float
  last_wait:
    description: Set by the action. It stands for the last answer of a wait, so that only a change is logged.
    type: str
  peers_stop_scope:
    description: Set by the roles, to the RV(stop_scope) of the member that stops before this one.
    type: int
  member:
    description: This host's name in O(pair). By default its name in the inventory.
    type: str
  members:
    description: The pair that a role is handling as a whole.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Take a lone host out of service for up to two hours
  gpufleet.admission.pair_vacated:
    state: vacated
    subject: group-a
    deadline: 2h
  become: true
  register: vacated

- name: Put it back
  gpufleet.admission.pair_vacated:
    state: restored
    token: "{{ vacated.token }}"
  become: true
"""

RETURN = r"""
token:
  description: What the restore needs. This and the next five are also in the fact C(pair_vacated).
  type: str
  returned: unless the input is bad
phase:
  description: The record's phase, V(closed), or null if there is none with this token.
  type: str
  returned: unless the input is bad
  sample: vacated
stopped:
  description: The names of the units that the vacate stops.
  type: list
  elements: str
  returned: unless the input is bad
restored:
  description: The names of those that are back.
  type: list
  elements: str
  returned: unless the input is bad
units:
  description: Each recorded unit's C(name), C(user) and C(state), as read back.
  type: list
  elements: dict
  returned: unless the input is bad
workloads:
  description:
    - All that is recorded, of any kind and in start order. A Compose project is there as its containers.
    - Each has C(kind), C(name), C(user), C(engine), C(project), C(state), and the booleans C(stopped) and C(restored).
      C(kind) is V(unit), V(container) or V(command).
  type: list
  elements: dict
  returned: unless the input is bad
done:
  description: Whether the step did all of its work.
  type: bool
  returned: always
committed:
  description: The id of the last cutover that the host has committed, or null.
  type: str
  returned: unless the input is bad
deferred:
  description: Whether the step stopped short at a workload with a probe, a health check or a start command to await.
  type: bool
  returned: unless the input is bad
deadline_at:
  description: When the host restores itself, in UTC, or null if this record is not open.
  type: str
  returned: unless the input is bad
downtime:
  description: Seconds from the stop until the units were back and ready. Null unless this call closed the record.
  type: float
  returned: unless the input is bad
fenced:
  description: Whether the record has its fence standing.
  type: bool
  returned: unless the input is bad
health:
  description: V(ready), V(unready), V(starting), V(vacated), or V(empty) for a member with no workload and no probe.
  type: str
  returned: with O(state=examined)
has_room:
  description: For the roles. Whether the units were found to fit.
  type: bool
  returned: unless the input is bad
stop_scope:
  description: For the roles. How far the stop may end processes outside its own units.
  type: int
  returned: with O(state=checked)
current:
  description: Whether there is nothing to cut over.
  type: bool
  returned: with O(state=compared)
pending:
  description: Whether something is still being awaited.
  type: bool
  returned: unless the input is bad
msg:
  description: What was done, or why not.
  type: str
  returned: always
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.bundle import bundle
from ..module_utils._cli.keep import main as keep
from ..module_utils._core.options import HOST_OPTIONS, NEED_OPTIONS, POLICY_OPTIONS, SUBJECT_OPTIONS, TOKEN_OPTIONS
from ..module_utils._os.machine import Machine
from ..module_utils._vacate.dispatcher import StepDispatcher
from ..module_utils._vacate.options import CUTOVER_OPTIONS, MEMBER_OPTIONS, STEP_OPTIONS


def pair_vacated(options: Mapping[str, Any], check_mode: bool) -> Result:
    options = {name: value for name, value in options.items() if name not in POLICY_OPTIONS}
    result = StepDispatcher(Machine(), options, lambda: bundle(keep)).call(check_mode)
    return {**result, "failed": not result["done"]}


def main() -> None:
    run_module(
        pair_vacated,
        HOST_OPTIONS,
        POLICY_OPTIONS,
        SUBJECT_OPTIONS,
        TOKEN_OPTIONS,
        NEED_OPTIONS,
        MEMBER_OPTIONS,
        CUTOVER_OPTIONS,
        STEP_OPTIONS,
    )


if __name__ == "__main__":
    main()
