"""What a role must know about its pair before it touches a host. It runs on the controller alone."""

from __future__ import annotations

import hashlib
import os

from ..module_utils._model.bracket import parse_bracket, parse_pair
from ..module_utils._model.errors import OptionError
from ..module_utils._model.request import parse_request
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._caller import caller
from ..plugin_utils._private import callers_folders, identity_of, strategy_of

_ROLE_OPTIONS = """
    tasks role subject need_memory need_gpu_memory deadline settle_timeout start_timeout stable_for start_units cleanup
"""
_UNSYNCHRONISED = ("free", "host_pinned")
_OUR_ROLES = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", "..", "roles"))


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
        # With `serial` the same task runs again for the next batch, and must not reuse a closed token.
        present = [member for member in pair if member in self._task_vars["ansible_play_batch"]]
        token = hashlib.sha256(repr((identity_of(self._task), plan["members"], present)).encode()).hexdigest()[:16]
        return {**plan, "token": token, **self._body(f"{args['role']}_")}

    def _body(self, prefix: str) -> Result:
        try:
            options = self.variables(prefix, _ROLE_OPTIONS.split(), self._task_vars)
            parse_request(options)
            bracket = parse_bracket(options)
            if ("tasks" in options) == ("role" in options):
                raise OptionError("tasks", f"give either this or {prefix}role")
            tasks = self._find(options["tasks"]) if "tasks" in options else None
        except OptionError as error:
            raise OptionError(prefix + error.option, str(error).partition(": ")[2]) from None
        return {"tasks": tasks, "role": options.get("role"), "has_work": bool(bracket.start_units or bracket.cleanup)}

    def _find(self, name: object) -> str:
        """Where the caller would look. Ansible would look in the collection's own role first."""
        if not isinstance(name, str):
            raise OptionError("tasks", "must be the name of a file of tasks")
        roles = [os.path.join(path, "tasks") for path in self._task_vars.get("ansible_parent_role_paths", ())]
        playbook = self._task_vars["playbook_dir"]
        folders = dict.fromkeys([*callers_folders(self._task), *roles, playbook, os.path.join(playbook, "tasks")])
        theirs = [folder for folder in folders if not os.path.realpath(folder).startswith(_OUR_ROLES + os.sep)]
        for folder in theirs:
            path = os.path.join(folder, os.path.expanduser(name))
            if os.path.isfile(path):
                return os.path.abspath(path)
        raise OptionError("tasks", f"there is no {name}" + ("" if os.path.isabs(name) else f" in {', '.join(theirs)}"))
