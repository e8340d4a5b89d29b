#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: pair_plan
short_description: Work out a host's pair and token, for the collection's roles
version_added: 0.1.0
description:
  - The first step of the collection's roles, and of no use outside them. It runs on the controller and changes nothing.
  - It checks the play's strategy and the role's variables, and finds the file of the body.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.pair
  - gpufleet.admission.options.read_only
options:
  holder:
    description: Who holds the vacate, unless the role says.
    type: str
  role:
    description: The role whose variables are checked. Without it there is no token and no body.
    type: str
"""

EXAMPLES = r"""
- name: Plan the vacate
  gpufleet.admission.pair_plan:
    role: vacate
  register: plan
"""

RETURN = r"""
members:
  description: The pair in stop order.
  type: list
  elements: str
  returned: success
start_order:
  description: The pair in start order.
  type: list
  elements: str
  returned: success
holder:
  description: Who holds the vacate. By default the user who runs Ansible.
  type: str
  returned: success
token:
  description: The same on every member for one entry of the role, and new for the next.
  type: str
  returned: with O(role)
tasks:
  description: The full path of the body's file, or null.
  type: str
  returned: with O(role)
role:
  description: The body's role, or null.
  type: str
  returned: with O(role)
verify_tasks:
  description: The full path of a cutover's file of checks, or null.
  type: str
  returned: with O(role)
cutover:
  description: Whether the role is the cutover.
  type: bool
  returned: with O(role)
options:
  description: The role's variables that are options of M(gpufleet.admission.pair_vacated).
  type: dict
  returned: with O(role)
cleanup_variable:
  description: The name of the variable that has the cleanup, or null.
  type: str
  returned: with O(role)
since:
  description: When the role began, on the controller's monotonic clock.
  type: float
  returned: with O(role)
has_work:
  description: Whether there are units to start or commands to run for the body.
  type: bool
  returned: with O(role)
"""
