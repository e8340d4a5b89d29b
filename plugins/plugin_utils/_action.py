"""The base of the collection's actions: inventory defaults, and polling."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._model.errors import OptionError
from ..module_utils._model.options import NEED_OPTIONS, Options
from ..module_utils._model.quantities import span
from ._private import target_variables, templated

Result = dict[str, Any]

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0
_REMINDER = 30.0


class FleetAction(ActionBase):
    """Runs the module of the same name, with the options of INVENTORY defaulted from `gpufleet_<option>`."""

    MODULE: str
    INVENTORY: tuple[Options, ...]
    ALWAYS: tuple[tuple[str, object], ...] = ()  # What the result has even when the input is bad.

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self._task_vars = task_vars or {}
        given = {name: value for name, value in self._task.args.items() if not _is_absent(name, value)}
        names = [name for group in self.INVENTORY for name in group if name not in given]
        try:
            defaults = self.variables("gpufleet_", names, target_variables(self._task, self._task_vars))
            result = self.act({**defaults, **self.carried_token(), **given})
        except OptionError as error:
            result = {"failed": True, "msg": str(error), "invalid_option": error.option}
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        option = result.get("invalid_option", "").partition(".")[0]
        if option in names:
            result["msg"] += f" (from the variable gpufleet_{option})"
        return {**dict(self.ALWAYS), **result}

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

    def carried_token(self) -> Result:
        """The token of the vacate whose body this task is in. It is the play host's, also under delegation."""
        return self.variables("__vacate_", ["token"], self._task_vars)

    def variables(self, prefix: str, names: Iterable[str], variables: Mapping[str, Any]) -> Result:
        """The values of those of `<prefix><name>` that are set."""
        templar = self._templar.copy_with_new_env(available_variables=variables)
        values = {}
        for name in (name for name in names if prefix + name in variables):
            try:
                value = templated(templar, variables[prefix + name], variables)
            except AnsibleError as error:
                raise OptionError(name, f"could not be evaluated: {error}") from None
            if not _is_absent(name, value):
                values[name] = value
        return values


def _is_absent(name: str, value: object) -> bool:
    """An empty `units` must not blind the gate by hiding the inventory's, nor an empty need pass for none.

    ansible-core 2.16 renders null as an empty string, and so does a shell an unset variable.
    """
    return value is None or (isinstance(value, str) and not value.strip() and name not in NEED_OPTIONS)
