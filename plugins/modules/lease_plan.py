#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: lease_plan
short_description: Check the variables of the role lease
version_added: 0.1.0
description:
  - The first step of that role, and of no use outside it. It runs on the controller and changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.read_only
"""

EXAMPLES = r"""
- name: Plan the lease
  gpufleet.admission.lease_plan:
  register: plan
"""

RETURN = r"""
tasks:
  description: The full path of the body's file, or null.
  type: str
  returned: success
role:
  description: The body's role, or null.
  type: str
  returned: success
options:
  description: The role's variables, as options of M(gpufleet.admission.lease).
  type: dict
  returned: success
"""
