"""What every step of a vacate works with, whether a module or the host itself takes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._core.coerce import as_bool
from .._core.errors import ReadError
from .._core.options import with_defaults
from .._gate.reclaim import Reclaimer
from .._options.request import parse_request
from .._options.settings import Settings, parse_settings
from .._state.record import Record
from .._workloads.registry import Workloads
from .._workloads.tools import Tools
from .._workloads.units import UnitName
from .options import MEMBER_OPTIONS, parse_vacate_options
from .plan_file import load_plan, store_plan
from .store import RecordStore


class VacateContext:
    def __init__(self, store: RecordStore, options: Mapping[str, Any]) -> None:
        self.store = store
        self.machine = store.machine
        self.options = options
        self.warnings: list[str] = []
        self._use(parse_settings(options)._replace(model=options.get("model")))
        self.request = parse_request(options)
        self.asked = parse_vacate_options(options)
        self.plan = self.asked.plan  # The caller's own, until `follow` joins it to a record's.
        self.deferred = False  # Whether units were left for a call that awaits their own probes.

    def follow(self, record: Record, going_back: bool) -> None:
        """Take up the record's plan. On the way down it is still the caller who says what is to stop."""
        self.plan = load_plan(self.machine, record, self.asked.plan.options)
        settings = self.plan.settings._replace(owned_by=self.settings.owned_by)
        if not going_back:
            settings = self.settings._replace(definitions=settings.definitions)
        bystanders = record.bystanders if record.opened_boot == self.machine.boot_id() else ()
        settings = settings._replace(bystanders=bystanders)
        if settings != self.settings:
            self._use(settings)

    def store_plan(self, record: Record, undoing: str) -> Record:
        """Store the plan, with the caller's option that undoes what comes next. Returns the record to save."""
        lost = load_plan(self.machine, record, {}).lost
        self.warnings += [
            f"The stored {key} is lost, since {cause}. Only this call's counts." for key, cause in lost.items()
        ]
        return store_plan(self.machine, record, self.plan, {undoing: self.options.get(undoing)})

    def stop_quietly(self, units: Iterable[UnitName], why: str) -> None:
        """Stop those that are up. A failure is only a warning, since it must not keep the serving units down."""
        for unit, status in self.workloads.status(units).items():
            try:
                if not status.is_down:
                    self.workloads.stop([unit], self.plan.stop_timeout)
            except ReadError as error:
                self.warnings.append(f"{unit.title}, which {why}, did not stop: {error}")

    def _use(self, settings: Settings) -> None:
        self.settings = settings
        keeps_copies = as_bool("keep_copy", with_defaults(self.options, MEMBER_OPTIONS)["keep_copy"])
        self.workloads = Workloads(
            Tools(self.machine, settings.read_timeout, settings.definitions, self.warnings, keeps_copies)
        )
        self.reclaimer = Reclaimer(self.machine, settings, self.warnings)
