"""Say how a role went on its pair, or note that a host has got past a part of it."""

from __future__ import annotations

from ansible.utils.display import Display

from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._board import Board
from ..plugin_utils._private import shown_always
from ..plugin_utils._turns import as_message


class ActionModule(FleetAction):
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        plan, host = self._task_vars.get("__vacate_plan", {}), self._task_vars["inventory_hostname"]
        if "board" not in plan:
            return {"skipped": True, "msg": "The role did not begin, so there is nothing to restore."}
        board = Board(plan["board"])
        if "passed" in args:
            board.note_passed(host, args["passed"])
            return {}
        progress = board.progress()
        if failure := progress.ending(host):
            return {"failed": True, "msg": as_message(failure)}
        result = {"msg": progress.summary(self._task.check_mode)}
        if not result["msg"] or board.leader("summary", host) != host:
            return result
        if plan["cutover"] and progress.is_current and (plan["tasks"] or plan["role"]):
            Display().warning(
                f"The cutover of {', '.join(progress.members)} found nothing to do, and so skipped its body. "
                "To upgrade workloads that keep their names, set cutover_in_place: true."
            )
        return shown_always(result)
