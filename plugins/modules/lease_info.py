#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: lease_info
short_description: List a host's leases, waiters and budgets
version_added: 0.1.0
description: It needs no root. It fails if the ledger, or what the budgets default to, cannot be read.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.read_only
seealso:
  - module: gpufleet.admission.lease
"""

EXAMPLES = r"""
- name: Read the ledger
  gpufleet.admission.lease_info:
  register: ledger

- name: Say who holds a lease
  ansible.builtin.debug:
    msg: "{{ ledger.leases | map(attribute='holder') | unique }}"
"""

RETURN = r"""
leases:
  description:
    - The leases that are held, the oldest first.
    - Each has C(name), C(holder), C(label), C(priority), C(treaty), C(exclusive), C(granted_at), the ids of its
      C(jobs), C(grant) and C(granted) as M(gpufleet.admission.lease) returns them, and C(seconds_left),
      which is null where it lasts as long as its jobs.
  type: list
  elements: dict
  returned: success
waiters:
  description:
    - The requests that wait, in their order.
    - Each has C(name), C(holder), C(priority), the seconds C(waited), and in C(waits_for) its last answer.
  type: list
  elements: dict
  returned: success
budgets:
  description: The budget of each kind of resource that has one.
  type: dict
  returned: success
held:
  description: How much of each budget the leases hold.
  type: dict
  returned: success
counts:
  description: How many requests the host has granted in C(full), granted C(partial), C(denied) and C(preempted).
  type: dict
  returned: success
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._core.errors import ReadError
from ..module_utils._core.options import HOST_OPTIONS, POLICY_OPTIONS
from ..module_utils._gate.host import read_host
from ..module_utils._leases.lease_facts import ledger_summary
from ..module_utils._options.settings import parse_settings
from ..module_utils._os.system import System


def lease_info(options: Mapping[str, Any], _check_mode: bool) -> Result:
    settings = parse_settings(options)._replace(units=())
    reading = read_host(System(), settings)
    if reading.failures:
        raise ReadError("; ".join(failure.cause for failure in reading.failures))
    return ledger_summary(reading, settings)


def main() -> None:
    run_module(lease_info, HOST_OPTIONS, POLICY_OPTIONS)


if __name__ == "__main__":
    main()
