#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: host_occupancy
short_description: Read who occupies a host
version_added: 0.1.0
description:
  - Reads the serving units, the GPUs and their compute processes, memory and load, and says whether the host is vacant.
  - It judges no ownership, changes nothing and does not fail on a refusal.
  - A fact goes stale, so gate work with M(gpufleet.admission.admit).
notes:
  - >-
    In the facts, a GPU with unified memory has C(unified: true), and null for C(memory_total) and C(memory_free).
  - >-
    A GH200 or a GB200 has GPU memory of its own, which by default is also part of MemAvailable. Such a GPU has
    C(numa: true).
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.token
  - gpufleet.admission.options.need
  - gpufleet.admission.options.sharing
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.within
  - gpufleet.admission.options.read_only
options:
  probe:
    description: Also try O(ready) and each running workload's own probe, once and for up to 30 seconds each.
    type: bool
    default: false
    version_added: 0.2.0
  ready:
    description: The host's probe, as M(gpufleet.admission.pair_vacated) takes it. By default C(gpufleet_ready).
    type: raw
    version_added: 0.2.0
"""

EXAMPLES = r"""
- name: Read the host
  gpufleet.admission.host_occupancy:
    need_memory: 48GiB

- name: Say what holds it
  ansible.builtin.debug:
    var: ansible_facts.host_occupancy.msg
  when: not ansible_facts.host_occupancy.vacant
"""

RETURN = r"""
pair:
  description: The members of the host's pair, head first.
  type: list
  elements: str
  returned: unless the task is delegated, or there are RV(inventory_errors)
  version_added: 0.2.0
inventory_errors:
  description: What is wrong with C(gpufleet_pair) or C(gpufleet_start_order).
  type: list
  elements: str
  returned: if anything is
ansible_facts:
  description: The facts that are added.
  type: dict
  returned: success
  contains:
    host_occupancy:
      description:
        - The reading and, beside it, the keys of the verdict as M(gpufleet.admission.admit) returns them,
          with C(vacant) in place of C(admitted).
        - Sizes are bytes. What is unknown is null, never 0 or empty.
      type: dict
      contains:
        vacant:
          description: Whether the verdict is V(unoccupied).
          type: bool
        read_at:
          description: When the reading began, in UTC.
          type: str
          sample: "2026-01-31T09:30:00Z"
        owned_by:
          description: The host's owner.
          type: str
        watcher:
          description:
            - The host's watcher, or null if the host is not watched.
            - Its C(mode) is V(kill), V(report) or V(jobs), and C(always) says whether the role keeps it on.
              C(ended) has its last endings, the newest first, each with C(at), C(seconds_ago) and C(msg).
          type: dict
          version_added: 0.3.0
        serving:
          description:
            - Whether the listed workloads are V(up), V(partial), V(down) or V(vacated).
            - It is V(-) where none is listed, and V(unknown) where one could not be read.
            - With O(probe), V(up) becomes V(ready) or V(unready) on a host that has a probe or a health check.
          type: str
          version_added: 0.2.0
        model:
          description: The model that serves, of those that the entries name, or null.
          type: str
          version_added: 0.3.0
        endings:
          description: How often the watcher has ended something since the boot.
          type: int
          version_added: 0.3.0
        watchdog:
          description: The times of its C(restarts) of this host, and whether it C(has_given_up).
          type: dict
          version_added: 0.3.0
        unready:
          description: Why it is V(unready).
          type: str
          version_added: 0.2.0
        memory_shares:
          description:
            - Who has the memory that is not available. Each has a C(name), its C(memory), and as its C(kind) one of
              V(workload), V(job), V(process) and V(other).
          type: list
          elements: dict
          version_added: 0.2.0
        lease_counts:
          description: The ledger's counters, as C(counts) of M(gpufleet.admission.lease_info).
          type: dict
          version_added: 0.2.0
        units:
          description:
            - The serving units that could be read, each with C(name), C(user), C(exists), C(state), C(sub_state),
              C(pid), C(cgroup), the count of its C(processes), their C(host_memory), C(declared_memory)
              and C(start_queued).
          type: list
          elements: dict
        workloads:
          description:
            - The same for the workloads of every kind. A Compose project is there as its containers.
            - Each also has C(kind), C(engine), C(project), in C(container) its id, and in C(runs) the names of the
              listed containers that a unit runs.
            - C(expected) says that it should be up whenever the host is not vacated.
          type: list
          elements: dict
        gpus:
          description:
            - Each has C(index), C(uuid), C(name), C(unified), C(memory_total) and C(memory_free).
              The last two are null on unified memory.
            - Each also has C(compute_mode), C(mig), C(recovery_action), and C(numa) if the host counts its memory.
          type: list
          elements: dict
        gpu_processes:
          description:
            - One for each PID, with C(pid), C(name), C(user), C(unit), C(container), C(container_name), C(cgroup),
              C(host_memory), C(gpu_memory), and in C(gpus) its C(memory) on each C(gpu).
          type: list
          elements: dict
        gpu_source:
          description: The source that answered, V(nvml) or V(nvidia-smi).
          type: str
        memory:
          description: C(total), C(available) and C(free), and C(driver_pools) if the driver may keep freed memory.
          type: dict
        load:
          description: The one-minute load.
          type: float
        leases:
          description: The leases that are held, as M(gpufleet.admission.lease_info) lists them.
          type: list
          elements: dict
        waiters:
          description: The requests that wait for one, likewise.
          type: list
          elements: dict
        vacate:
          description:
            - The open vacate record, or null.
            - It has C(token), C(phase), C(subject), C(holder), C(units), C(start_order), C(opened_at), C(deadline_at),
              C(seconds_left), C(restored_by), C(restore_unit_running), C(workloads), and in C(problem) what keeps
              it open.
            - C(hold) says whether it is a hold, and C(open) whether that admits everybody.
          type: dict
        cutovers:
          description:
            - The last cutover that the host has committed, and those tried since.
            - Each has C(id), C(units), C(workloads), C(start_order) and C(committed).
          type: list
          elements: dict
        outcomes:
          description:
            - How the last ten vacates ended, the newest first.
            - Each has C(token), C(result), C(by), C(subject), C(holder), C(opened_at), C(closed_at), C(units)
              and C(workloads).
          type: list
          elements: dict
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._core.options import (
    HOST_OPTIONS,
    NEED_OPTIONS,
    POLICY_OPTIONS,
    SHARING_OPTIONS,
    TOKEN_OPTIONS,
    WITHIN_OPTIONS,
    Options,
)
from ..module_utils._options.request import parse_request
from ..module_utils._options.settings import parse_settings
from ..module_utils._os.system import System
from ..module_utils._report.occupancy import read_occupancy

_OWN: Options = {"probe": {"type": "bool", "default": False}, "ready": {"type": "raw"}}


def host_occupancy(options: Mapping[str, Any], _check_mode: bool) -> Result:
    system, settings, request, probes = System(), parse_settings(options), parse_request(options), None
    if options["probe"]:
        from ..module_utils._report.probing import host_probes  # Here, since HTTP and TLS are slow to load.

        probes = host_probes(system, settings, options)
    fact = read_occupancy(system, settings, request, probes)
    return {"ansible_facts": {"host_occupancy": fact}, "warnings": fact["warnings"]}


def main() -> None:
    groups = (HOST_OPTIONS, POLICY_OPTIONS, TOKEN_OPTIONS, WITHIN_OPTIONS, NEED_OPTIONS, SHARING_OPTIONS)
    run_module(host_occupancy, *groups, _OWN)


if __name__ == "__main__":
    main()
