"""The fence's own process. While it lives the barrier stands, so it ends whenever it is in doubt of the collection.

The fence takes no lock and never writes the record. It keeps extending its own start timeout, so systemd ends it if its
process hangs.

The restore lifts every member's fence once all have room, and before any starts. If one has no room, all are fenced
again. At a boot, enabled units wait for the memory guard, and the boot still completes. A record that an older release
opened without a fence gains none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._core.errors import ReadError
from ..._gate.events import Event
from ..._gate.host import read_host
from ..._options.settings import Settings
from ..._os.machine import Machine
from ..._state.record import Record
from ..._workloads.readers import unit_readers
from ..._workloads.registry import Workloads
from ..._workloads.runtime import STANDS_FOR
from ..._workloads.tools import Tools
from ..._workloads.units import ServingUnit, UnitName, definition_of, is_up
from ..context import VacateContext
from ..events import THE_HOST, of_record
from ..plan_file import load_plan
from ..store import LastKnownStore
from .files import FenceFiles

_POLL, _BETWEEN_SWEEPS, _AFTER_A_FAILURE = 0.25, 1.0, 10.0


class FenceWatch:
    """A barrier's watch on the fence. Only the system's first barrier `works`. The others have only to stay alive."""

    def __init__(self, machine: Machine, token: str, log: Callable[[str], None], works: bool = True) -> None:
        self._machine, self._token, self._log, self._works = machine, token, log, works
        self._store, self._files = LastKnownStore(machine, log), FenceFiles(machine, token)
        self._barrier = VacateContext(self._store, {}).workloads.barrier(token)
        self._began = self._silent_since = machine.uptime()
        self._next_sweep = 0.0
        self._seen: set[object] = set()  # The managers that have answered once.
        self._known: tuple[Settings, Workloads] | None = None  # As of the last sweep.
        self._on_gpus_at_stop: dict[UnitName, set[int]] = {}

    def run(self) -> None:
        while self.tick():
            self._machine.sleep(_POLL)
        self._machine.notify("READY=1")  # Its start ends, and not as a failure.

    def tick(self) -> bool:
        """Do one round of the watch, and tell whether the fence is to stand."""
        record = self._standing()
        if record is None or record.fence is None:
            return False
        if self._works and self._sweeps(record):
            self._kill_on_sight(record, record.fence.units)
        if self._works:
            self._turn_back(record, record.fence.parts)
        self._machine.notify(f"STATUS=The fence stands.\nEXTEND_TIMEOUT_USEC={int(STANDS_FOR * 1e6)}")
        if self._works and self._sweeps(record) and self._machine.uptime() >= self._next_sweep:
            self._sweep(record, record.fence.units)
        return True

    def _standing(self) -> Record | None:
        try:
            record = self._store.load().record
        except ReadError as error:
            self._gives_way(None, f"The fence gives way: {error}.")
            return None
        self._silent_since = max(self._began, self._files.silent_since() or self._silent_since)
        if self._machine.uptime() - self._silent_since >= STANDS_FOR:
            self._gives_way(record, "The fence gives way, since the restore unit has been silent for five minutes.")
            return None
        is_ours = record and record.token == self._token and not self._store.gone
        return record if record and is_ours and record.is_fenced(self._machine.boot_id()) else None

    def _gives_way(self, record: Record | None, msg: str) -> None:
        reason = record.reason if record else None
        self._machine.log(Event("fence", msg, THE_HOST, reason=reason, is_trouble=True).entry())

    def _sweeps(self, record: Record | None) -> bool:
        return bool(record and record.is_swept(self._machine.boot_id()))

    def _has_booted(self, record: Record) -> bool:
        return record.opened_boot != self._machine.boot_id()

    def _turn_back(self, record: Record, parts: Sequence[Sequence[UnitName]]) -> None:
        for user, waiting in self._barrier.turn_back(parts, keep_up=True).items():
            by_the_boot = self._has_booted(record) and user not in self._seen
            self._seen.add(user)
            for unit in waiting:
                self._report_hit(record, f"Refused a start of {unit.label}{' at boot' * by_the_boot}.", by_the_boot)
                if not by_the_boot:
                    self._files.note_hit(unit.label)

    def _report_hit(self, record: Record, msg: str, is_expected: bool = False) -> None:
        self._machine.log(of_record("fence", record, THE_HOST, msg, trouble=True, quiet=is_expected or None).entry())

    def _kill_on_sight(self, record: Record, units: Sequence[UnitName]) -> None:
        """Kill what can be seen without a sweep. It may take memory fast, and its engine may be slow to stop it."""
        settings, workloads = self._known or self._load(record)
        live = workloads.find_live(_with_entries(units))
        if live and self._sweeps(self._standing()):  # The restore may have started it meanwhile.
            for cgroup in live:
                self._machine.kill_cgroup(cgroup)
            for unit in dict.fromkeys(live.values()):
                self._stop(record, unit, settings)

    def _load(self, record: Record) -> tuple[Settings, Workloads]:
        """Load the settings, to which a later claim may have added. The runtimes remember what they have seen."""
        settings = load_plan(self._machine, record, {}).settings
        if self._known is None or self._known[0] != settings:
            self._known = settings, Workloads(Tools(self._machine, settings.read_timeout, settings.definitions, []))
        return self._known

    def _sweep(self, record: Record, units: Sequence[UnitName]) -> None:
        """Stop whatever is up. A project is also read whole, since the body may have given it other containers."""
        settings, workloads = self._load(record)
        entries = [ServingUnit(unit, optional=True) for unit in _with_entries(units)]
        readers = unit_readers(self._machine, entries, settings.definitions, settings.read_timeout)
        answers = self._machine.side_by_side(readers, settings.read_timeout).values()
        found = (
            unit for each in answers if not isinstance(each, ReadError) for own in each.units.values() for unit in own
        )
        self._next_sweep = self._machine.uptime() + _BETWEEN_SWEEPS
        for unit in reversed(dict.fromkeys(unit.key for unit in found if is_up(unit.state))):
            # The reads take time, in which the restore may have started it.
            if self._is_worth_a_stop(unit, settings, workloads) and self._sweeps(self._standing()):
                self._stop(record, unit, settings)

    def _is_worth_a_stop(self, unit: UnitName, settings: Settings, workloads: Workloads) -> bool:
        """Tell whether a stop may change anything. After one that did not, it takes a GPU process that is new."""
        status = None if unit not in self._on_gpus_at_stop else workloads.status([unit]).get(unit)
        return not (status and status.is_down) or bool(self._on_gpus(settings) - self._on_gpus_at_stop[unit])

    def _on_gpus(self, settings: Settings) -> set[int]:
        reading = read_host(self._machine, settings._replace(units=(), max_load=0))
        return {each.pid for each in reading.gpu_processes or ()}

    def _stop(self, record: Record, unit: UnitName, settings: Settings) -> None:
        definitions, definition = dict(settings.definitions), definition_of(unit, settings.definitions)
        workloads = Workloads(Tools(self._machine, settings.read_timeout, definitions, []))
        if (grace := workloads.of(unit).grace_for_intruders) is not None and not definition.stop:
            definitions[unit.entry] = definition._replace(stop_timeout=grace)
        self._report_hit(record, f"Stopping {unit.label}, which something has started.")
        self._files.note_hit(unit.label)
        try:
            workloads.stop([unit], None)
        except ReadError as error:
            self._log(f"{unit.title} did not stop: {error}")
            self._next_sweep = self._machine.uptime() + _AFTER_A_FAILURE
        if definition.running and self._sweeps(self._standing()):
            workloads.of(unit).doubt(unit)
            self._on_gpus_at_stop[unit] = self._on_gpus(settings)


def _with_entries(units: Sequence[UnitName]) -> list[UnitName]:
    return list(dict.fromkeys((*(each.entry for each in units), *units)))
