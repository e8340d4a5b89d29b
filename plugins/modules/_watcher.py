#!/usr/bin/python
# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _watcher
short_description: "[INTERNAL] Keep a host's watcher on"
version_added: 0.3.0
description:
  - A step of the role C(gpufleet.admission.watcher), and of no use outside it. It may change in any release.
  - It needs root, and never reloads systemd.
author: gpufleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.admission.options
  - gpufleet.admission.options.watch
  - gpufleet.admission.options.notify
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  pair:
    description: The members of the host's pair.
    type: raw
  state:
    description: Whether the watcher is to stay on.
    type: str
    default: present
    choices: [present, absent]
"""

EXAMPLES = r"""
- name: Keep the watcher on
  gpufleet.admission._watcher:
"""

RETURN = r"""
msg:
  description: How the host is watched from now on.
  type: str
  returned: always
"""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpufleet.admission.plugins.module_utils._ansible import Result, run_module

from ..module_utils._cli.bundle import is_same_bundle
from ..module_utils._cli.notifying import with_notifications
from ..module_utils._cli.watcher_code import watcher_code
from ..module_utils._core.options import HOST_OPTIONS, NOTIFY_OPTIONS, WATCH_OPTIONS, Options
from ..module_utils._os.machine import Machine
from ..module_utils._watch.preflight import check_workloads
from ..module_utils._watch.service import WatcherService

_OWN: Options = {
    "pair": {"type": "raw"},
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
}


def set_watcher(options: Mapping[str, Any], check_mode: bool) -> Result:
    machine = Machine()
    service = WatcherService(machine, options, watcher_code)
    if options["state"] == "present":
        check_workloads(machine, options)
        changed, msg = service.install(is_same_bundle, check_mode), "The watcher is always on."
    else:
        changed, msg = service.uninstall(check_mode), "The watcher is on only while the collection has work here."
    return {"changed": changed, "msg": msg, "warnings": service.warnings}


def main() -> None:
    run_module(with_notifications(set_watcher, is_a_change=True), NOTIFY_OPTIONS, HOST_OPTIONS, WATCH_OPTIONS, _OWN)


if __name__ == "__main__":
    main()
