"""Every use of an Ansible API that is not promised to stay, in one place."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ansible import constants, context
from ansible.playbook.helpers import load_list_of_blocks

_INTERPRETER = "ansible_python_interpreter"


def target_variables(task: Any, task_vars: Mapping[str, Any]) -> Mapping[str, Any]:
    """The variables of the host that the task runs on. Under delegation `hostvars` gives wrong values for it."""
    if not task.delegate_to:
        return task_vars
    # Ansible leaves the play host's name among the delegate's variables.
    return {**task_vars["ansible_delegated_vars"][task.delegate_to], "inventory_hostname": task.delegate_to}


def connect_to_delegate(action: Any, task_vars: Mapping[str, Any]) -> None:
    """Point the connection at the delegate.

    Ansible fills in a delegate's `ansible_host: "{{ inventory_hostname }}.lan"` with the name of the play's host.

    The module would then run on that host. So whatever depends on the name is set again, with the delegate's own.
    """
    delegate, connection = action._task.delegate_to, action._connection
    if delegate in (None, "", task_vars.get("inventory_hostname")):
        return
    own, mixed = target_variables(action._task, task_vars), task_vars["ansible_delegated_vars"][delegate]

    def differs(name: str) -> bool:
        return bool(value_of(name, own) != value_of(name, mixed))

    def value_of(name: str, variables: Mapping[str, Any]) -> Any:
        return templated(action._templar.copy_with_new_env(available_variables=variables), variables[name], variables)

    for kind, plugin in (("connection", connection), ("shell", connection._shell), ("become", connection.become)):
        options = constants.config.get_configuration_definitions(kind, plugin._load_name) if plugin else {}
        for option, definition in options.items():
            # Of an option's variables, the last that is set counts.
            names = [each["name"] for each in definition.get("vars", ()) if each["name"] in own]
            if names and differs(names[-1]):
                connection.close()  # A loop may have left it open to its last delegate.
                plugin.set_option(option, value_of(names[-1], own))
    if _INTERPRETER in own and differs(_INTERPRETER):
        mixed[_INTERPRETER] = value_of(_INTERPRETER, own)


def variables_of(task: Any, task_vars: Mapping[str, Any], host: str) -> Mapping[str, Any]:
    """What another host of the play would have in this task. `hostvars` lacks the variables of the play."""
    manager = task.get_variable_manager()
    hosts = {"_hosts": task_vars["ansible_play_batch"], "_hosts_all": task_vars["ansible_play_hosts_all"]}
    variables: Mapping[str, Any] = manager.get_vars(task.get_play(), manager._inventory.get_host(host), task, **hosts)
    return variables


def templated(templar: Any, value: object, variables: Mapping[str, Any]) -> Any:
    """Template a value, with None for `omit`, which before 2.19 is a marker string and from then on drops its key."""
    result = templar.template({"value": value}).get("value")
    return None if isinstance(result, str) and result == variables.get("omit") else result


def playbooks_named() -> list[str]:
    """Give the playbooks of the command line."""
    return list(context.CLIARGS["args"])


def connection_flags() -> list[str]:
    """Give the command line's flags that say how to reach hosts, and which files have the secrets."""
    given = context.CLIARGS
    single = {"--user": "remote_user", "--private-key": "private_key_file", "--ssh-common-args": "ssh_common_args"}
    single.update({"--become-password-file": "become_password_file", "--ssh-extra-args": "ssh_extra_args"})
    return [
        *(f"{flag}={given[name]}" for flag, name in single.items() if given.get(name)),
        *(f"--vault-password-file={each}" for each in given.get("vault_password_files") or ()),
        *(f"--vault-id={each}" for each in given.get("vault_ids") or ()),
        *(f"--extra-vars={each}" for each in given.get("extra_vars") or () if each.startswith("@")),
    ]


def strategy_of(task: Any) -> str:
    return str(task.get_play().strategy)


def identity_of(task: Any) -> str:
    """Give an id that all hosts share for this entry of the task, and that is new in each include and each run."""
    return str(task._uuid)


def callers_folders(task: Any) -> list[str]:
    """The folders of the files that led to this task, the nearest first."""
    folders = []
    while (task := task._parent) is not None:
        if path := task.get_path():
            folders.append(os.path.dirname(path.rpartition(":")[0]))
    return folders


def parse_tasks(task: Any, loader: Any, tasks: list[dict[str, Any]]) -> None:
    """Load them as Ansible would, and run nothing. An action runs in a fork, so the play is left as it was."""
    load_list_of_blocks(tasks, task.get_play(), variable_manager=task.get_variable_manager(), loader=loader)


def task_environment(action: Any) -> dict[str, str]:
    """What the keyword `environment` sets for this task."""
    environment: dict[str, Any] = {}
    action._compute_environment_string(environment)
    return {str(name): str(value) for name, value in environment.items()}


def shown_always(result: Mapping[str, Any]) -> dict[str, Any]:
    """Mark the result so that the default callback prints it without -v, as it does that of `debug`."""
    return {**result, "_ansible_verbose_always": True}
