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
    at the deadline and at boot. It never masks a unit, kills a process or reloads systemd.
  - It needs root.
  - It books nothing. It takes O(max_concurrent), O(budgets), O(max_share) and O(treaties) only so that they can be set
    for the whole action group.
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
    details: It makes every check, and says what would stop or start.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: full
options:
  state:
    description: What to do.
    type: str
    required: true
    choices:
      vacated:
        - Claim the host, stop its units and wait until it is vacant. If it does not come vacant, restore and fail.
        - Without O(token) it makes one. With the open record's, it extends the deadline.
      restored: Start the recorded units, await O(ready), start the triggers and close the record.
      abandoned: Close the record and start nothing, for units that can never come back.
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
pending:
  description: Whether something is still being awaited.
  type: bool
  returned: unless the input is bad
msg:
  description: What was done, or why not.
  type: str
  returned: always
"""
