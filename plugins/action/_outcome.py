"""Say how a role went on its pair, or note that a host has got past a part of it."""

from __future__ import annotations

from ansible.utils.display import Display

from ..module_utils._vacate.turns import reports
from ..module_utils._vacate.turns.answers import as_message
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._private import shown_always
from ..plugin_utils._turn_log import TurnLog


class ActionModule(FleetAction):
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        plan, host = self._task_vars.get("__vacate_plan", {}), self._task_vars["inventory_hostname"]
        if "turn_log" not in plan:
            return {"skipped": True, "msg": "The role did not begin, so there is nothing to restore."}
        turn_log = TurnLog(plan["turn_log"])
        if "passed" in args:
            turn_log.note_passed(host, args["passed"])
            return {}
        progress = turn_log.progress()
        if failure := reports.ending(progress, host):
            return {"failed": True, "msg": as_message(failure)}
        result = {"msg": reports.summary(progress, self._task.check_mode)}
        if not result["msg"] or turn_log.leader("summary", host) != host:
            return result
        if plan["cutover"] and progress.is_current and (plan["tasks"] or plan["role"]):
            Display().warning(
                f"The cutover of {', '.join(progress.members)} found nothing to do, and so skipped its body. "
                "To upgrade workloads that keep their names, set cutover_in_place: true."
            )
        return shown_always(result)
