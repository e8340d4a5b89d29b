#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _discover
short_description: "[INTERNAL] Find the workload behind each GPU process"
version_added: 0.2.0
description:
  - The first step of the playbook C(gpufleet.admission.discover), and of no use outside it.
    It may change in any release.
  - It changes nothing.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.read_only
"""

EXAMPLES = r"""
- name: Look at a host
  gpufleet.admission._discover:
"""

RETURN = r"""
entries:
  description: The workloads that the host's variables do not list.
  type: list
  elements: dict
  returned: success
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._core.options import HOST_OPTIONS
from ..module_utils._discovery.findings import discover
from ..module_utils._options.settings import parse_settings
from ..module_utils._os.system import System


def find(options: Mapping[str, Any], _check_mode: bool) -> Result:
    settings = parse_settings(options)
    return {**discover(System(), settings), "owned_by": settings.owned_by}


def main() -> None:
    run_module(find, HOST_OPTIONS)


if __name__ == "__main__":
    main()
