"""Give the cli_installed module the inventory's settings, which it saves for the command."""

from __future__ import annotations

from ..module_utils._cli.saved import SAVED_OPTIONS, VACATING_OPTIONS
from ..module_utils._core.options import NOTIFY_OPTIONS
from ..module_utils._vacate.probe_options import UNIT_LISTS
from ..plugin_utils._action import FleetAction


class ActionModule(FleetAction):
    MODULE = "cli_installed"
    INVENTORY = (SAVED_OPTIONS, NOTIFY_OPTIONS, VACATING_OPTIONS)
    SECRET = ("ready", "drain", *UNIT_LISTS)
    CARRIES = ()
