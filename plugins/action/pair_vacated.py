"""Give the pair_vacated module its inventory defaults, and show progress while anything is awaited."""

from __future__ import annotations

import time

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._model.bracket import CUTOVER_OPTIONS, MEMBER_OPTIONS, SEALED
from ..module_utils._model.options import HOST_OPTIONS, NEED_OPTIONS, SUBJECT_OPTIONS
from ..plugin_utils._action import FIRST_PAUSE, LONGEST_PAUSE, REMINDER, FleetAction, Result, sealed
from ..plugin_utils._caller import caller
from ..plugin_utils._private import target_variables

_FIRST_SLICE, _SLICE = 5, 30


class ActionModule(FleetAction):
    MODULE = "pair_vacated"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, MEMBER_OPTIONS)
    ALWAYS = (("done", False),)

    def act(self, args: Result) -> Result:
        args.setdefault("member", self._task.delegate_to or self._task_vars["inventory_hostname"])
        variables = target_variables(self._task, self._task_vars)
        args.setdefault("login", caller())
        if args.get("state") in ("vacated", "claimed") and "holder" not in args:
            args["holder"] = self.variables("gpufleet_", ["holder"], variables).get("holder", caller())
        if boolean(args.get("cutover", False), strict=False):
            args = {**self.variables("", CUTOVER_OPTIONS, variables), **args}
        args = sealed(args, SEALED)
        return self.run_module(args) if "patience" in args and args.get("state") != "vacated" else self._poll(args)

    def _poll(self, args: Result) -> Result:
        """A probe's clock is on the host, so a wait in slices is no longer than one wait."""
        start = time.monotonic()
        if args.get("state") in ("checked", "claimed") and "members" in args:
            start = self._task_vars.get("__vacate_plan", {}).get("since", start)  # The whole pair has one wait.
        changed, pause, shown_at = False, FIRST_PAUSE, -REMINDER
        slices = {"patience": _FIRST_SLICE} if args.get("state") in ("restored", "proven", "started", "tried") else {}
        while True:
            result = self.run_module({**args, **slices, "waited": time.monotonic() - start})
            changed |= result.get("changed", False)
            if not result.get("pending"):
                return {**result, "changed": changed}
            if time.monotonic() - shown_at >= REMINDER:
                shown_at = time.monotonic()
                self.show_progress(result["msg"])
            time.sleep(pause)
            pause, slices = min(2 * pause, LONGEST_PAUSE), slices and {"patience": _SLICE}
