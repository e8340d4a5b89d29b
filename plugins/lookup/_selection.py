# Copyright (c) gpufleet maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _selection
short_description: "[INTERNAL] Say why a playbook would do nothing"
version_added: 0.3.0
description: For the collection's playbooks alone. It may change in any release.
author: gpufleet maintainers (!UNKNOWN)
options:
  _terms:
    description: The playbook's pattern of hosts, and the list of its matches. With neither it checks the tags.
    type: list
    elements: raw
"""

EXAMPLES = r"""
- name: Show what is wrong with the tags
  ansible.builtin.debug:
    msg: "{{ lookup('gpufleet.admission._selection') }}"
"""

RETURN = r"""
_raw:
  description: The reason, which is empty if the playbook has work to do.
  type: list
  elements: str
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._plan import COLLECTION
from ..plugin_utils._private import playbooks_named

_UNTAGGED = {"all", "untagged"}  # The words that stand for a task with no tag.


class LookupModule(LookupBase):
    def run(self, terms: Sequence[Any], variables: Mapping[str, Any], **_options: object) -> list[str]:
        return [_why_no_host(terms[0], terms[1], variables) if terms else _why_no_task(variables)]


def _why_no_host(target: str, matches: Sequence[str], variables: Mapping[str, Any]) -> str:
    if not target:
        return "target: is needed, as in -e target=spark-1"
    if not matches:
        return f"target: {target} matches no host" if "target" in variables else "The inventory has no host."
    if _is_run_by_name() and not set(matches) & set(variables["ansible_play_hosts_all"]):
        return f"--limit {variables.get('ansible_limit')} leaves no host of the target {target}"
    return ""


def _why_no_task(variables: Mapping[str, Any]) -> str:
    run, skip = (set(variables[f"ansible_{name}_tags"]) for name in ("run", "skip"))
    if not _is_run_by_name() or (run & _UNTAGGED and not skip & _UNTAGGED):
        return ""
    flag, tags = ("--skip-tags", skip) if skip & _UNTAGGED else ("--tags", run)
    remedy = "leave it out" if skip & _UNTAGGED else "leave it out, or add untagged to it"
    return f"{flag} {','.join(sorted(tags))} skips the playbook's own steps, which have no tags; {remedy}"


def _is_run_by_name() -> bool:
    """Tell whether the command line names our playbook. One that imports it may well be told to pass over it."""
    ours = ("gpufleet.admission.", os.path.join(COLLECTION, "playbooks", ""))
    return all(name.startswith(ours) or os.path.realpath(name).startswith(ours) for name in playbooks_named())
