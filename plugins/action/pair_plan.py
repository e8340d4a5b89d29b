"""What a role must know about its pair before it touches a host. It runs on the controller alone."""

from __future__ import annotations

import hashlib
import os

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ..module_utils._model.bracket import parse_bracket, parse_pair
from ..module_utils._model.errors import OptionError
from ..module_utils._model.request import parse_request
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._caller import caller
from ..plugin_utils._private import callers_folders, identity_of, parse_tasks, strategy_of

_ROLE_OPTIONS = """
    subject need_memory need_gpu_memory deadline settle_timeout start_timeout stable_for drop_caches force
    start_units cleanup
"""
_UNSYNCHRONISED = ("free", "host_pinned")
_COLLECTION = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", ".."))
_OURS = tuple(os.path.join(_COLLECTION, folder, "") for folder in ("roles", "playbooks"))


class ActionModule(FleetAction):
    INVENTORY = ({"pair": {}, "start_order": {}},)

    def act(self, args: Result) -> Result:
        strategy = strategy_of(self._task)
        if strategy.endswith(_UNSYNCHRONISED):
            problem = f"{strategy} would let one member restore the pair under the other's work; use linear"
            raise OptionError("strategy", problem)
        if self._task.delegate_to:
            raise OptionError("delegate_to", "the role works on the play's own hosts; put the member in the play")
        pair, start_order = parse_pair(args, self._task_vars["inventory_hostname"])
        known = {*self._task_vars["groups"]["all"], self._task_vars["inventory_hostname"]}
        for member in pair:
            if member not in known:
                raise OptionError("pair", f"{member} is not in the inventory")
        plan = {"changed": False, "members": list(pair), "start_order": list(start_order), "holder": caller()}
        if "role" not in args:
            return plan
        lost = set(pair) & set(self._task_vars["ansible_play_hosts_all"]) - set(self._task_vars["ansible_play_hosts"])
        if lost and args["role"] == "cutover":
            raise OptionError(
                "hosts", f"{', '.join(sorted(lost))} failed earlier in this play, so its pair is not cut over"
            )
        if self._task.when:
            Display().warning(
                f"Every step of the {args['role']} role inherits `when: {self._task.when[0]}`. If the body makes that "
                "false, the restore is left to the deadline. A `when` directly on include_role is tested only once."
            )
        # With `serial` the same task runs again for the next batch, and must not reuse a closed token.
        present = [member for member in pair if member in self._task_vars["ansible_play_batch"]]
        token = hashlib.sha256(repr((identity_of(self._task), plan["members"], present)).encode()).hexdigest()[:16]
        return {**plan, "token": token, "cutover": args["role"] == "cutover", **self._work(args["role"])}

    def _work(self, role: str) -> Result:
        prefix = f"{role}_"
        try:
            options = self.variables(prefix, _ROLE_OPTIONS.split(), self._task_vars)
            body = self.variables(prefix, ["tasks", "role", "verify_tasks"], self._task_vars)
            parse_request(options)
            bracket = parse_bracket(options)
            if ("tasks" in body) + ("role" in body) not in ((0, 1) if role == "cutover" else (1,)):
                raise OptionError("tasks", f"give either this or {prefix}role")
            files = {name: self._find(name, body.get(name)) for name in ("tasks", "verify_tasks")}
            for name, path in files.items():
                if path:
                    self._parse(name, {"ansible.builtin.import_tasks": {"file": path}})
            if "role" in body:
                self._parse("role", {"ansible.builtin.import_role": {"name": body["role"]}})
        except OptionError as error:
            raise OptionError(prefix + error.option, str(error).partition(": ")[2]) from None
        has_work = bool(bracket.start_units or bracket.cleanup)
        return {**files, "role": body.get("role"), "options": options, "has_work": has_work}

    def _parse(self, option: str, task: Result) -> None:
        """Now, since Ansible skips `always` when an include does not parse."""
        try:
            parse_tasks(self._task, self._loader, [task])
        except AnsibleError as error:
            raise OptionError(option, f"does not parse: {error}") from None

    def _find(self, option: str, name: object) -> str | None:
        """Where the caller would look. Ansible would look in the collection's own role first."""
        if name is None:
            return None
        if not isinstance(name, str):
            raise OptionError(option, "must be the name of a file of tasks")
        roles = [os.path.join(path, "tasks") for path in self._task_vars.get("ansible_parent_role_paths", ())]
        playbook = self._task_vars["playbook_dir"]
        folders = dict.fromkeys([*callers_folders(self._task), *roles, playbook, os.path.join(playbook, "tasks")])
        theirs = [folder for folder in folders if not os.path.join(os.path.realpath(folder), "").startswith(_OURS)]
        # A playbook of the collection's, run by its name, has no file of the caller's to be relative to.
        theirs = theirs or [os.getcwd()]
        for folder in theirs:
            path = os.path.join(folder, os.path.expanduser(name))
            if os.path.isfile(path):
                return os.path.abspath(path)
        raise OptionError(option, f"there is no {name}" + ("" if os.path.isabs(name) else f" in {', '.join(theirs)}"))
