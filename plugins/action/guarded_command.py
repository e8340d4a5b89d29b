"""Give the guarded_command module its inventory defaults and the task's environment, and hide its command."""

from __future__ import annotations

import os

from ..module_utils._core.coerce import as_mapping
from ..module_utils._core.options import ASKING_OPTIONS, GUARD_OPTIONS, HOST_OPTIONS, NOTIFY_OPTIONS, POLICY_OPTIONS
from ..module_utils._jobs.job import SECRET
from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._private import task_environment

_TO_STOP = 15  # Seconds for a job to end and report before Ansible gives up on it.


class ActionModule(FleetAction):
    MODULE = "guarded_command"
    INVENTORY = (HOST_OPTIONS, POLICY_OPTIONS, ASKING_OPTIONS, GUARD_OPTIONS, NOTIFY_OPTIONS)
    CARRIES = ("token", "lease")
    SECRET = SECRET
    ALWAYS = (("admitted", False), ("aborted", False))

    _supports_async = True

    def act(self, args: Result) -> Result:
        env = {**task_environment(self), **as_mapping("env", args.get("env"), "{MAX_JOBS: 4}", secret=True)}
        args = {"entry": os.urandom(6).hex(), **args, "env": env, "polled": True}
        if self._task.async_val:
            args.setdefault("max_runtime", max(self._task.async_val - _TO_STOP, self._task.async_val / 2))
        if self._task.check_mode:
            # The role around this task has booked no lease, so the job is judged on its own.
            args.update(wait=0, **({"lease": None} if "lease" in self.carried() else {}))
        return self.ask(args)
