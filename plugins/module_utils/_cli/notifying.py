"""Setting notifications up around a module's own work. Few calls have the option, so its code is loaded only then."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._core.errors import OptionError
from .._os.machine import Machine
from .._vacate.standing import THE_WATCHDOG

Body = Callable[[Mapping[str, Any], bool], dict[str, Any]]


def with_notifications(body: Body, is_a_change: bool = False) -> Body:
    """Set them up first, so that the work itself can be told of. Only a role that installs reports that as a change.

    Without the option all stays as it is, since the caller may lack the inventory.
    """

    def run(options: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
        if options["notify"] is None or (options.get("state") == "absent" and not is_a_change):
            return body(options, check_mode)
        from .._notify.service import Notifier
        from .bundle import bundle
        from .notify import main

        try:
            notifier = Notifier(Machine(), options, lambda: bundle(main))
            has_changed, warnings = notifier.set_up(check_mode) and is_a_change, notifier.warnings
        except OptionError as error:
            if check_mode or options.get("holder") != THE_WATCHDOG:
                raise
            # With nobody present, a typo must not end the healing.
            has_changed, warnings = False, [f"gpufleet_{error}"]
        result = body(options, check_mode)
        warnings = [*warnings, *result.get("warnings", ())]
        return {**result, "changed": result.get("changed", False) or has_changed, "warnings": warnings}

    return run
