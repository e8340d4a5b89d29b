"""Check the lease role's variables, find its body, and name its lease."""

from __future__ import annotations

from ..module_utils._core.options import ASKING_OPTIONS, GATE_OPTIONS
from ..module_utils._core.quantities import parse_duration
from ..module_utils._leases.options import BOOKING_OPTIONS, TTL_OPTIONS, parse_booking
from ._action import Result
from ._plan import PlanAction

_NAMES = [*ASKING_OPTIONS, *BOOKING_OPTIONS, *TTL_OPTIONS, *GATE_OPTIONS, "max_concurrent"]
_NESTED = "The lease role cannot run in the body of a lease or a placement. Ask for all of it in the outer one."


def plan_lease(action: PlanAction) -> Result:
    action.check_not_inside("__lease_lease", _NESTED)
    action.check_not_delegated("host")
    entry = action.entry(action.task_vars["inventory_hostname"])
    with action.role_variables("lease", _NAMES) as given:
        options = {"name": f"lease-{entry[:8]}", **given, "entry": entry}
        # The rest of the request may be in the inventory, so only the module can check it as a whole.
        parse_booking({**options, "holder": "anyone", "exclusive": True})
        parse_duration("wait", options.get("wait", 0))
        return {**action.body("lease"), "options": options}
