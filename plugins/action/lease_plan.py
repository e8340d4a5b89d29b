"""Check the lease role's variables, find its body, and name its lease."""

from __future__ import annotations

from ..module_utils._model.booking import BOOKING_OPTIONS, TTL_OPTIONS, parse_booking
from ..module_utils._model.options import ASKING_OPTIONS, GATE_OPTIONS
from ..module_utils._model.quantities import parse_duration
from ..plugin_utils._action import Result
from ..plugin_utils._plan import PlanAction

_NAMES = [*ASKING_OPTIONS, *BOOKING_OPTIONS, *TTL_OPTIONS, *GATE_OPTIONS, "max_concurrent"]


class ActionModule(PlanAction):
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        self.check_not_delegated("host")
        self.check_spelling("lease")
        entry = self.entry(self._task_vars["inventory_hostname"])
        with self.role_variables("lease", _NAMES) as given:
            options = {"name": f"lease-{entry[:8]}", **given, "entry": entry}
            # The rest of the request may be in the inventory, so only the module can check it as a whole.
            parse_booking({**options, "holder": "anyone", "exclusive": True})
            parse_duration("wait", options.get("wait", 0))
            return {"changed": False, **self.body("lease"), "options": options}
