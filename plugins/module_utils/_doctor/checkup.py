"""The doctor's checks, in the order of its report.

What makes a problem: a GPU that has failed, is in MIG mode or is prohibited; sources that differ in the same way three
times running; a systemd that does not run or answer; saved settings or a host that cannot be read; and an obstacle to a
vacate that waiting would not remove. A Docker that is down is not started.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .._core.options import with_defaults
from .._gate import messages
from .._options.settings import parse_settings
from .._os.machine import Machine
from .._slurm.reader import read_with_slurm
from . import hardware, software
from .allocation import check_allocation, parse_allocation_options, refusal
from .findings import PROBLEM, SKIPPED, Finding, sentence
from .killers import find_killers
from .obstacles import find_obstacles, vacate_context
from .options import DOCTOR_OPTIONS, INVENTORY_OPTIONS
from .sources import compare_sources


def check_up(
    machine: Machine,
    given: Mapping[str, Any],
    settings_error: ReadError | None = None,
    only_gpus: bool = False,
    check_mode: bool = False,
) -> list[Finding]:
    """Run the checks and return their findings. It never raises for the host's sake.

    `settings_error` is why the host's settings could not be read. Its workloads are then unknown, so it is not vacant.
    `only_gpus` leaves out the checks that need systemd.
    """
    options = with_defaults(given, DOCTOR_OPTIONS, INVENTORY_OPTIONS)
    settings, asked = parse_settings(options), parse_allocation_options(options)
    context = vacate_context(machine, options)
    reading = read_with_slurm(machine, settings)
    findings = [
        software.of_system(machine),
        hardware.of_driver(machine.read_optional(hardware.DRIVER_VERSION)),
        *hardware.of_gpus(reading, settings),
        *(compare_sources(machine, settings) if settings.gpu_check != "none" and reading.gpus != () else ()),
        *hardware.of_memory(reading, settings),
    ]
    if not only_gpus:
        findings += [software.of_python(machine, settings), software.of_systemd(machine, settings.read_timeout)]
        findings += software.of_engines(machine, settings.read_timeout)
        findings += [software.of_watcher(machine, reading), *find_killers(machine, reading, settings.read_timeout)]
    if settings_error:
        msg = sentence(
            f"Neither a gate nor a vacate was judged, since this host's settings are unknown: {settings_error}"
        )
        findings.append(Finding("settings", PROBLEM, "not_read", msg, {"cause": settings_error.cause}))
    else:
        findings.append(hardware.of_reading(reading, settings))
        findings += [] if only_gpus else find_obstacles(context, reading)
    if not options["allocate"]:
        return [
            *findings,
            Finding("allocation", SKIPPED, "not_asked", "No memory was held, since that was not asked for."),
        ]
    if check_mode:
        return [*findings, Finding("allocation", SKIPPED, "check_mode", "No memory is held in check mode.")]
    if settings_error:
        return [*findings, refusal("not_vacant", messages.not_read(settings_error.cause), verdict="not_read")]
    return [*findings, *check_allocation(machine, settings, asked)]
