"""How much memory the units held when they were stopped.

What the stop gave back covers everything, including shared and managed memory. It is measured once, for all of the
host's units together. It is the rise in MemAvailable from before the pair's first stop until the host is vacant and
that figure is steady. The guard does not use it after a reboot, for a cutover's new workloads, or once the first unit
is up again.

After the stop, the role waits up to a minute, or `vacate_settle_timeout` if that is less, for the memory that the units
were seen to hold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ..._core.figures import Gpu, Memory, Process
from ..._gate.memory import holdings
from ..._gate.occupants import is_tolerated, memory_on, processes_of
from ..._gate.reading import Reading
from ..._options.settings import Settings
from ..._state.record import Levels, Record, UnattributedProcess
from ..._workloads.plans import HOST, Footprint, Sizes, Stopped
from ..._workloads.units import Unit, blank_unit


def with_footprints(record: Record, fresh: Sequence[Stopped], reading: Reading, settings: Settings) -> Record:
    """Add units that are about to stop. What is already on record keeps the figures from when it ran."""
    known = {unit.key: unit for unit in reading.units}
    units = [known.get(stopped.unit, blank_unit(stopped.unit)) for stopped in fresh]
    sized = tuple(_sized(stopped, unit, reading) for stopped, unit in zip(fresh, units))
    attributed = held_by(units, reading)
    if record.units or record.levels or not reading.memory:
        levels = record.levels and record.levels._replace(attributed=added(record.levels.attributed, attributed))
        return record._replace(units=(*record.units, *sized), levels=levels)
    outside = [
        process
        for process in reading.gpu_processes or ()
        if not is_tolerated(process, settings) and not any(process.within(*unit.cgroups) for unit in reading.units)
    ]
    levels = Levels(available(reading), added(attributed, shown_on_gpus(outside, reading)), unaccounted(reading))
    return record._replace(
        units=sized,
        outside_processes=tuple(
            UnattributedProcess(process.pid, process.cgroup, whole_footprint(process, reading)) for process in outside
        ),
        # A host that ran with less than the headroom free must be able to go back to that.
        margin=min(settings.headroom_of(reading.memory.total), reading.memory.available // 2),
        levels=levels if record.format > 1 else None,
    )


def most_room(record: Record) -> int | None:
    """Give the largest need that could fit once the record's units have stopped, if all that they hold can be told."""
    levels = record.levels
    if (
        not levels
        or levels.unaccounted is None
        or record.outside_processes
        or any(each.unexplained for each in record.units)
    ):
        return None
    freed = max(levels.attributed.get(HOST, 0), sum(each.footprint.host for each in record.units))
    return levels.before.get(HOST, 0) + freed + levels.unaccounted - record.margin


def with_lower_levels(record: Record, reading: Reading) -> Record:
    """Lower the levels from before the stop to what is available now, where that is less.

    Until the stop a model may still be loading. But a worker may also have died with its head.
    """
    if record.levels is None:
        return record
    now = available(reading)
    before = {pool: min(size, now.get(pool, size)) for pool, size in record.levels.before.items()}
    return record._replace(levels=record.levels._replace(before=before))


def available(reading: Reading) -> dict[str, int]:
    """Give what is available of each memory. One that went unread is left out."""
    sizes = {gpu.uuid: gpu.memory_free for gpu in reading.gpus or () if gpu.memory_free is not None}
    return {HOST: reading.memory.available + reading.memory.arc, **sizes} if reading.memory else sizes


def unaccounted(reading: Reading) -> int | None:
    """The host's memory that is in use, and that neither the kernel's figures nor the GPU processes' explain."""
    memory = reading.memory
    if memory is None or memory.accounted is None:
        return None
    on_gpus = shown_on_gpus(reading.gpu_processes or (), reading).get(HOST, 0)
    return max(0, memory.total - memory.available - memory.arc - memory.accounted - on_gpus)


def held_by(units: Sequence[Unit], reading: Reading) -> Sizes:
    """What their processes are seen to hold. A withheld figure adds nothing."""
    processes = [process for unit in units for process in processes_of(reading, *unit.cgroups)]
    return added({HOST: sum(unit.host_memory for unit in units)}, shown_on_gpus(processes, reading))


def added(*parts: Sizes) -> dict[str, int]:
    total: Counter[str] = Counter()
    for sizes in parts:
        total.update(sizes)
    return dict(total)


def sizes_of(footprints: Iterable[Footprint]) -> dict[str, int]:
    return added(*(sizes for each in footprints for sizes in ({HOST: each.host}, *({u: n} for u, n in each.gpus))))


def declared_size(memory: int | None, reading: Reading) -> int:
    """Give what a unit's `memory` claims of the host's memory, which is nothing where all GPUs have their own."""
    return (memory or 0) if not reading.gpus or reading.is_unified else 0


def _sized(stopped: Stopped, unit: Unit, reading: Reading) -> Stopped:
    own, declared = processes_of(reading, *unit.cgroups), declared_size(unit.declared_memory, reading)
    on_gpus = _on_gpus(own, reading)
    return stopped._replace(
        footprint=on_gpus._replace(host=max(declared, on_gpus.host + unit.host_memory)),
        seen=held_by([unit], reading),
        unexplained=stopped.listed and stopped.unit.is_program and not own and not declared,
    )


def shown_on_gpus(processes: Sequence[Process], reading: Reading) -> Sizes:
    sizes = [(gpu, sum(memory_on(process, [gpu]) or 0 for process in processes)) for gpu in reading.gpus or ()]
    return sizes_of([_footprint(sizes)])


def whole_footprint(process: Process, reading: Reading) -> Footprint:
    on_gpus = _on_gpus([process], reading)
    return on_gpus._replace(host=on_gpus.host + (process.host_memory or 0))


def _on_gpus(processes: Iterable[Process], reading: Reading) -> Footprint:
    gpus = {gpu.index: gpu for gpu in reading.gpus or ()}
    uses = [use for process in processes for use in process.gpus]
    return _footprint([(gpus[gpu], _guess(reading, gpus[gpu]) if size is None else size) for gpu, size in uses])


def _footprint(uses: Sequence[tuple[Gpu, int]]) -> Footprint:
    return Footprint(
        sum(size for gpu, size in uses if gpu.uses_host_memory),
        tuple((gpu.uuid, size) for gpu, size in uses if not gpu.unified),
    )


def _guess(reading: Reading, gpu: Gpu) -> int:
    """Guess a withheld figure as an equal share of all the memory in use that no figure explains."""
    memory = reading.memory or Memory(0, 0, 0)
    used = memory.total - memory.available if gpu.unified else (gpu.memory_total or 0) - (gpu.memory_free or 0)
    sizes = [size for _process, size in holdings(reading, None if gpu.unified else gpu)]
    return max(0, used - sum(size or 0 for size in sizes)) // max(1, sizes.count(None))
