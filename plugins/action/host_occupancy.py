"""Give the host_occupancy module its inventory defaults."""

from __future__ import annotations

from ..module_utils._model.options import HOST_OPTIONS, NEED_OPTIONS, POLICY_OPTIONS, SHARING_OPTIONS
from ..plugin_utils._action import FleetAction


class ActionModule(FleetAction):
    MODULE = "host_occupancy"
    INVENTORY = (HOST_OPTIONS, POLICY_OPTIONS, NEED_OPTIONS, SHARING_OPTIONS)
    CARRIES = ("token", "lease")

    _supports_async = True
