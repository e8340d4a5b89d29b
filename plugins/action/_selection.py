"""Fail a playbook of the collection where its target, --limit or the tags leave it nothing to do."""

from __future__ import annotations

import os

from ..plugin_utils._action import FleetAction, Result
from ..plugin_utils._plan import COLLECTION
from ..plugin_utils._private import playbooks_named

_UNTAGGED = {"all", "untagged"}  # The words that stand for a task with no tag.


class ActionModule(FleetAction):
    INVENTORY = ()

    def act(self, args: Result) -> Result:
        why = self._why_no_host(args.get("target"), args["matches"]) if "matches" in args else self._why_no_task()
        return {"failed": True, "msg": why} if why else {"skipped": True}

    def _why_no_host(self, target: str | None, matches: list[str]) -> str | None:
        if not target:
            return "target: is needed, as in -e target=spark-1"
        if not matches:
            return f"target: {target} matches no host" if "target" in self._task_vars else "The inventory has no host."
        if _is_run_by_name() and not set(matches) & set(self._task_vars["ansible_play_hosts_all"]):
            return f"--limit {self._task_vars.get('ansible_limit')} leaves no host of the target {target}"
        return None

    def _why_no_task(self) -> str | None:
        run, skip = (set(self._task_vars[f"ansible_{name}_tags"]) for name in ("run", "skip"))
        if not _is_run_by_name() or (run & _UNTAGGED and not skip & _UNTAGGED):
            return None
        flag, tags = ("--skip-tags", skip) if skip & _UNTAGGED else ("--tags", run)
        remedy = "leave it out" if skip & _UNTAGGED else "leave it out, or add untagged to it"
        return f"{flag} {','.join(sorted(tags))} skips the playbook's own steps, which have no tags; {remedy}"


def _is_run_by_name() -> bool:
    """Tell whether the command line names our playbook. One that imports it may well be told to pass over it."""
    ours = ("gpufleet.admission.", os.path.join(COLLECTION, "playbooks", ""))
    return all(name.startswith(ours) or os.path.realpath(name).startswith(ours) for name in playbooks_named())
