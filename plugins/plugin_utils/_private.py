"""Every use of an Ansible API that is not promised to stay, in one place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def target_variables(task: Any, task_vars: Mapping[str, Any]) -> Mapping[str, Any]:
    """The variables of the host that the task runs on. Under delegation `hostvars` gives wrong values for it."""
    if not task.delegate_to:
        return task_vars
    # Ansible leaves the play host's name among the delegate's variables.
    return {**task_vars["ansible_delegated_vars"][task.delegate_to], "inventory_hostname": task.delegate_to}
