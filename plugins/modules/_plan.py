#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _plan
short_description: "[INTERNAL] Check a role's variables, and find its body"
version_added: 0.1.0
description:
  - The first step of the collection's roles, and of no use outside them. It may change in any release.
  - It runs on the controller, and changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.pair
  - gpufleet.admission.options.read_only
options:
  role:
    description: The role whose variables are checked. Without it, it only finds the host's pair.
    type: str
    choices: [vacate, cutover, restore, hold, restart, maintain, lease, place]
  holder:
    description: Who holds the vacate, unless the role says.
    type: str
  recorded_order:
    description: For a restore, the start order that the host's open record has.
    type: list
    elements: str
  steal:
    description: For a restore, whether to end another holder's vacate.
    type: bool
  force:
    description: For a restore, whether to start what does not fit.
    type: bool
"""

EXAMPLES = r"""
- name: Plan the vacate
  gpufleet.admission._plan:
    role: vacate
  register: plan
"""

RETURN = r"""
members:
  description: The pair in stop order. The other keys are for the role's later steps.
  type: list
  elements: str
  returned: unless the role is V(lease) or V(place)
"""
