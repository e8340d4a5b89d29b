#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_vars
short_description: "[INTERNAL] Print what was discovered, as host variables"
version_added: 0.2.0
description:
  - The last step of the playbook C(gpufleet.admission.discover), and of no use outside it.
    It may change in any release.
  - It runs on the controller.
author: gpufleet maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: Can run in check mode, and then writes no file.
    support: full
options:
  dest:
    description: A folder on the controller to write the files into. A file that is there already is never changed.
    type: str
"""

EXAMPLES = r"""
- name: Print the variables
  gpufleet.admission._host_vars:
"""

RETURN = r"""
host_vars:
  description: The text of each host's file.
  type: dict
  returned: success
"""
