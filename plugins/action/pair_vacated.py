"""Give the pair_vacated module its inventory defaults, and show progress while a probe is awaited."""

from __future__ import annotations

from ..module_utils._model.bracket import MEMBER_OPTIONS
from ..module_utils._model.options import HOST_OPTIONS, NEED_OPTIONS, SUBJECT_OPTIONS
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._caller import caller

_FIRST_SLICE, _SLICE = 5, 30


class ActionModule(FleetAction):
    MODULE = "pair_vacated"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, MEMBER_OPTIONS)
    ALWAYS = (("done", False),)

    def act(self, args: Result) -> Result:
        args.setdefault("member", self._task.delegate_to or self._task_vars["inventory_hostname"])
        if args.get("state") in ("vacated", "claimed"):
            args.setdefault("holder", caller())
        if args.get("state") != "restored" or "patience" in args:
            return self.run_module(args)
        # The probe's clock is in the record, so a wait in slices is no longer than one wait.
        result = self.run_module({**args, "patience": _FIRST_SLICE})
        changed = result.get("changed", False)
        while result.get("pending"):
            self.show_progress(result["msg"])
            result = self.run_module({**args, "patience": _SLICE})
        return {**result, "changed": changed or result.get("changed", False)}
