"""The first step of every role. It runs on the controller alone."""

from __future__ import annotations

from ..module_utils._core.errors import Refused
from ..plugin_utils._action import Result
from ..plugin_utils._plan import PlanAction
from ..plugin_utils._plan_lease import plan_lease
from ..plugin_utils._plan_pair import plan_pair
from ..plugin_utils._plan_place import plan_placement

_PLANS = {"lease": plan_lease, "place": plan_placement}


class ActionModule(PlanAction):
    INVENTORY = ({"pair": {}, "start_order": {}, "holder": {}},)
    CARRIES = ()

    def act(self, args: Result) -> Result:
        role = args.get("role", "")
        try:
            plan = _PLANS[role](self) if role in _PLANS else plan_pair(self, args)
        except Refused as error:
            # This result is registered in the place of the outer role's plan, which that has yet to end with.
            outer = self._task_vars.get(f"__{role if role in _PLANS else 'vacate'}_plan", {})
            return {**outer, "failed": True, "msg": str(error)}
        return {"changed": False, **plan}
