"""Give the admit module its inventory defaults, and ask again for as long as `wait` allows."""

from __future__ import annotations

from ..module_utils._model.options import HOST_OPTIONS, NEED_OPTIONS, SHARING_OPTIONS, SUBJECT_OPTIONS
from ..module_utils._model.quantities import parse_duration
from ..plugin_utils._action import FleetAction, Result


class ActionModule(FleetAction):
    MODULE = "admit"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, SHARING_OPTIONS)
    ALWAYS = (("admitted", False),)

    def act(self, args: Result) -> Result:
        wait = parse_duration("wait", args.get("wait", 0))
        if self._task.check_mode and self.carried_token() and args.get("on_refusal", "fail") == "fail":
            # The vacate around this task has stopped nothing, so a refusal says nothing about a real run.
            args, wait = {**args, "on_refusal": "report"}, 0
        return self.poll(args, wait, lambda result: bool(result.get("waiting_may_help")))
