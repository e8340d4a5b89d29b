"""Give the _watcher module the inventory's settings, which it saves for the watcher."""

from __future__ import annotations

from ..module_utils._core.options import HOST_OPTIONS, NOTIFY_OPTIONS, WATCH_OPTIONS
from ..plugin_utils._action import FleetAction


class ActionModule(FleetAction):
    MODULE = "_watcher"
    INVENTORY = (HOST_OPTIONS, WATCH_OPTIONS, {"pair": {}}, NOTIFY_OPTIONS)
    CARRIES = ()
