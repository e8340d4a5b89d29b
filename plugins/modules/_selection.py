#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _selection
short_description: "[INTERNAL] Fail a playbook that would do nothing"
version_added: 0.3.0
description:
  - The first step of the collection's playbooks, and of no use outside them. It may change in any release.
  - It runs on the controller, and changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.read_only
options:
  target:
    description: The playbook's pattern of hosts.
    type: str
  matches:
    description: The hosts that it matches. Without this option the tags are checked, and not the hosts.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Refuse tags that select nothing
  gpufleet.admission._selection:
"""

RETURN = r"""
msg:
  description: Why nothing would be done.
  type: str
  returned: failure
"""
