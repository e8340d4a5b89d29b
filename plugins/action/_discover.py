"""Give the _discover module its inventory defaults, and add what the inventory says of the host's pair."""

from __future__ import annotations

from ..module_utils._core.errors import OptionError
from ..module_utils._core.options import HOST_OPTIONS
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._pair import find_pair


class ActionModule(FleetAction):
    MODULE = "_discover"
    INVENTORY = (HOST_OPTIONS,)
    CARRIES = ()

    def act(self, args: Result) -> Result:
        result = self.run_module(args)
        try:
            given = self.variables("gpufleet_", ["pair", "start_order"], self._task_vars)
            pair, start_order = find_pair(given, self._task_vars)
        except OptionError as error:
            return {**result, "inventory_errors": [f"gpufleet_{error}"]}
        return {**result, "pair": list(pair), "start_order": list(start_order)}
