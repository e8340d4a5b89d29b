"""What the first step of every role does on the controller, before anything changes."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.compat.version import LooseVersion
from ansible.release import __version__

from ..module_utils._core.errors import OptionError, Refused
from ._action import FleetAction, Result
from ._private import callers_folders, identity_of, parse_tasks, strategy_of
from ._spelling import warn_of_misspellings

_UNSYNCHRONISED = ("free", "host_pinned")
COLLECTION = os.path.realpath(os.path.join(os.path.dirname(__file__), "..", ".."))
NO_IMPORTS = "uses import_tasks, which needs ansible-core 2.19 there; use include_tasks"
_OURS = tuple(os.path.join(COLLECTION, folder, "") for folder in ("roles", "playbooks"))


class PlanAction(FleetAction):
    @property
    def task(self) -> Any:
        return self._task

    @property
    def task_vars(self) -> Result:
        return self._task_vars

    def check_not_inside(self, variable: str, refusal: str) -> None:
        if variable in self._task_vars:
            raise Refused(refusal)

    def check_lockstep(self, harm: str) -> None:
        strategy = strategy_of(self._task)
        if strategy.endswith(_UNSYNCHRONISED):
            raise OptionError("strategy", f"{strategy} would let {harm}; use linear")

    def check_not_delegated(self, what: str) -> None:
        if self._task.delegate_to:
            raise OptionError("delegate_to", f"the role works on the play's own hosts; put the {what} in the play")

    def entry(self, *parts: object) -> str:
        """Give an id that is the same on every host for this entry of the role, and new for the next."""
        return hashlib.sha256(repr((identity_of(self._task), *parts)).encode()).hexdigest()[:16]

    def check_spelling(self, role: str) -> None:
        """Warn of the role's misspelt variables.

        An argument spec rejects an unknown parameter under `roles:`, but never sees the `vars` of an include.
        """
        specs = self._loader.load_from_file(os.path.join(COLLECTION, "roles", role, "meta", "argument_specs.yml"))
        known = [name.removeprefix(f"{role}_") for name in specs["argument_specs"]["main"]["options"]]
        warn_of_misspellings(f"{role}_", known, self._task_vars)

    @contextlib.contextmanager
    def role_variables(self, role: str, names: Iterable[str]) -> Iterator[Result]:
        """Yield those of `<role>_<name>` that are set. An error in the block names the variable, not the option."""
        try:
            yield self.variables(f"{role}_", names, self._task_vars)
        except OptionError as error:
            raise OptionError(f"{role}_{error.option}", error.problem) from None

    def body(self, role: str, required: bool = True, other_files: Sequence[str] = ()) -> Result:
        """The body's role and the full paths of its files, parsed now: Ansible skips `always` on a bad include."""
        self.check_spelling(role)
        return self.find_body(role, required, other_files)

    def find_body(self, role: str, required: bool, other_files: Sequence[str] = ()) -> Result:
        given = self.variables(f"{role}_", ["tasks", "role", *other_files], self._task_vars)
        if ("tasks" in given) + ("role" in given) not in ((1,) if required else (0, 1)):
            raise OptionError("tasks", f"give either this or {role}_role")
        files = {name: self._find(name, given.get(name)) for name in ("tasks", *other_files)}
        for name, path in files.items():
            if path:
                self._parse(name, {"ansible.builtin.import_tasks": {"file": path}})
                # Older ones look for the imported file without the host's variables, and so without the plan.
                if LooseVersion(__version__) < "2.19" and _has_import(self._loader.load_from_file(path)):
                    raise OptionError(name, NO_IMPORTS)
        if "role" in given:
            self._parse("role", {"ansible.builtin.import_role": {"name": given["role"]}})
        return {**files, "role": given.get("role")}

    def _parse(self, option: str, task: Result) -> None:
        try:
            parse_tasks(self._task, self._loader, [task])
        except AnsibleError as error:
            raise OptionError(option, f"does not parse: {error}") from None

    def _find(self, option: str, name: object) -> str | None:
        """Find a file of tasks where the caller would look. Ansible would look in the collection's own role first."""
        if name is None:
            return None
        if not isinstance(name, str):
            raise OptionError(option, "must be the name of a file of tasks")
        roles = [os.path.join(path, "tasks") for path in self._task_vars.get("ansible_parent_role_paths", ())]
        playbook = self._task_vars["playbook_dir"]
        folders = dict.fromkeys([*callers_folders(self._task), *roles, playbook, os.path.join(playbook, "tasks")])
        theirs = [folder for folder in folders if not os.path.join(os.path.realpath(folder), "").startswith(_OURS)]
        # A playbook of the collection's, run by its name, has no file of the caller's to be relative to.
        theirs = theirs or [os.getcwd()]
        for folder in theirs:
            path = os.path.join(folder, os.path.expanduser(name))
            if os.path.isfile(path):
                return os.path.abspath(path)
        raise OptionError(option, f"there is no {name}" + ("" if os.path.isabs(name) else f" in {', '.join(theirs)}"))


def _has_import(tasks: Sequence[Result] | None) -> bool:
    return any(
        key.rpartition(".")[2] == "import_tasks" or (key in ("block", "rescue", "always") and _has_import(value))
        for task in tasks or ()
        for key, value in task.items()
    )
