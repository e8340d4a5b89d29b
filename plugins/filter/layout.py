# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: layout
short_description: Lay a job's tasks out on a pool of hosts
version_added: 0.1.0
description:
  - It is pure, and reads and reserves nothing. It takes as few hosts as will do, and among equals the earlier.
  - What could never run on the idle pool is V(rejected), and what does not fit now is V(queued).
author: gpufleet maintainers (!UNKNOWN)
positional: request
options:
  _input:
    description:
      - The hosts, each with C(name), C(cpus), C(cpus_used), C(gpus), C(gpus_used), C(memory) and C(memory_used).
      - A figure that is left out is 0. Memory is bytes, or a size.
    type: list
    elements: dict
    required: true
  request:
    description:
      - The job in Slurm's words, which are C(nodes), C(ntasks), C(cpus_per_task), C(ntasks_per_node), C(gpus),
        C(gpus_per_node), C(mem), C(exclusive), C(nodelist), C(exclude), C(mpi) and C(distribution).
      - It can also have the pool's C(min_nodes) and C(max_nodes). A key that is null or empty counts as absent.
    type: dict
seealso:
  - plugin: gpufleet.admission.route
    plugin_type: filter
"""

EXAMPLES = r"""
- name: Spread seven tasks as four and three
  ansible.builtin.debug:
    msg: "{{ pool | gpufleet.admission.layout({'nodes': 2, 'ntasks': 7}) }}"
  vars:
    pool:
      - {name: n1, cpus: 4}
      - {name: n2, cpus: 4, cpus_used: 1}
"""

RETURN = r"""
_value:
  description:
    - It has the C(state), which is V(placed), V(queued) or V(rejected), C(warnings), and a C(reason) unless placed.
    - Its C(hosts) each have C(name), C(tasks), C(cpus), C(gpus) and C(memory).
  type: dict
"""

from collections.abc import Callable
from typing import Any

from ..module_utils._core.coerce import as_mapping, plain
from ..module_utils._placement.layout import lay_out
from ..module_utils._placement.shape import parse_hosts, parse_shape
from ..plugin_utils._filter import naming_errors


def layout(hosts: object, request: object = None) -> Any:
    with naming_errors():
        return plain(lay_out(parse_hosts(hosts), parse_shape(as_mapping("request", request, "{nodes: 2}"))))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"layout": layout}
