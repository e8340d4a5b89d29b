"""gpufleet restore"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .._core.options import HOST_OPTIONS, Options
from .._core.quantities import counted
from .._core.text import printable
from .._jobs.queue.requests import count_vacating
from .._state.record_file import VACATES
from .._vacate.dispatcher import StepDispatcher
from .._vacate.steps import RESTORE
from .console import report, warn
from .saved import read_saved
from .vacate_code import VACATE_CODE
from .vacating import as_root

RESTORE_FLAGS: Options = {
    "steal": {"type": "bool"},
    "force": {"type": "bool"},
    "token": {"type": "str"},
    "holder": {"type": "str"},
    **HOST_OPTIONS,
}
_SLICE = 30


def restore(options: Mapping[str, Any]) -> int:
    machine = as_root("restore")
    try:
        options = {**read_saved(machine), **options}
    except ReadError as error:
        warn(f"warning: Going on with the options that the vacate stored, since {error}.")
    record = VACATES.read(machine).record
    if record and record.start_order[1:] and not options["json"]:
        warn(f"This restores only this host. Its pair starts in the order {', '.join(record.start_order)}.")
        if record.fence:
            warn("If this host starts a peer's workload, begin the peer's restore first, or its fence will stop that.")
    if waiting := count_vacating(machine):
        warn(f"warning: The queue will stop the model again for {counted(waiting, 'job')}, unless you cancel that.")
    step = {
        **{name: options.get(name) for name in (*HOST_OPTIONS, "force", "token")},
        "state": RESTORE,
        "any_token": True,
        "holder": None if options.get("steal") else options.get("holder") or options["caller"],
        "login": options["caller"],
        "patience": _SLICE,
    }
    while (result := StepDispatcher(machine, step, VACATE_CODE.keeper).call(check_mode=False))["pending"]:
        warn(f"waiting: {result['msg']}")
    own = {name: value for name, value in result.items() if name not in ("ansible_facts", "diff", "pending")}
    report(own, options["json"], "\n".join(map(printable, result["msg"].split("\n"))))
    return 0 if result["done"] else 1
