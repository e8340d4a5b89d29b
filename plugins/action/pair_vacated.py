"""Vacate or restore one host: check the task's options, and take the step that its `state` names."""

from __future__ import annotations

from ..module_utils._core.errors import OptionError
from ..module_utils._vacate.options import PUBLIC_OPTIONS
from ..module_utils._vacate.steps import PUBLIC
from ..plugin_utils._action import Result
from ..plugin_utils._step_action import StepAction

_FOR_THE_ROLES = ("committed", "deferred", "has_room", "is_busy", "last_start", "outcome", "waits_for")


class ActionModule(StepAction):
    def act(self, args: Result) -> Result:
        if unknown := [name for name in args if name not in PUBLIC_OPTIONS]:
            raise OptionError(
                unknown[0], f"is not an option of pair_vacated, which takes {', '.join(sorted(PUBLIC_OPTIONS))}"
            )
        if args.get("state") not in PUBLIC:
            raise OptionError("state", f"must be one of {', '.join(PUBLIC)}")
        return {key: value for key, value in self.take_step(args).items() if key not in _FOR_THE_ROLES}
