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
    at the deadline and at boot. It never masks a unit, kills a stray GPU process or reloads systemd.
  - It needs root.
  - It books nothing. It takes O(max_concurrent), O(budgets), O(max_share) and O(treaties) only so that they can be set
    for the whole action group.
notes:
  - Vacating again with the token extends the deadline, and does not judge what runs on the host meanwhile. It also
    stops and fences the workloads that you have listed since.
  - Once the vacate has closed, its token never opens another.
  - A restore with the wrong token changes nothing. A restore with no token needs C(any_token=true).
  - A host remembers the tokens of only its last 1,000 closed vacates.
  - >-
    The record lists these units, with the memory that they hold: the serving units that were running, the units that
    systemd stops along with them, their triggers, and the units that conflict with C(vacate_start_units).
  - A socket starts before its service, because systemd refuses to start it afterwards.
  - A timer that counts from its service's last run would never fire again, so the restore runs that service once.
  - A unit that was in a crash loop is started, but does not have to stay up.
  - A host's units start in their listed order, except where C(After=) says otherwise. Each waits until the one before
    it is active. If a unit fails or runs out of time, the rest still start. The next member never waits for this
    member's probes, because a head may not answer until its worker is up.
  - The restore clears systemd's start limits, and stops again a unit that systemd pulled in and that was down before.
    Timers and paths start last, even if a probe fails. A member on which nothing had to be stopped is not probed.
  - >-
    A paused container comes back running. A health check is not awaited for a container that was already unhealthy. A
    container that exits may be started again by its restart policy up to three times. An unlisted container that uses
    the network of a listed one, as with C(network_mode: service:model), stops and comes back with it.
  - The vacate applies no change in a Compose project's files, and does not repeat a completed set-up step, such as a
    migration. It has Compose run the C(pre_stop) and C(post_start) hooks, and copy inline configs and secrets into a
    new container. A service that asks for no GPU, beside one that does, may exit 0 as it comes back; that only draws
    a warning.
  - A container with C(start) does not have to exist. If the entry also has C(stop), the vacate runs that first, and
    then stops the container if it is still up.
  - A workload counts as started once C(start) has exited 0 and the workload runs. That may take up to
    C(start_timeout).
  - If C(start) is the server itself and never exits, the workload counts as started after two minutes, or after half
    of C(start_timeout) if that is less.
  - Whatever C(start) leaves running is in a systemd scope of its own. It outlives the connection and the host's
    restore unit.
  - If C(start) fails and leaves its container up, the next try stops that container first.
  - C(stop) is skipped for a workload that is already down. If C(stop) fails but the workload is down afterwards, the
    vacate goes on.
  - A restore takes an entry's commands from the inventory if that entry has a C(start), and otherwise uses those that
    the vacate began with.
  - Abandoning ends the body's jobs, and allows each of its helpers and cleanup commands five seconds. It first makes
    a removed container again, and puts back the restart policies. If the new workloads of a committed cutover can never
    start, abandon the record too, and then cut back.
  - Within one boot, deadlines go by uptime and not by the clock.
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
