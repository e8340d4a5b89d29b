"""Give the lease_info module its inventory defaults."""

from __future__ import annotations

from ..module_utils._core.options import HOST_OPTIONS, POLICY_OPTIONS
from ..plugin_utils._action import FleetAction


class ActionModule(FleetAction):
    MODULE = "lease_info"
    INVENTORY = (HOST_OPTIONS, POLICY_OPTIONS)
    CARRIES = ()
