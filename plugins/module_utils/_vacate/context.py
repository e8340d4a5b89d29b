"""What every step of a vacate works with, whether a module or the host itself takes it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.coerce import Argv
from .._core.errors import OptionError, ReadError, Refused
from .._gate.reclaim import Reclaimer
from .._leases.ending import end_leases_of_vacate
from .._leases.job_units import stop_jobs
from .._leases.store import LedgerStore
from .._options.request import parse_request
from .._options.settings import parse_settings
from .._os.cgroups import services_after
from .._state.job_names import JOB_PREFIX
from .._state.record import Record
from .._workloads.registry import Workloads
from .._workloads.tools import Tools
from .._workloads.units import UnitName
from .options import VacateOptions, parse_vacate_options
from .restore_unit import RestoreUnit
from .store import RecordStore

_LEDGER_WITHIN = 5.0  # A process that is stopped with the ledger's lock must not keep the units down.


class VacateContext:
    """What fails in here becomes a warning, as none of it may keep the serving units down."""

    def __init__(self, store: RecordStore, options: Mapping[str, Any]) -> None:
        self.store = store
        self.machine = store.machine
        self.options = options
        self.warnings: list[str] = []
        settings = parse_settings(options)
        self._definitions = dict(settings.definitions)
        self.settings = settings._replace(definitions=self._definitions)
        self.workloads = Workloads(Tools(store.machine, settings.read_timeout, self._definitions, self.warnings))
        self.request = parse_request(options)
        self.asked = parse_vacate_options(options)
        self.awaits_units = bool(options.get("await_units"))
        self.deferred = False  # Whether units were left for a call that awaits their own probes.
        self.reclaimer = Reclaimer(store.machine, self.settings, self.warnings)

    def kept(self, record: Record) -> VacateOptions:
        """What was asked for when the host was claimed."""
        try:
            return parse_vacate_options(RestoreUnit(self.machine, record.token).kept_options())
        except OptionError:
            return parse_vacate_options({})

    def recall(self, record: Record) -> None:
        """Take the entries that the host was claimed with. The caller's own `start` comes first, as a correction."""
        with contextlib.suppress(OptionError):
            kept = parse_settings(RestoreUnit(self.machine, record.token).kept_options()).definitions
            given = {unit for unit, definition in self._definitions.items() if definition.start}
            self._definitions.update({unit: definition for unit, definition in kept.items() if unit not in given})

    def end_work(self, record: Record) -> None:
        self._end_leases(record.token)
        if record.has_work:
            self.stop_quietly(record.helpers, "was started for the body")
            self.run_quietly(self.kept(record).cleanup, "cleanup")

    def _end_leases(self, token: str) -> None:
        try:
            ledger = LedgerStore(self.machine, _LEDGER_WITHIN).amend(
                lambda ledger, now: end_leases_of_vacate(ledger, now, token)
            )[1]
            jobs = [job.id for lease in ledger.leases if lease.token == token for job in lease.jobs]
        except (OSError, ReadError, Refused) as error:
            self.warnings.append(f"The leases of the body could not be ended: {error}")
            jobs = services_after(
                self.machine, JOB_PREFIX
            )  # No other can have been granted while the host was claimed.
        stop_jobs(self.machine, jobs, block=True)

    def stop_quietly(self, units: Iterable[UnitName], why: str) -> None:
        for unit, status in self.workloads.status(units).items():
            try:
                if not status.is_down:
                    self.workloads.stop([unit], self.asked.stop_timeout)
            except ReadError as error:
                self.warnings.append(f"{unit.title}, which {why}, did not stop: {error}")

    def run_quietly(self, commands: Sequence[Argv], kind: str) -> None:
        for argv in commands:
            try:
                code = self.machine.run(argv, self.asked.settle_timeout).code
                if code:
                    self.warnings.append(f"The {kind} command {argv[0]} exited {code}.")
            except ReadError as error:
                self.warnings.append(f"The {kind} command {error}.")
