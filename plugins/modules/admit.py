#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: admit
short_description: Let a host go on only if it has room for the work
version_added: 0.1.0
description:
  - Reads the host afresh, in one module run, and fails it unless the subject owns it, nothing occupies it
    and the need fits. A read that fails refuses.
  - It needs no root, except to read another user's units.
  - It respects leases but takes none, so two callers can both be admitted.
    To reserve, use M(gpufleet.admission.lease).
notes:
  - A refused gate with O(wait) asks again after 1, 2 and 4 seconds, and then every 5 seconds. It prints what it waits
    for on stderr. Waiting cannot help a wrong owner, a misspelt unit, a need larger than the host, or a driver that
    has to be repaired.
  - What a unit has taken is the GPU memory and the anonymous memory of the processes in its cgroup.
  - On unified memory, and where the GPUs are not read, a running workload that declares no C(memory) occupies the
    host, since it may still be loading. Timers, paths and sockets need no size.
  - A job that asks for a count of C(gpus) needs GPUs with no process on them but tolerated ones.
  - A unit runs if it is in any state but inactive or failed, has a start queued, or has processes left in its cgroup.
    A process on several GPUs is one occupant.
  - A figure that the driver withholds is null, and so is any sum that includes it.
  - A process goes by its program's base name. If its title is a whole command line, everything after the program's
    path is cut, and never reaches a result or a log.
  - A request is C(not_read) if it names an unusable GPU or counts more C(gpus) than are usable. So is one with a
    C(need_gpu_memory) or C(gpu_check=required) where no GPU is usable.
  - A GPU in the compute mode C(Exclusive_Process) is taken once it has a process, even a tolerated one, unless that
    is an MPS server. A request is then C(occupied) if it names that GPU, has a C(need_gpu_memory) on all GPUs, or
    counts more C(gpus) than are left. Any other request that is admitted gets the other GPUs.
  - A driver that does not report a GPU's condition is read without it.
  - A gate reserves nothing, so it is held to the share only once its holder has a shared lease.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.token
  - gpufleet.admission.options.need
  - gpufleet.admission.options.sharing
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.claim
  - gpufleet.admission.options.within
  - gpufleet.admission.options.gate
  - gpufleet.admission.options.read_only
options:
  occupancy:
    description:
      - With V(false) only ownership is checked, for work on bytes at rest.
        The host is then admitted with the verdict V(owner), never V(unoccupied).
    type: bool
    default: true
seealso:
  - module: gpufleet.admission.host_occupancy
"""

EXAMPLES = r"""
- name: Go on only where a 48 GiB build has the host to itself
  gpufleet.admission.admit:
    subject: group-a
    need_memory: 48GiB

- name: Wait up to ten minutes for room beside whatever runs
  gpufleet.admission.admit:
    subject: group-a
    need_gpu_memory: 8GiB
    exclusive: false
    wait: 10m

- name: Ask without failing
  gpufleet.admission.admit:
    subject: group-a
    on_refusal: report
  register: gate

- name: Leave out the hosts that were refused
  ansible.builtin.meta: end_host
  when: not gate.admitted
"""

RETURN = r"""
admitted:
  description: Whether the work may go ahead.
  type: bool
  returned: always
verdict:
  description: The first of RV(reasons), or V(unoccupied), or V(owner) with O(occupancy=false).
  type: str
  returned: unless the input is bad
  sample: occupied
reasons:
  description:
    - All that apply, in order, of V(not_owner), V(not_read), V(occupied), V(overloaded), V(memory_short) and V(queued).
  type: list
  elements: str
  returned: unless the input is bad
msg:
  description: What holds the host, the figures, and what to do next.
  type: str
  returned: always
waiting_may_help:
  description: Whether the refusal can pass without anybody mending something.
  type: bool
  returned: unless the input is bad
waited:
  description: Seconds spent waiting.
  type: float
  returned: unless the input is bad
owned_by:
  description: The host's owner, or null.
  type: str
  returned: unless the input is bad
subject:
  description: Who asked, or null.
  type: str
  returned: unless the input is bad
cause:
  description: Why the host could not be read, or null.
  type: str
  returned: unless the input is bad
occupant:
  description:
    - The first occupant, or null. Its C(kind) is V(vacate); V(unit), V(container) or V(command) for a listed
      workload; V(slurm_job); or V(process), in that order. A workload stands for the processes in its cgroup.
    - It has a C(name) and, null where unknown, C(state), C(pid), C(user), C(unit), the id in C(container),
      C(container_name) and C(gpu_memory).
  type: dict
  returned: unless the input is bad
others:
  description: The other occupants.
  type: list
  elements: dict
  returned: unless the input is bad
gpu_used:
  description: Bytes that compute processes hold on the judged GPUs, or null if a figure is withheld or unread.
  type: int
  returned: unless the input is bad
load:
  description: The one-minute load.
  type: float
  returned: unless the input is bad
cpus:
  description: The number of online CPUs.
  type: int
  returned: unless the input is bad
available:
  description: Bytes of C(MemAvailable), or the free bytes of RV(short_gpu).
  type: int
  returned: unless the input is bad
need:
  description: Bytes asked of that memory.
  type: int
  returned: unless the input is bad
promised:
  description: Bytes of it that leases and running units have declared and not yet taken.
  type: int
  returned: unless the input is bad
headroom:
  description: Bytes of it that are kept free.
  type: int
  returned: unless the input is bad
short_gpu:
  description: The index of the GPU that is short of memory, or null when the figures are the host's.
  type: int
  returned: unless the input is bad
largest_holders:
  description:
    - Up to five processes that hold the memory that is short.
    - Each has C(name), C(pid), C(user), C(unit), C(container), C(container_name) and C(memory).
  type: list
  elements: dict
  returned: unless the input is bad
reason:
  description:
    - Why the request is queued, or null.
    - One of V(exclusive), V(max_concurrent), V(no_budget), V(max_share), V(waiter) and V(name_taken).
  type: str
  returned: unless the input is bad
holders:
  description: The leases in its way, each with C(name), C(holder), C(label) and C(priority).
  type: list
  elements: dict
  returned: unless the input is bad
position:
  description: Its place in the queue, from 1. Null unless it is queued and waiting can help.
  type: int
  returned: unless the input is bad
"""

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import run_module

from ..module_utils._gate.answer import ADMIT_OPTIONS, admit


def main() -> None:
    run_module(admit, *ADMIT_OPTIONS)


if __name__ == "__main__":
    main()
