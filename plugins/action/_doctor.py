"""Give the _doctor module its inventory defaults, and add what in the inventory would make a vacate refuse."""

from __future__ import annotations

from ..module_utils._core.coerce import as_mapping
from ..module_utils._core.errors import OptionError
from ..module_utils._core.options import HOST_OPTIONS, NEED_OPTIONS, POLICY_OPTIONS
from ..module_utils._vacate.options import MEMBER_OPTIONS, SEALED, parse_vacate_options
from ..module_utils._vacate.probe_options import parse_nested_probe
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._caller import caller
from ..plugin_utils._pair import find_pair


class ActionModule(FleetAction):
    MODULE = "_doctor"
    INVENTORY = (HOST_OPTIONS, NEED_OPTIONS, POLICY_OPTIONS, {"holder": {}, "settle_timeout": {}})
    SECRET = SEALED
    CARRIES = ()

    def act(self, args: Result) -> Result:
        args = {"holder": caller(), **args}
        try:
            given = self.variables("gpufleet_", MEMBER_OPTIONS, self._task_vars)
            if given.get("ready"):
                given["ready"] = _checked_probe(given["ready"])
            parse_vacate_options(given)
            pair = find_pair(given, self._task_vars)[0]
        except OptionError as error:
            return {**self.run_module(args), "inventory_errors": [f"gpufleet_{error}"]}
        calls: Result = {name: given[name] for name in ("ready", "drain") if name in given}
        return self.run_module({**args, **calls, "after_a_peer": pair[0] != self._task_vars["inventory_hostname"]})


def _checked_probe(value: object) -> Result:
    """Check the probe's keys and make mappings of its words, as Ansible does for a vacate."""
    parse_nested_probe("ready", value)
    probe = as_mapping("ready", value, "")
    return {**probe, "headers": as_mapping("ready.headers", probe.get("headers"), "")}
