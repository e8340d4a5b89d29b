"""How much memory the stopped units held, and whether starting them again would wedge the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._model.quantities import gib
from .._model.reading import Gpu, Memory, Process, Reading, Unit
from .._model.record import Footprint, Loose, Record, Stopped
from .._model.settings import Settings
from .._model.units import DOWN_STATES, UnitName
from . import messages
from .memory import as_holder, holdings
from .occupants import is_tolerated, processes_of


def with_footprints(
    record: Record, fresh: Sequence[Stopped], serving: Sequence[UnitName], reading: Reading, settings: Settings
) -> Record:
    """Add units that are about to stop. What is already on record keeps the figures from when it ran."""
    units = {unit.key: unit for unit in reading.units}
    unified = not reading.gpus or any(gpu.unified for gpu in reading.gpus)
    sized = []
    for stopped in fresh:
        unit = units.get(stopped.unit, Unit(*stopped.unit))
        own = processes_of(reading, unit.cgroup)
        on_gpus = _on_gpus(own, reading)
        declared = (unit.declared_memory or 0) if unified else 0
        footprint = on_gpus._replace(host=max(declared, on_gpus.host + unit.host_memory))
        unexplained = unit.key in serving and stopped.unit.kind == "service" and not own and not declared
        sized.append(stopped._replace(footprint=footprint, unexplained=unexplained))
    if record.units or not reading.memory:
        return record._replace(units=(*record.units, *sized))
    loose = tuple(
        Loose(process.pid, process.cgroup, _whole(process, reading))
        for process in reading.gpu_processes or ()
        if not is_tolerated(process, settings) and not any(process.within(unit.cgroup) for unit in reading.units)
    )
    # A host that ran with less than the headroom free must be able to go back to that.
    margin = min(settings.headroom_of(reading.memory.total), reading.memory.available // 2)
    return record._replace(units=tuple(sized), loose=loose, margin=margin)


def blocker(record: Record, down: Sequence[Stopped], reading: Reading, boot: str) -> str | None:
    """Why these units must not start yet: they do not fit, and processes can be named that hold the memory.

    Memory that nobody holds is no reason to wait. It is on its way back, or pooled by the driver for reuse.
    """
    footprints = [stopped.footprint for stopped in down]
    if any(stopped.unexplained for stopped in down):
        footprints += [loose.footprint for loose in _the_units_own(record, reading, boot)]
    need = sum(footprint.host for footprint in footprints)
    found = _shortage(reading, None, need, reading.memory.available, record.margin) if reading.memory else None
    for gpu in reading.gpus or ():
        need = sum(size for footprint in footprints for uuid, size in footprint.gpus if uuid == gpu.uuid)
        found = found or _shortage(reading, gpu, need, gpu.memory_free or 0, 0)
    return found


def _shortage(reading: Reading, gpu: Gpu | None, need: int, available: int, margin: int) -> str | None:
    shortfall = need + margin - available
    if not need or shortfall <= 0:
        return None
    up = [unit.cgroup for unit in reading.units if unit.state not in (*DOWN_STATES, "deactivating")]
    held = [(process, size) for process, size in holdings(reading, gpu) if not any(map(process.within, up))]
    figures = f"they need {gib(need)} and {f'GPU {gpu.index}' if gpu else 'the host'} has {gib(available)} available"
    # Half, so that a leftover blocks even while more memory is in transit, and a small daemon does not.
    if 2 * sum(shortfall if size is None else size for _process, size in held) >= shortfall:
        return f"The units stay down: {figures}, held by {messages.holding(as_holder(*held[0]))}"
    if reading.gpu_processes is None and reading.failures:
        return f"The units stay down: {figures}, and what holds the rest is unread ({reading.failures[0].cause})"
    return None


def _the_units_own(record: Record, reading: Reading, boot: str) -> list[Loose]:
    """Those that ended with the units were theirs, with any that shared their cgroups. If none ended, any may be."""
    alive = {process.pid for process in reading.gpu_processes or ()} if boot == record.opened_boot else set()
    ended = {loose.cgroup for loose in record.loose if loose.pid not in alive}
    return [loose for loose in record.loose if not ended or loose.cgroup in ended]


def _whole(process: Process, reading: Reading) -> Footprint:
    on_gpus = _on_gpus([process], reading)
    return on_gpus._replace(host=on_gpus.host + (process.host_memory or 0))


def _on_gpus(processes: Iterable[Process], reading: Reading) -> Footprint:
    gpus = {gpu.index: gpu for gpu in reading.gpus or ()}
    uses = [
        (gpus[use.gpu], _unaccounted(reading, gpus[use.gpu]) if use.memory is None else use.memory)
        for process in processes
        for use in process.gpus
    ]
    return Footprint(
        sum(size for gpu, size in uses if gpu.unified), tuple((gpu.uuid, size) for gpu, size in uses if not gpu.unified)
    )


def _unaccounted(reading: Reading, gpu: Gpu) -> int:
    """A withheld figure is taken as an equal share of all the memory in use that no figure explains."""
    memory = reading.memory or Memory(0, 0, 0)
    used = memory.total - memory.available if gpu.unified else (gpu.memory_total or 0) - (gpu.memory_free or 0)
    sizes = [size for _process, size in holdings(reading, None if gpu.unified else gpu)]
    return max(0, used - sum(size or 0 for size in sizes)) // max(1, sizes.count(None))
