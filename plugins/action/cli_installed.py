"""Give the cli_installed module the inventory's settings, which it saves for the command."""

from __future__ import annotations

from ..module_utils._cli.saved import SAVED_OPTIONS
from ..plugin_utils._action import FleetAction


class ActionModule(FleetAction):
    MODULE = "cli_installed"
    INVENTORY = (SAVED_OPTIONS,)
    CARRIES = ()
