"""The base of the collection's actions: inventory defaults, and polling."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._model.errors import OptionError
from ..module_utils._model.options import Options
from ..module_utils._model.quantities import span
from ._private import target_variables

Result = dict[str, Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0
_REMINDER = 30.0


class FleetAction(ActionBase):
    """Runs the module of the same name, with the options of INVENTORY defaulted from `gpufleet_<option>`."""

    MODULE: str
    INVENTORY: tuple[Options, ...]

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self._task_vars = task_vars or {}
        # A null argument counts as absent, so that `units: "{{ maybe | default(none) }}"` cannot blind the gate.
        given = {name: value for name, value in self._task.args.items() if value is not None}
        names = [name for group in self.INVENTORY for name in group if name not in given]
        try:
            result = self.act({**self._inventory_defaults(names), **given})
        except OptionError as error:
            result = {"failed": True, "msg": str(error), "invalid_option": error.option}
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        option = result.get("invalid_option", "").partition(".")[0]
        if option in names:
            result["msg"] += f" (from the variable gpufleet_{option})"
        return result

    def act(self, args: Result) -> Result:
        return self.run_module(args)

    def run_module(self, args: Mapping[str, Any]) -> Result:
        result: Result = self._execute_module(
            module_name=f"gpufleet.admission.{self.MODULE}",
            module_args=dict(args),
            task_vars=self._task_vars,
            wrap_async=bool(self._task.async_val) and not self._connection.has_native_async,
        )
        return result

    def poll(self, args: Result, seconds: float, keep_waiting: Callable[[Result], bool]) -> Result:
        """Run the module until `keep_waiting` says no or the time is up, and show what is being waited for."""
        start, pause = time.monotonic(), _FIRST_PAUSE
        shown, shown_at = None, start
        result, attempts = self.run_module(args), 1
        while keep_waiting(result) and (left := start + seconds - time.monotonic()) > 0:
            if result.get("reasons") != shown or time.monotonic() - shown_at >= _REMINDER:
                shown, shown_at = result.get("reasons"), time.monotonic()
                self.show_progress(f"{span(left)} left: {result['msg']}")
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
            result, attempts = self.run_module(args), attempts + 1
        return {**result, "waited": round(time.monotonic() - start, 1) if attempts > 1 else 0}

    def show_progress(self, text: str) -> None:
        if not self._task.no_log:
            host = self._task.delegate_to or self._task_vars["inventory_hostname"]
            # On stderr, since stdout belongs to the callback, which may be writing JSON.
            Display().display(f"waiting: [{host}] {text}", stderr=True)

    def _inventory_defaults(self, names: list[str]) -> Result:
        variables = target_variables(self._task, self._task_vars)
        templar = self._templar.copy_with_new_env(available_variables=variables)
        defaults = {}
        for name in names:
            try:
                value = templar.template(variables.get(f"gpufleet_{name}"))
            except AnsibleError as error:
                raise OptionError(name, f"could not be evaluated: {error}") from None
            if value is not None:
                defaults[name] = value
        return defaults
