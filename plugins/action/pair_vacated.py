"""Give the pair_vacated module its inventory defaults, and show progress while a probe is awaited."""

from __future__ import annotations

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._model.bracket import CUTOVER_OPTIONS, MEMBER_OPTIONS, SEALED
from ..module_utils._model.options import HOST_OPTIONS, NEED_OPTIONS, SUBJECT_OPTIONS
from ..plugin_utils._action import FleetAction, Result, sealed
from ..plugin_utils._caller import caller
from ..plugin_utils._private import target_variables

_FIRST_SLICE, _SLICE = 5, 30


class ActionModule(FleetAction):
    MODULE = "pair_vacated"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, MEMBER_OPTIONS)
    ALWAYS = (("done", False),)

    def act(self, args: Result) -> Result:
        args.setdefault("member", self._task.delegate_to or self._task_vars["inventory_hostname"])
        if args.get("state") in ("vacated", "claimed"):
            args.setdefault("holder", caller())
        if boolean(args.get("cutover", False), strict=False):
            args = {**self.variables("", CUTOVER_OPTIONS, target_variables(self._task, self._task_vars)), **args}
        args = sealed(args, SEALED)
        if args.get("state") not in ("restored", "proven") or "patience" in args:
            return self.run_module(args)
        # The probe's clock is in the record, so a wait in slices is no longer than one wait.
        result = self.run_module({**args, "patience": _FIRST_SLICE})
        changed = result.get("changed", False)
        while result.get("pending"):
            self.show_progress(result["msg"])
            result = self.run_module({**args, "patience": _SLICE})
        return {**result, "changed": changed or result.get("changed", False)}
