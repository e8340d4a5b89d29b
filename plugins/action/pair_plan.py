"""What a role must know about its pair before it touches a host. It runs on the controller alone."""

from __future__ import annotations

import time

from ansible.utils.display import Display

from ..module_utils._model.bracket import parse_bracket
from ..module_utils._model.errors import OptionError
from ..module_utils._model.request import parse_name, parse_request
from ..plugin_utils._action import Result
from ..plugin_utils._caller import caller
from ..plugin_utils._pair import find_pair
from ..plugin_utils._plan import PlanAction

_ROLE_OPTIONS = """
    subject need_memory need_gpu_memory deadline settle_timeout start_timeout stable_for drop_caches force
    start_units cleanup wait holder
"""


class ActionModule(PlanAction):
    INVENTORY = ({"pair": {}, "start_order": {}, "holder": {}},)

    def act(self, args: Result) -> Result:
        self.check_lockstep("one member restore the pair under the other's work")
        self.check_not_delegated("member")
        pair, start_order = find_pair(args, self._task_vars)
        holder = parse_name("holder", args.get("holder")) or caller()
        plan = {"changed": False, "members": list(pair), "start_order": list(start_order), "holder": holder}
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
        token = self.entry(plan["members"], present)
        return {**plan, "token": token, "cutover": args["role"] == "cutover", **self._work(args["role"], holder)}

    def _work(self, role: str, holder: str) -> Result:
        self.check_spelling(role)
        with self.role_variables(role, _ROLE_OPTIONS.split()) as options:
            parse_request(options)
            bracket = parse_bracket(options)
            body = self.body(role, required=role != "cutover", other_files=["verify_tasks"])
        return {
            **body,
            "holder": options.pop("holder", holder),
            "options": {name: value for name, value in options.items() if name != "cleanup"},
            "cleanup_variable": f"{role}_cleanup" if bracket.cleanup else None,  # Its value can hold secrets.
            "has_work": bool(bracket.start_units or bracket.cleanup),
            "since": time.monotonic(),
        }
