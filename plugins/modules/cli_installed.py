#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cli_installed
short_description: Put the gpufleet command on a host, for the role cli
version_added: 0.1.0
description:
  - Writes C(/usr/local/bin/gpufleet), and the defaults of its flags to C(/etc/gpufleet/settings.json).
  - It needs root.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.policy
  - gpufleet.admission.options.watch
  - gpufleet.admission.options.notify
  - gpufleet.admission.options.subject
  - gpufleet.admission.options.need
  - gpufleet.admission.options.sharing
  - gpufleet.admission.options.claim
  - gpufleet.admission.options.pair
  - gpufleet.admission.options.member
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Shows what it changes in diff mode.
    support: partial
    details: It shows the settings.
options:
  state:
    description: Whether the command is to be there. Removing it leaves leases, jobs and logs alone.
    type: str
    default: present
    choices: [present, absent]
  group:
    description: The members of this group use the command without sudo, and their jobs run as themselves.
    type: str
    version_added: 0.3.0
  group_may_vacate:
    description:
      - They may also stop the model for a job, and switch it.
      - With neither this nor O(group), the members stay as they are. V(false) with no O(group) leaves none.
    type: bool
    version_added: 0.3.0
  max_log_size:
    description: When a job's stdout or stderr reaches this size, its older half is cut from the log. V(0) is no limit.
    type: raw
    default: 1GiB
    version_added: 0.2.0
"""

EXAMPLES = r"""
- name: Install the command
  gpufleet.admission.cli_installed:
  become: true
"""

RETURN = r"""
path:
  description: Where the command is.
  type: str
  returned: success
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.install import INSTALL_OPTIONS, install
from ..module_utils._cli.notifying import with_notifications
from ..module_utils._os.machine import Machine


def cli_installed(options: Mapping[str, Any], check_mode: bool) -> Result:
    return install(Machine(), options, options["state"] == "present", check_mode)


def main() -> None:
    state = {"type": "str", "default": "present", "choices": ["present", "absent"]}
    run_module(with_notifications(cli_installed, is_a_change=True), INSTALL_OPTIONS, {"state": state})


if __name__ == "__main__":
    main()
