#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _place_slurm
short_description: "[INTERNAL] Have Slurm allocate the hosts of a job, for the role place"
version_added: 0.2.0
description:
  - The steps of that role with C(place_engine=slurm), and of no use outside it. It may change in any release.
author: gpufleet maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It lays the job out on what Slurm has free, and submits nothing.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: none
options:
  step:
    description: The step. The last two run on the controller alone.
    type: str
    required: true
    choices:
      allocate: Submit the job, and wait for its hosts.
      release: Give them back.
      settle: See whether all of them have granted their leases, and whether to ask again.
      muster: Fail unless all of them are in the role.
  order:
    description: Set by the action. The job, and the hosts that it may have.
    type: dict
  sealed:
    description: Not used by this module.
    type: str
"""

EXAMPLES = r"""
- name: Ask Slurm for hosts
  gpufleet.admission._place_slurm:
    step: allocate
  run_once: true
"""

RETURN = r"""
job:
  description: The allocation's id, or null. The other keys are for the role's later steps.
  type: str
  returned: with O(step=allocate)
"""

import select
from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._core.coerce import plain
from ..module_utils._core.errors import ReadError
from ..module_utils._core.options import Options
from ..module_utils._os.system import System
from ..module_utils._placement.shape import parse_shape
from ..module_utils._placement.slurm_allocation import Allocator, Order

_OWN: Options = {
    "step": {"type": "str", "required": True, "choices": ["allocate", "release", "settle", "muster"]},
    "order": {"type": "dict"},
}


def place_slurm(options: Mapping[str, Any], check_mode: bool) -> Result:
    given = dict(options["order"])
    allocator = Allocator(System(), given.pop("read_timeout"))
    try:
        if options["step"] == "release":
            allocator.release(given["name"])
            return {"changed": True}
        order = Order(**{**given, "shape": parse_shape(given["shape"])})
        allocation = allocator.allocate(order, check_mode, _nobody_listens)
    except ReadError as error:
        return {"cause": error.cause, "permanent": error.permanent}
    return {"changed": allocation.job is not None, **plain(allocation)}


def _nobody_listens() -> bool:
    """Tell whether the controller has gone.

    A controller that is interrupted runs no more tasks, but its end of the module's output closes.
    """
    poll = select.poll()
    poll.register(1, 0)
    return bool(poll.poll(0))


def main() -> None:
    run_module(place_slurm, _OWN)


if __name__ == "__main__":
    main()
