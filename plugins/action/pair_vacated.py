"""Give the pair_vacated module its inventory defaults, take a role's turns with it, and show progress."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._core.options import HOST_OPTIONS, NEED_OPTIONS, SUBJECT_OPTIONS
from ..module_utils._core.quantities import span
from ..module_utils._gate.events import wait_key
from ..module_utils._vacate.options import CUTOVER_OPTIONS, MEMBER_OPTIONS, SEALED
from ..plugin_utils._action import FIRST_PAUSE, LONGEST_PAUSE, REMINDER, FleetAction, Result
from ..plugin_utils._caller import caller
from ..plugin_utils._private import target_variables
from ..plugin_utils._turn_log import TurnLog
from ..plugin_utils._turns import NO_RESULT, Turn

_FIRST_SLICE, _SLICE = 5, 25
_LONG = 10.0  # A call that takes longer says that it is still at work.
_SLICED = ("restored", "proven", "started", "tried", "drained")
_DOING = {
    "draining": "Taking the member out of service",
    "drained": "Draining",
    "stopped": "Stopping the units and reading the host as vacant",
    "vacated": "Stopping the units and reading the host as vacant",
    "working": "Starting the body's units",
    "prepared": "Ending the body's work",
    "cleared": "Ending the body's work",
    "tried": "Starting the new units",
    "proven": "Awaiting the new units",
    "committed": "Committing to the new units",
    "started": "Starting the units",
    "restored": "Starting the units and awaiting them",
}


class ActionModule(FleetAction):
    MODULE = "pair_vacated"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, MEMBER_OPTIONS)
    SECRET = SEALED
    ALWAYS = (("done", False),)

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        turn, self._turn_options = self._task.args.pop("_turn", None), {}
        if turn is None:
            return super().run(tmp, task_vars)
        plan = (task_vars or {})["__vacate_plan"]
        turn_log = TurnLog(plan["turn_log"])
        if turn["state"] is None:
            return _follow(turn_log, turn)
        progress = turn_log.progress(before=(turn["stage"], turn["number"]))
        options = progress.options(turn["stage"], Turn(turn["state"], turn["member"], turn["again"]))
        if options is None:
            return {"skipped": True, "msg": "What has happened since makes this turn needless."}
        self._turn_options = {**_role_options(plan, turn_log.plans().get(turn["member"])), **options}
        result: Result = dict(NO_RESULT)  # A task's `timeout` ends the call with an exception that must pass.
        try:
            result = super().run(tmp, task_vars)
        except AnsibleError as error:
            result = {"done": False, "msg": str(error), "unreachable": isinstance(error, AnsibleConnectionFailure)}
        finally:
            turn_log.note_answer({**{key: turn[key] for key in ("stage", "number", "member")}, **options}, result)
        # The role fails later, once, and only when every member has had its turn.
        return {key: value for key, value in result.items() if key not in ("failed", "unreachable", "exception")}

    def role_options(self) -> Mapping[str, Any]:
        return self._turn_options

    def act(self, args: Result) -> Result:
        args.setdefault("member", self._task.delegate_to or self._task_vars["inventory_hostname"])
        variables = target_variables(self._task, self._task_vars)
        args.setdefault("login", caller())
        if args.get("state") in ("vacated", "claimed") and "holder" not in args:
            args["holder"] = self.variables("gpufleet_", ["holder"], variables).get("holder", caller())
        if boolean(args.get("cutover", False), strict=False):
            args = {**self.variables("", CUTOVER_OPTIONS, variables), **args}
        if prefix := args.pop("_cleanup_from", None):
            args.update(self.variables(prefix, ["cleanup"], variables))
        since = args.pop("_since", None)
        self._shown_at = time.monotonic() - REMINDER - _LONG
        with self._heartbeat(_DOING.get(args.get("state", ""), "Reading the host")):
            if "patience" in args and args.get("state") != "vacated":
                return self.run_module(args)
            return self._poll(
                args, since if since and args.get("state") in ("checked", "claimed") else time.monotonic()
            )

    def _poll(self, args: Result, start: float) -> Result:
        """A probe's clock is on the host, so a wait in slices is no longer than one wait."""
        changed, pause = False, FIRST_PAUSE
        slices = {"patience": _FIRST_SLICE} if args.get("state") in _SLICED else {}
        while True:
            result = self.run_module({**args, **slices, "waited": time.monotonic() - start})
            changed |= result.get("changed", False)
            if not result.get("pending"):
                return {**result, "changed": changed}
            self._remind(result["msg"], _SLICE)
            args = {**args, "last_wait": wait_key(result["msg"])}
            time.sleep(pause)
            pause, slices = min(2 * pause, LONGEST_PAUSE), slices and {"patience": _SLICE}

    def _remind(self, text: str, after: float) -> None:
        if time.monotonic() - self._shown_at >= after:
            self._shown_at = time.monotonic()
            self.show_progress(text)

    @contextlib.contextmanager
    def _heartbeat(self, doing: str) -> Iterator[None]:
        """For the waits inside the module, which can say nothing until it ends."""
        start, over = time.monotonic(), threading.Event()

        def beat() -> None:
            pause = _LONG
            while not over.wait(pause):
                self._remind(f"{doing}, for {span(time.monotonic() - start)} so far.", REMINDER + _LONG)
                pause = _LONG / 2

        thread = threading.Thread(target=beat)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def _role_options(plan: Result, own: Result | None) -> Result:
    """A member that runs the role has its own options. The body's units and cleanup are for such members alone."""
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
