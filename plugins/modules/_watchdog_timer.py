#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _watchdog_timer
short_description: "[INTERNAL] Have a timer restart the pairs that are not ready"
version_added: 0.3.0
description:
  - A step of the role C(gpufleet.admission.watchdog), and of no use outside it. It may change in any release.
  - Its action sets the options from the role's variables. It needs root, and never reloads systemd.
author: gpufleet maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  run:
    description: The command of one round, with its user, folder, variables and interval. None removes the timer.
    type: dict
  subject:
    description: Whose watchdog it is.
    type: str
  sealed:
    description: For the collection's own use.
    type: str
"""

EXAMPLES = r"""
- name: Install the watchdog
  ansible.builtin.include_role:
    name: gpufleet.admission.watchdog
"""

RETURN = r"""
timer:
  description: The name of the timer.
  type: str
  returned: unless it was removed
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.watchdog_timer import Run, WatchdogTimer, check_run
from ..module_utils._core.options import SUBJECT_OPTIONS
from ..module_utils._os.machine import Machine


def watchdog_timer(options: Mapping[str, Any], check_mode: bool) -> Result:
    timer = WatchdogTimer(Machine(), options["subject"])
    if options["run"] is None:
        return timer.remove(check_mode)
    return timer.install(check_run(Machine(), Run(**options["run"])), check_mode)


def main() -> None:
    run_module(watchdog_timer, SUBJECT_OPTIONS, {"run": {"type": "dict"}})


if __name__ == "__main__":
    main()
