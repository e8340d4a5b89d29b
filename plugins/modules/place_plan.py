#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: place_plan
short_description: Check the variables of the role place
version_added: 0.1.0
description:
  - The first step of that role, and of no use outside it. It runs on the controller and changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.read_only
"""

EXAMPLES = r"""
- name: Plan the placement
  gpufleet.admission.place_plan:
  register: plan
"""

RETURN = r"""
candidate:
  description: Whether this host makes an offer that the job can use. The other keys are for the role's later steps.
  type: bool
  returned: success
"""
