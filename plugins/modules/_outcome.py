#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _outcome
short_description: "[INTERNAL] Say how a role went on its pair"
version_added: 0.1.0
description:
  - The last step of the roles that vacate, and of no use outside them. It may change in any release.
  - It runs on the controller, and changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.read_only
options:
  passed:
    description: Only note that this host has got past this part of a cutover.
    type: str
"""

EXAMPLES = r"""
- name: Say what was down
  gpufleet.admission._outcome:
"""

RETURN = r"""
msg:
  description: What was down and for how long, or the lines that say why the role fails.
  type: raw
  returned: without O(passed)
"""
