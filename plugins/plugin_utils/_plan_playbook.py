"""The playbooks hold, restart and maintain: their variables, as the options of a vacate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..module_utils._core.coerce import as_bool
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import parse_count, parse_timeout
from ..module_utils._options.request import parse_name
from ._action import Result
from ._plan import PlanAction
from ._turns import Manner

PLAYBOOKS = {"hold": ["duration"], "restart": ["only_unready"], "maintain": ["reboot", "min_serving"]}


class PlaybookPlan(NamedTuple):
    options: Result  # These outrank the role's variables.
    defaults: Result
    manner: Manner
    body: Result


def plan_playbook(action: PlanAction, name: str, others: Sequence[Sequence[str]]) -> PlaybookPlan:
    given = action.variables("", ["subject", "reason", *PLAYBOOKS[name]], action.task_vars)
    options: Result = {key: parse_name(key, given[key]) for key in ("subject", "reason") if key in given}
    manner, body = Manner(), {}
    if name == "hold":
        if "duration" not in given:
            raise OptionError("duration", "is needed, as in -e duration=4h")
        options.update(hold=True, reboot=True, deadline=parse_timeout("duration", given["duration"]))
        manner = Manner(holds=True)
    elif name == "restart":
        options.update(revive=True)
        manner = Manner(only_unready=as_bool("only_unready", given.get("only_unready", False)))
    else:
        options.update({"reboot": True} if as_bool("reboot", given.get("reboot", False)) else {})
        manner = _keeping(parse_count("min_serving", given.get("min_serving", 0)), others)
        with action.role_variables("maintain", ["tasks", "role"]) as variables:
            if not (variables or "reboot" in options):
                raise OptionError("tasks", "is needed, unless there is maintain_role or reboot=true")
            body = {**action.find_body("maintain", required=False), "reboots": "reboot" in options}
    fence = action.variables("gpufleet_", ["fence"], action.task_vars).get("fence", True)
    return PlaybookPlan(options, {"fence": "reboot" in options or fence}, manner, body)


def _keeping(min_serving: int, others: Sequence[Sequence[str]]) -> Manner:
    if min_serving > len(others):
        raise OptionError("min_serving", f"is {min_serving}, but the target has {len(others)} besides this pair")
    return Manner(min_serving=min_serving, others=[list(pair) for pair in others] if min_serving else [])
