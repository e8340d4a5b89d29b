"""Give the place_survey module its inventory defaults."""

from __future__ import annotations

from ..module_utils._core.options import ASKING_OPTIONS, HOST_OPTIONS, POLICY_OPTIONS
from ..plugin_utils._action import FleetAction, Result, with_holder


class ActionModule(FleetAction):
    MODULE = "place_survey"
    INVENTORY = (HOST_OPTIONS, POLICY_OPTIONS, ASKING_OPTIONS)

    def act(self, args: Result) -> Result:
        return self.run_module(with_holder(args))
