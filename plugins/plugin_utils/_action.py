"""The base of the collection's actions: inventory defaults, and polling."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.coerce import as_list
from ..module_utils._core.errors import OptionError
from ..module_utils._core.options import Options, is_absent
from ..module_utils._core.quantities import parse_duration, span
from ..module_utils._gate.events import waiting_for
from ..module_utils._vacate.probe_options import UNIT_LISTS, WORKLOAD_LISTS
from ..module_utils._workloads.entries import parse_workloads
from ..module_utils._workloads.units import parse_units
from ._caller import caller
from ._private import connect_to_delegate, target_variables, templated
from ._spelling import warn_of_unknown_variables

Result = dict[str, Any]

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 5.0
REMINDER = 30.0


class FleetAction(ActionBase):
    """Runs the module of the same name, with the options of INVENTORY defaulted from `gpufleet_<option>`."""

    MODULE: str
    INVENTORY: tuple[Options, ...]
    CARRIES: tuple[str, ...] = ("token",)
    SECRET: tuple[str, ...] = ()  # These reach the host sealed, as the lists of workloads always do.
    ALWAYS: tuple[tuple[str, object], ...] = ()  # What the result has even when the input is bad.

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self._task_vars = task_vars or {}
        connect_to_delegate(self, self._task_vars)
        # A role passes its options on as one mapping. They outrank module_defaults, as a task's own arguments do.
        args = {**self._task.args, **self.role_options()}
        args.pop("_options", None)
        given = self.given = {name: value for name, value in args.items() if not is_absent(name, value)}
        names = [name for group in self.INVENTORY for name in group if name not in given]
        try:
            variables = target_variables(self._task, self._task_vars)
            warn_of_unknown_variables(variables)
            defaults = self.variables("gpufleet_", names, variables)
            result = self.act({**defaults, **self.carried(), **given})
        except OptionError as error:
            result = {"failed": True, "msg": str(error), "invalid_option": error.option}
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        option = result.get("invalid_option", "").partition(".")[0]
        if option in names:
            result["msg"] += f" (from the variable gpufleet_{option})"
        return {**dict(self.ALWAYS), **result}

    def role_options(self) -> Mapping[str, Any]:
        options: Mapping[str, Any] = self._task.args.get("_options") or {}
        return options

    def act(self, args: Result) -> Result:
        return self.run_module(args)

    def run_module(self, args: Mapping[str, Any]) -> Result:
        result: Result = self._execute_module(
            module_name=f"gpufleet.admission.{self.MODULE}",
            module_args={name: _without_probes(name, value) for name, value in _sealed(args, self.SECRET).items()},
            task_vars=self._task_vars,
            wrap_async=bool(self._task.async_val) and not self._connection.has_native_async,
        )
        return result

    def ask(self, args: Result) -> Result:
        """Run the module until it admits or `wait` is over, and show what is being waited for.

        The waiting is done from here, so that a controller that is interrupted is granted nothing afterwards.
        """
        left = wait = parse_duration("wait", args.get("wait", 0))
        args = with_holder({"caller": args.get("holder") or caller(), **args})
        if self._task.check_mode and self.carried() and args.get("on_refusal", "fail") == "fail":
            # The role around this task has stopped and reserved nothing, so a refusal says nothing about a real run.
            args, left = {**args, "on_refusal": "report"}, 0
        if self._task.async_val:
            return self.run_module({**args, "polled": False})
        start, pause = time.monotonic(), FIRST_PAUSE
        shown, shown_at = None, start
        result, waited = self.run_module({**args, "wait": left}), 0.0
        while result.get("waiting_may_help") and left:
            left = max(0.0, start + wait - time.monotonic())
            if result.get("reasons") != shown or time.monotonic() - shown_at >= REMINDER:
                shown, shown_at = result.get("reasons"), time.monotonic()
                self.show_progress(f"{span(left)} left: {result['msg']}")
            time.sleep(min(pause, left))
            pause = min(2 * pause, LONGEST_PAUSE)
            waited = time.monotonic() - start
            left = round(max(0.0, wait - waited), 3)
            result = self.run_module({**args, "wait": left, "last_wait": waiting_for(result)})
        return {**result, "waited": round(waited, 1)}

    def show_progress(self, text: str, who: str | None = None) -> None:
        if not self._task.no_log:
            host = who or self._task.delegate_to or self._task_vars["inventory_hostname"]
            # On stderr, since stdout belongs to the callback, which may be writing JSON.
            Display().display(f"waiting: [{host}] {text}", stderr=True)

    def carried(self) -> Result:
        """The vacate and the lease whose body this task is in. A vacate covers a pair, but a lease only one host."""
        carried = self.variables("__vacate_", ["token"], self._task_vars)
        if self._task.delegate_to in (None, self._task_vars["inventory_hostname"]):
            carried.update(self.variables("__lease_", ["lease"], self._task_vars))
        return {name: value for name, value in carried.items() if name in self.CARRIES}

    def variables(self, prefix: str, names: Iterable[str], variables: Mapping[str, Any]) -> Result:
        """The values of those of `<prefix><name>` that are set."""
        templar = self._templar.copy_with_new_env(available_variables=variables)
        values = {}
        for name in (name for name in names if prefix + name in variables):
            try:
                value = templated(templar, variables[prefix + name], variables)
            except AnsibleError as error:
                raise OptionError(name, f"could not be evaluated: {error}") from None
            if not is_absent(name, value):
                values[name] = value
        return values


def _without_probes(name: str, value: object) -> object:
    """Take each unit's own `ready` out. It can hold secrets, and so reaches a host only sealed, for a vacate."""
    if name not in UNIT_LISTS:
        return value
    parse_units(name, value)  # Or a misspelt key would take its secrets along, into the host's journal.
    return [
        {key: item for key, item in entry.items() if key != "ready"} if isinstance(entry, Mapping) else entry
        for entry in as_list(name, value)
    ]


def with_holder(args: Mapping[str, Any]) -> Result:
    return {"holder": args.get("subject") or caller(), **args}


def _sealed(args: Mapping[str, Any], secret: Iterable[str]) -> Result:
    """Seal these options into one hidden string. Ansible's no_log would blank each of their values in the result."""
    secrets = {name: args[name] for name in (*secret, "notify") if name in args}
    secrets.update({name: _checked_workloads(name, args[name]) for name in WORKLOAD_LISTS if name in args})
    rest = {name: value for name, value in args.items() if name not in secrets}
    return {**rest, "sealed": json.dumps(secrets, default=str)} if secrets else rest


def _checked_workloads(name: str, value: object) -> object:
    """Parse and check a list of workloads on the controller.

    Ad hoc and in an INI inventory, people type `[{container: vllm}]` as one string. A host cannot parse YAML.
    """
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            value = yaml.safe_load(str(value))
        except yaml.YAMLError:
            raise OptionError(name, "starts like a list or a mapping, but is not valid YAML or JSON") from None
    parse_workloads(name, value)
    return value
