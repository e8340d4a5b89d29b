"""Whatever would make a vacate of this host refuse now, found by the vacate's own checks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError, Refused
from .._gate import messages
from .._gate.reading import Reading
from .._os.machine import Machine
from .._state.state_file import FOLDER, RUN_FOLDER
from .._vacate import slurm
from .._vacate.context import VacateContext
from .._vacate.errors import Busy
from .._vacate.preflight import NOWHERE
from .._vacate.result import listed
from .._vacate.store import RecordStore
from .._vacate.vacate import Place, Vacate
from .._workloads.systemd.own_unit import UNITS_FOLDER
from .findings import OK, PROBLEM, WARNING, Finding


def vacate_context(machine: Machine, options: Mapping[str, Any]) -> VacateContext:
    """Make the context of a new vacate by the host's owner. Raises OptionError where a vacate would."""
    return VacateContext(RecordStore(machine), {**options, "subject": options.get("owned_by"), "token": None})


def find_obstacles(context: VacateContext, reading: Reading) -> list[Finding]:
    """Find what would stop a vacate. What passes by itself is a warning, and what somebody has to mend is a problem."""
    findings = _unwritable(context.machine)
    if reading.slurm_jobs:
        findings.append(Finding("vacate", WARNING, "slurm_jobs", str(slurm.in_the_way(reading.slurm_jobs))))
    try:
        record = Vacate(context, os.urandom(8).hex(), Place()).preview(NOWHERE)[0]
    except Busy as error:
        return [*findings, _busy(error, context)]
    except Refused as error:
        return [*findings, Finding("vacate", PROBLEM, "refused", str(error), {"cause": str(error)})]
    except ReadError as error:
        return [
            *findings,
            Finding("vacate", PROBLEM, "not_read", messages.not_read(error.cause), {"cause": error.cause}),
        ]
    units = [each.unit for each in record.units]
    msg = f"A vacate would stop {listed(units)}." if units else "A vacate would have nothing to stop."
    if context.machine.uid() != 0:
        msg += " It needs root, without which its folders were not checked."
    warnings = [Finding("vacate", WARNING, "caveat", text) for text in dict.fromkeys(context.warnings)]
    return [*(findings or [Finding("vacate", OK, "possible", msg, {"workloads": len(units)})]), *warnings]


def _busy(error: Busy, context: VacateContext) -> Finding:
    if not error.waits_unasked:
        return Finding("vacate", WARNING, "open" if context.store.state.record else "leased", str(error))
    of_peer = " That is no obstacle if the stop of a peer ends it." if context.options.get("after_a_peer") else ""
    return Finding("vacate", WARNING, "occupied", f"{error}{of_peer}")


def _unwritable(machine: Machine) -> list[Finding]:
    folders = (FOLDER, RUN_FOLDER, UNITS_FOLDER) if machine.uid() == 0 else ()
    return [
        Finding("vacate", PROBLEM, "unwritable", f"A vacate writes to {folder}, which is read-only or full.")
        for folder in folders
        if not machine.can_write_in(folder)
    ]
