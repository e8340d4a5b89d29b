"""Give the lease module its inventory defaults, and keep its place in the queue for as long as `wait` allows."""

from __future__ import annotations

from ..module_utils._core.options import ASKING_OPTIONS, HOST_OPTIONS, NOTIFY_OPTIONS, POLICY_OPTIONS, WATCH_OPTIONS
from ..module_utils._leases.options import TERMS, TTL_OPTIONS
from ..plugin_utils._action import FleetAction, Result


class ActionModule(FleetAction):
    MODULE = "lease"
    INVENTORY = (HOST_OPTIONS, POLICY_OPTIONS, ASKING_OPTIONS, TTL_OPTIONS, WATCH_OPTIONS, NOTIFY_OPTIONS)
    ALWAYS = (("admitted", False),)

    def act(self, args: Result) -> Result:
        bare = not any(name in self.given for name in TERMS)
        return self.ask({**args, "bare": bare, "polled": True, **({"wait": 0} if self._task.check_mode else {})})
