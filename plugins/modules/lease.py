#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: lease
short_description: Reserve part or all of a host
version_added: 0.1.0
description:
  - The gate and a reservation in one step, under a lock on the host, so that nothing is promised twice.
  - A lease ends at its release, at its O(ttl) and at a reboot. It watches and stops nothing;
    for that, use M(gpufleet.admission.guarded_command).
  - Asking again under the same name renews it, if the task states the same terms or none.
    Other terms are judged anew, and replace the old.
  - It needs root.
notes:
  - A renewal on the same terms starts the O(ttl) again. Other terms replace the old only if they are granted. After
    the lease has ended, it is a new request.
  - To release somebody else's lease, pass their name as O(holder).
  - After a soft reboot, a plain lease lasts until its C(ttl).
  - A request with O(preempt) also passes waiters of a lower priority, and is first in the queue while it waits for
    the memory, whatever its O(wait).
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.watch
  - gpufleet.admission.options.notify
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.token
  - gpufleet.admission.options.need
  - gpufleet.admission.options.sharing
  - gpufleet.admission.options.claim
  - gpufleet.admission.options.booking
  - gpufleet.admission.options.gate
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It reads and judges for real, and books, preempts and waits for nothing.
  diff_mode:
    description: Shows what it changes in diff mode.
    support: none
options:
  state:
    description: Whether to take the lease or to give it back.
    type: str
    default: present
    choices:
      present: Take or renew it.
      absent: Release it. Only its O(holder) can, and it lasts as long as a job runs under it.
  name:
    description: The lease's name, which is unique on the host.
    type: str
    required: true
  bare:
    description: Set by the action. The task states no terms, and so renews a lease as that was granted.
    type: bool
    default: false
  slurm_job:
    description: Set by the role C(place). The allocation that the lease is part of, which then drains no node.
    type: str
    version_added: 0.2.0
  ttl:
    description: How long it lasts unless it is renewed.
    type: raw
    default: 4h
seealso:
  - module: gpufleet.admission.lease_info
"""

EXAMPLES = r"""
- name: Reserve 30 GiB beside whatever runs, waiting up to ten minutes
  gpufleet.admission.lease:
    name: nightly-eval
    subject: group-a
    need_memory: 30GiB
    exclusive: false
    ttl: 2h
    wait: 10m
  become: true

- name: Give it back
  gpufleet.admission.lease:
    name: nightly-eval
    subject: group-a
    state: absent
  become: true
"""

RETURN = r"""
verdict:
  description: The verdict, as M(gpufleet.admission.admit) gives it.
  type: str
  returned: when the host was judged
admitted:
  description: Whether the lease is held. The other keys of M(gpufleet.admission.admit) are returned too.
  type: bool
  returned: with O(state=present)
name:
  description: The lease's name, or null if it was refused.
  type: str
  returned: with O(state=present), unless the input is bad
holder:
  description: Its holder, or null.
  type: str
  returned: with O(state=present), unless the input is bad
grant:
  description: V(full) or V(partial), or null.
  type: str
  returned: with O(state=present), unless the input is bad
granted:
  description:
    - The amount of each kind of resource that it holds, or null.
    - It also has C(need_memory), C(need_gpu_memory) for each GPU, and the indexes of its GPUs in C(gpu_ids).
  type: dict
  returned: with O(state=present), unless the input is bad
  sample: {memory: 32212254720, gpus: 2, need_memory: 32212254720, need_gpu_memory: 0, gpu_ids: [1, 2]}
cuda_visible_devices:
  description: Its GPUs, as C(CUDA_VISIBLE_DEVICES) takes them under C(CUDA_DEVICE_ORDER=PCI_BUS_ID), or null.
  type: str
  returned: with O(state=present), unless the input is bad
renewed:
  description: Whether it was held already. The host is then not read.
  type: bool
  returned: with O(state=present), unless the input is bad
preempted:
  description: The names of the leases whose jobs were stopped for it.
  type: list
  elements: str
  returned: with O(state=present), unless the input is bad
msg:
  description: What was granted or released, or why not.
  type: str
  returned: always
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.notifying import with_notifications
from ..module_utils._cli.watcher_code import watcher_code
from ..module_utils._core.options import (
    ASKING_OPTIONS,
    CALLER_OPTIONS,
    GATE_OPTIONS,
    HOST_OPTIONS,
    NOTIFY_OPTIONS,
    POLICY_OPTIONS,
    TOKEN_OPTIONS,
    WATCH_OPTIONS,
    Options,
)
from ..module_utils._core.quantities import parse_duration
from ..module_utils._leases.leasing import Leasing
from ..module_utils._leases.options import BOOKING_OPTIONS, TTL_OPTIONS, parse_booking
from ..module_utils._options.settings import parse_settings
from ..module_utils._os.machine import Machine
from ..module_utils._slurm.cordon import Cordon
from ..module_utils._watch.service import WatcherService

_OWN: Options = {
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    "name": {"type": "str", "required": True},
    "bare": {"type": "bool", "default": False},
    "slurm_job": {"type": "str"},
}


def lease(options: Mapping[str, Any], check_mode: bool) -> Result:
    if options["state"] == "absent":
        whose = {name: options[name] for name in ("name", "holder", "subject", "entry", "caller")}
        leasing = Leasing(Machine(), parse_settings({}), parse_booking(whose))
        kills = leasing.kills_meanwhile()
        changed, msg = leasing.give_back(check_mode)
        lapsed = options["entry"] and not changed and not check_mode
        warnings = [f"The lease {options['name']} ended before the work did. Give it a longer ttl."] if lapsed else []
        if changed and options["slurm_node"] and not check_mode:
            warnings += Cordon(Machine(), parse_settings(options)).review_quietly()
        return {"changed": changed, "msg": msg, "warnings": [*kills, *warnings]}
    leasing = Leasing(Machine(), parse_settings(options), parse_booking(options))
    wait = parse_duration("wait", options["wait"])
    watcher = WatcherService(Machine(), options, watcher_code)
    decision = leasing.preview() if check_mode else leasing.acquire(wait, options["polled"])
    result = leasing.result(decision)
    if decision.lease and not check_mode:
        result["warnings"] += watcher.watch_over_work(leasing.is_unified or decision.lease.unified > 0)
    return {
        **result,
        "changed": bool(result["preempted"] or (decision.lease and not decision.renewed)),
        "failed": not decision.lease and options["on_refusal"] == "fail",
    }


def main() -> None:
    groups = (
        HOST_OPTIONS,
        POLICY_OPTIONS,
        WATCH_OPTIONS,
        ASKING_OPTIONS,
        TOKEN_OPTIONS,
        CALLER_OPTIONS,
        BOOKING_OPTIONS,
        TTL_OPTIONS,
        GATE_OPTIONS,
    )
    run_module(with_notifications(lease), NOTIFY_OPTIONS, *groups, _OWN)


if __name__ == "__main__":
    main()
