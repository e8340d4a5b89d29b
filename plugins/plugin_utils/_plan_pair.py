"""What a role must know about its pair before it touches a host."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ansible.utils.display import Display

from ..module_utils._core.coerce import as_bool
from ..module_utils._core.errors import OptionError, Refused
from ..module_utils._options.request import parse_name, parse_request
from ..module_utils._vacate.options import parse_vacate_options
from ..module_utils._vacate.turns.progress import unfinished_before
from ._action import Result
from ._caller import caller
from ._pair import check_agreement, find_pair
from ._plan import PlanAction
from ._plan_playbook import PLAYBOOKS, plan_playbook
from ._turn_log import TurnLog

_ROLE_OPTIONS = """
    subject need_memory need_gpu_memory deadline settle_timeout start_timeout stable_for drop_caches force wait holder
    start_units cleanup fence reboot reason keep_copy
"""
_NO_BODY = {"tasks": None, "role": None, "verify_tasks": None}


def plan_pair(action: PlanAction, args: Result) -> Result:
    """Plan a role on this host's pair. Without a role it only finds the pair."""
    role, variables = args.get("role"), action.task_vars
    if role in ("vacate", "cutover", *PLAYBOOKS):
        action.check_not_inside("__vacate_token", "A vacate cannot run in the body of another.")
    action.check_lockstep("one member restore the pair under the other's work")
    action.check_not_delegated("member")
    pair, start_order = find_pair(args, variables)
    if role != "restore" and "__vacate_pairs" not in variables:  # A playbook that takes turns has checked them all.
        check_agreement(action, pair)
    holder = parse_name("holder", args.get("holder")) or caller()
    plan: Result = {"members": list(pair), "start_order": list(start_order), "holder": holder}
    if role is None:
        return plan
    plan.update(has_work=False, with_drain=[], with_slurm=[], rules={})
    plan.update(_restore(plan, args) if role == "restore" else _vacate(action, role, pair, holder))
    # With `serial` the same task runs again for the next batch, and must not reuse a closed token.
    turn_log = action.entry(
        plan["start_order"], [each for each in plan["start_order"] if each in variables["ansible_play_batch"]]
    )
    plan.update(
        kind="vacate" if role in PLAYBOOKS else role,
        cutover=role == "cutover",
        turn_log=turn_log,
        token=None if role == "restore" else turn_log,
        since=time.monotonic(),
    )
    TurnLog(turn_log).join(variables["inventory_hostname"], plan)
    return plan


def _restore(plan: Result, args: Result) -> Result:
    """Plan a restore. The record knows the pair even where that was a variable of the play that died."""
    return {
        **_NO_BODY,
        "start_order": list(args.get("recorded_order") or plan["start_order"]),
        "holder": None if as_bool("steal", args.get("steal", False)) else plan["holder"],
        "options": {"force": as_bool("force", args.get("force", False))},
    }


def _vacate(action: PlanAction, role: str, pair: Sequence[str], holder: str) -> Result:
    variables = action.task_vars
    gone = [each for each in variables["ansible_play_hosts_all"] if each not in variables["ansible_play_hosts"]]
    in_turn = action.variables("__vacate_", ["pairs"], variables).get("pairs", ())  # Of a playbook that takes turns.
    name = "switch" if "__vacate_switches" in variables else role
    extra = plan_playbook(action, name, [each for each in in_turn if each != list(pair)]) if name in PLAYBOOKS else None
    goes_on = extra and extra.rules.only_unready  # One broken pair must not keep a watchdog from the rest.
    if not goes_on and (unfinished := unfinished_before(in_turn, variables["inventory_hostname"], gone)):
        raise Refused(f"Not attempted, because {', '.join(unfinished)} failed.")
    lost = set(pair) & set(gone)
    if lost and role == "cutover":
        raise OptionError(
            "hosts", f"{', '.join(sorted(lost))} failed earlier in this play, so its pair is not cut over"
        )
    if action.task.when:
        Display().warning(
            f"Every step of the {role} role inherits `when: {action.task.when[0]}`. If the body makes that "
            "false, the restore is left to the deadline. A `when` directly on include_role is tested only once."
        )
    with action.role_variables("vacate" if extra else role, _ROLE_OPTIONS.split()) as options:
        if extra:
            options.update({**extra.defaults, **options, **extra.options})
            action.check_spelling("vacate")
        parse_request(options)
        asked = parse_vacate_options(options)
        checks = ["verify_tasks"] if role == "cutover" else []
        body = extra.body if extra else action.body(role, required=role != "cutover", other_files=checks)
    return {
        **_NO_BODY,
        **body,
        "holder": options.pop("holder", holder),
        "options": {name: value for name, value in options.items() if name != "cleanup"},  # That can hold secrets.
        "has_work": bool(asked.start_units or asked.plan.cleanup),
        "with_drain": _members_with("gpufleet_drain", variables, pair),
        "with_slurm": _members_with("gpufleet_slurm_node", variables, pair),
        "rules": extra.rules._asdict() if extra else {},
    }


def _members_with(name: str, variables: Result, pair: Sequence[str]) -> list[str]:
    """Find the members that have this variable. One that is missed here is still drained, as part of a later step."""
    host = variables["inventory_hostname"]
    if name in variables and name not in variables["hostvars"].get(host, {}):
        return list(pair)  # It is a variable of the play.
    return [member for member in pair if name in variables["hostvars"].get(member, {})]
