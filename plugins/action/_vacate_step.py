"""Take one turn of a role: a step on one member of its pair."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from ..module_utils._vacate.options import CUTOVER_OPTIONS
from ..module_utils._vacate.steps import STOP
from ..module_utils._vacate.turns import reports
from ..module_utils._vacate.turns.answers import NO_RESULT
from ..module_utils._vacate.turns.outcome import outcome_after
from ..module_utils._vacate.turns.progress import Turn
from ..plugin_utils._action import Result
from ..plugin_utils._private import target_variables
from ..plugin_utils._step_action import StepAction
from ..plugin_utils._turn_log import TurnLog


class ActionModule(StepAction):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        turn, plan = self._task.args.pop("_turn"), (task_vars or {})["__vacate_plan"]
        turn_log = TurnLog(plan["turn_log"])
        if turn["state"] is None:
            return _follow(turn_log, turn)
        progress = turn_log.progress(before=(turn["stage"], turn["number"]))
        options = progress.options(turn["stage"], Turn(turn["state"], turn["member"], turn["again"]))
        if options is None:
            return {"skipped": True, "msg": "What has happened since makes this turn needless."}
        is_first_stop = turn["state"] == STOP and turn["member"] == progress.members[0]
        if is_first_stop and progress.rules.switch_to and reports.likely_outage(progress) and not self._task.check_mode:
            Display().display(f"switch: [{turn['member']}] {reports.likely_outage(progress)}", stderr=True)
        self._turn_options = {**_role_options(plan, turn_log.plans().get(turn["member"])), **options}
        result: Result = dict(NO_RESULT)  # A task's `timeout` ends the call with an exception that must pass.
        try:
            result = super().run(tmp, task_vars)
        except AnsibleError as error:
            result = {"done": False, "msg": str(error), "unreachable": isinstance(error, AnsibleConnectionFailure)}
        finally:
            turn_log.note_answer({**{key: turn[key] for key in ("stage", "number", "member")}, **options}, result)
        if not self._task.check_mode and (outcome := outcome_after(progress, turn["member"], turn["state"], result)):
            # As set_stats would publish it. The role's last task cannot, since Ansible takes none from one that fails.
            data = {"gpufleet_outcomes": {turn["member"]: {plan["kind"]: outcome}}}
            result = {**result, "ansible_stats": {"data": data, "per_host": False, "aggregate": True}}
        # The role fails later, once, and only when every member has had its turn.
        return {key: value for key, value in result.items() if key not in ("failed", "unreachable", "exception")}

    def role_options(self) -> Mapping[str, Any]:
        return self._turn_options

    def act(self, args: Result) -> Result:
        variables = target_variables(self._task, self._task_vars)
        if args["cutover"] and "switch_to" not in args:
            args = {**self.variables("", CUTOVER_OPTIONS, variables), **args}
        if prefix := args.pop("_cleanup_from", None):
            args.update(self.variables(prefix, ["cleanup"], variables))
        return self.take_step(args, args.pop("_since"))


def _role_options(plan: Result, own: Result | None) -> Result:
    """Give a member its own options if it runs the role. The body's units and cleanup are for such members alone."""
    options = dict((own or plan)["options"])
    if own is None:
        options.pop("start_units", None)
    elif own["has_work"]:
        options["_cleanup_from"] = f"{plan['kind']}_"
    return {
        **options,
        **{name: plan[name] for name in ("members", "token", "holder", "cutover")},
        "any_token": plan["token"] is None,
        "_since": plan["since"],  # The whole pair has one wait.
    }


def _follow(turn_log: TurnLog, turn: Result) -> Result:
    """Wait for the host that takes the turns, and take this member's part in them as this host's result."""
    turn_log.await_leader(turn["stage"])
    own = [
        each
        for each in turn_log.progress().answers
        if (each["stage"], each["member"]) == (turn["stage"], turn["member"])
    ]
    facts = [each["ansible_facts"] for each in own if "ansible_facts" in each]
    return {"changed": any(each.get("changed") for each in own), "ansible_facts": facts[-1] if facts else {}}
