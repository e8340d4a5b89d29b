#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _place_round
short_description: "[INTERNAL] Choose the hosts of a job, for the role place"
version_added: 0.1.0
description:
  - The steps of that role that run once, on the controller, and of no use outside it.
  - It changes nothing on hosts, and may change in any release.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options.read_only
options:
  step:
    description: The step.
    type: str
    required: true
    choices:
      choose: Route the job and lay it out, from what the hosts have answered.
      tally: Name the hosts whose short leases are to be extended, which is all of them or none.
      settle: See whether all of them have granted, and whether to try again.
      pause: Wait for the next round.
      conclude: Fail unless the body has finished on all of the hosts.
"""

EXAMPLES = r"""
- name: Choose the hosts
  gpufleet.admission._place_round:
    step: choose
  run_once: true
"""

RETURN = r"""
placement:
  description: The placement so far. The other keys are for the role's later steps.
  type: dict
  returned: with O(step=choose) and O(step=settle)
"""
