# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: route
short_description: Choose a job's lane and hosts by its class
version_added: 0.1.0
description:
  - It is pure, and reads and reserves nothing. The order of the hosts makes no difference.
  - It lays the job out as P(gpufleet.admission.layout#filter) does, on the usable hosts of its lane.
author: gpufleet maintainers (!UNKNOWN)
positional: request
options:
  _input:
    description:
      - The hosts, as P(gpufleet.admission.layout#filter) takes them.
      - Each also has its C(offers) and its C(verdict) on the job, and is usable only if that is V(unoccupied).
        It can have its C(load) per CPU, its C(energy_cost), and the verdict's C(msg) and C(waiting_may_help).
    type: list
    elements: dict
    required: true
  request:
    description:
      - The name of a class, or a mapping with C(class) and the keys of a layout's request.
      - C(classes) extends the table of classes. C(lane=gpu) says that the job needs a GPU, whatever its class.
      - C(endpoints) lists the cloud endpoints, each with its C(url) and whether it C(answered).
    type: raw
"""

EXAMPLES = r"""
- name: Send a render to another GPU, since the first choice is occupied
  ansible.builtin.debug:
    msg: "{{ fleet | gpufleet.admission.route('render') }}"
  vars:
    fleet:
      - {name: spark-1, offers: [gpu-image], verdict: occupied, cpus: 20, gpus: 1}
      - {name: spark-2, offers: [gpu-video], verdict: unoccupied, cpus: 20, gpus: 1}
"""

RETURN = r"""
_value:
  description: A layout, with its C(lane) and, in the cloud lane, its C(endpoint).
  type: dict
"""

from collections.abc import Callable
from typing import Any

from ..module_utils._core.coerce import as_mapping, plain
from ..module_utils._placement.routing import place
from ..module_utils._placement.work import parse_candidates, parse_work
from ..plugin_utils._filter import naming_errors


def route(hosts: object, request: object = None) -> Any:
    if isinstance(request, str) and not {"=", "{"} & set(request):
        request = {"class": request}
    with naming_errors():
        return plain(place(parse_candidates(hosts), parse_work(as_mapping("request", request, "{class: render}"))))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"route": route}
