"""The playbooks hold, restart, maintain and switch: their variables, as the options of a vacate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..module_utils._core.coerce import as_bool
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import parse_count, parse_timeout
from ..module_utils._options.request import parse_name
from ..module_utils._vacate.options import parse_hold
from ..module_utils._vacate.standing import THE_WATCHDOG
from ..module_utils._vacate.turns.progress import PlaybookRules
from ..module_utils._workloads.entries import parse_model
from ._action import Result
from ._plan import PlanAction
from ._spelling import refuse_near_misses, warn_of_misspellings

PLAYBOOKS = {
    "hold": ["duration", "open"],
    "restart": ["only_unready"],
    "maintain": ["reboot", "min_serving"],
    "switch": ["to"],
}
# Without one of these the playbook would take down more than was meant.
_MUST_BE_SPELT = {
    "restart": ["only_unready"],
    "maintain": ["min_serving", "maintain_tasks", "maintain_role", "maintain_reboot_timeout"],
}


class PlaybookPlan(NamedTuple):
    options: Result  # These outrank the role's variables.
    defaults: Result
    rules: PlaybookRules
    body: Result


def plan_playbook(action: PlanAction, name: str, others: Sequence[Sequence[str]]) -> PlaybookPlan:
    refuse_near_misses(_MUST_BE_SPELT.get(name, []), action.task_vars)
    warn_of_misspellings("", ["subject", "reason", *PLAYBOOKS[name]], action.task_vars)
    given = action.variables("", ["subject", "reason", *PLAYBOOKS[name]], action.task_vars)
    options: Result = {key: parse_name(key, given[key]) for key in ("subject", "reason") if key in given}
    rules, body = PlaybookRules(), {}
    if name == "hold":
        if "duration" not in given:
            raise OptionError("duration", "is needed, as in -e duration=4h")
        options.update(hold=True, reboot=True, deadline=parse_hold(given["duration"]))
        options.update(open=as_bool("open", given.get("open", False)))
        rules = PlaybookRules(stays_down=True)
    elif name == "restart":
        options.update(revive=True)
        rules = PlaybookRules(restarts=True, only_unready=as_bool("only_unready", given.get("only_unready", False)))
        options.update({"holder": THE_WATCHDOG} if rules.only_unready else {})
    elif name == "switch":
        if "to" not in given:
            raise OptionError("to", "is needed, as in -e to=coder; it is the model of an entry of gpufleet_workloads")
        rules = PlaybookRules(switch_to=parse_model("to", given["to"]))
        options.update(switch_to=rules.switch_to)
    else:
        options.update({"reboot": True} if as_bool("reboot", given.get("reboot", False)) else {})
        rules = _keeping(parse_count("min_serving", given.get("min_serving", 0)), others)
        with action.role_variables("maintain", ["tasks", "role", "reboot_timeout"]) as variables:
            timeout = parse_timeout("reboot_timeout", variables.pop("reboot_timeout", "20m"))
            if not (variables or "reboot" in options):
                raise OptionError("tasks", "is needed, unless there is maintain_role or reboot=true")
            body = {**action.find_body("maintain", required=False), "reboots": "reboot" in options}
            body.update(reboot_timeout=math.ceil(timeout), needs_facts=bool(variables))
    fence = action.variables("gpufleet_", ["fence"], action.task_vars).get("fence", True)
    defaults = {"fence": "reboot" in options or fence}
    if name == "maintain":
        with action.role_variables("vacate", ["fence"]) as chosen:
            # Its tasks may reboot the host themselves, and only a fence can keep the model down through that.
            defaults["reboot"] = as_bool("fence", chosen.get("fence", defaults["fence"]))
    return PlaybookPlan(options, defaults, rules, body)


def _keeping(min_serving: int, others: Sequence[Sequence[str]]) -> PlaybookRules:
    if min_serving > len(others):
        raise OptionError("min_serving", f"is {min_serving}, but the target has {len(others)} besides this pair")
    return PlaybookRules(min_serving=min_serving, others=[list(pair) for pair in others] if min_serving else [])
