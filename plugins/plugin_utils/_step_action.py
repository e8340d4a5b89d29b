"""Taking one step of a vacate on one member: its inventory defaults, the polling, and the progress that is shown."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from ..module_utils._core.options import HOST_OPTIONS, NEED_OPTIONS, NOTIFY_OPTIONS, SUBJECT_OPTIONS, WATCH_OPTIONS
from ..module_utils._core.quantities import span
from ..module_utils._vacate.options import MEMBER_OPTIONS, SEALED
from ..module_utils._vacate.steps import STEPS, VACATE
from ._action import FIRST_PAUSE, LONGEST_PAUSE, REMINDER, FleetAction, Result
from ._caller import caller
from ._private import target_variables

_FIRST_SLICE, _SLICE = 5, 25
_LONG = 10.0  # A call that takes longer says that it is still at work.


class StepAction(FleetAction):
    MODULE = "_vacate_step"
    INVENTORY = (HOST_OPTIONS, SUBJECT_OPTIONS, NEED_OPTIONS, MEMBER_OPTIONS, WATCH_OPTIONS, NOTIFY_OPTIONS)
    SECRET = SEALED
    ALWAYS = (("done", False),)

    def take_step(self, args: Result, since: float | None = None) -> Result:
        """Run the module until the step is over. `since` is when a pair's one wait for its claim began."""
        step = STEPS[args["state"]]
        own = {"member": self._task.delegate_to or self._task_vars["inventory_hostname"], "login": caller()}
        if args["state"] == VACATE:
            variables = target_variables(self._task, self._task_vars)
            own["holder"] = self.variables("gpufleet_", ["holder"], variables).get("holder", caller())
        self._shown_at = time.monotonic() - REMINDER - _LONG
        with self._heartbeat(step.doing):
            if "patience" in args and step.is_back:
                return self.run_module({**own, **args})
            return self._poll({**own, **args}, since if since and step.up_to_the_claim else time.monotonic())

    def _poll(self, args: Result, start: float) -> Result:
        """Ask again while the step is pending. A probe's clock is on the host, so the slices add up to one wait."""
        changed, pause = False, FIRST_PAUSE
        slices = {"patience": _FIRST_SLICE} if STEPS[args["state"]].is_sliced else {}
        while True:
            result = self.run_module({**args, **slices, "waited": time.monotonic() - start})
            changed |= result.get("changed", False)
            if not result.get("pending"):
                return {**result, "changed": changed}
            self._remind(result["msg"], _SLICE)
            args = {**args, "last_wait": result.get("waits_for")}
            time.sleep(pause)
            pause, slices = min(2 * pause, LONGEST_PAUSE), slices and {"patience": _SLICE}

    def _remind(self, text: str, after: float) -> None:
        if time.monotonic() - self._shown_at >= after:
            self._shown_at = time.monotonic()
            self.show_progress(text)

    @contextlib.contextmanager
    def _heartbeat(self, doing: str) -> Iterator[None]:
        """Show progress during the waits inside the module, which can say nothing until it ends."""
        start, over = time.monotonic(), threading.Event()

        def beat() -> None:
            pause = _LONG
            while not over.wait(pause):
                self._remind(f"{doing}, for {span(time.monotonic() - start)} so far.", REMINDER + _LONG)
                pause = _LONG / 2

        thread = threading.Thread(target=beat)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
