"""What holds the memory that a restore or a job lacks, in figures and in words.

The message names the three largest cgroups and the three largest files in tmpfs, but only the figures decide. What
nobody accounts for is CUDA managed memory, memory that is still being freed, or the pool of the driver.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..._core.figures import NOTABLE, Gpu, Group, MemoryUsers, total
from ..._core.quantities import gib
from ..._gate import messages
from ..._gate.memory import as_memory_user
from ..._gate.occupants import memory_on, processes_on
from ..._gate.reading import Reading
from ..._workloads.units import Unit
from .footprint import unaccounted
from .room import Room, Shortage

_NAMED = 3


def describe(short: Shortage, room: Room, users: MemoryUsers) -> str:
    where = f"GPU {short.gpu.index}" if short.gpu else "the host"
    text = f"they need {gib(short.need)}" + (f" plus {gib(short.margin)} of headroom" if short.margin else "")
    text += f", and {where} has {gib(short.available)} available"
    if short.promised:
        text += f", of which {gib(short.promised)} is promised to leases or other serving units"
    if held := _named(room.reading, short.gpu, users, room.running):
        text += f". Memory is held by {held}"
    nobody = 0 if short.gpu else unaccounted(room.reading) or 0
    if nobody >= NOTABLE:
        text += f". Nobody accounts for {gib(nobody)}"
        if room.reading.memory and room.reading.memory.driver_pools:
            text += f"; it may be in the NVIDIA driver's pool, {messages.EMPTY_THE_POOL}"
    return text


def blamed(short: Shortage, room: Room, users: MemoryUsers) -> tuple[str, ...]:
    """The cgroups and the files that `describe` names. The processes of a build come and go, so those do not count."""
    groups = _groups(room.reading, short.gpu, users, room.running)[:_NAMED]
    whose = [str(each.largest.pid if each.processes == 1 else each.largest.cgroup) for each in groups]
    return tuple(sorted([*whose, *(path for path, _size in (() if short.gpu else users.files[:_NAMED]))]))


def name_memory_users(reading: Reading, users: MemoryUsers, at_least: int) -> str | None:
    """The largest holders of the host's memory, if between them all they have this much."""
    held = total(group.memory for group in _groups(reading, None, users))
    return _named(reading, None, users) if held is None or held + _shared(reading, None) >= at_least else None


def is_explained(short: Shortage, room: Room, users: MemoryUsers) -> bool:
    """Tell whether leftovers explain the shortage.

    This is for a host that was never measured as vacant, where nothing else tells an overestimate from a leftover.

    Half of what is missing will do, so that a leftover blocks even while more memory is in transit, and a small
    daemon does not.
    """
    reading = room.reading
    groups = _groups(reading, short.gpu, users, room.running)
    held = total(group.memory for group in groups)
    if held is None or (reading.gpu_processes is None and reading.failures):
        return True
    held += short.promised + _shared(reading, short.gpu)
    earlier = {each.pid for each in room.record.outside_processes}
    if any(group.largest.gpus and group.largest.pid not in earlier for group in groups):
        held += short.missing if short.gpu else unaccounted(reading) or 0  # Its figure leaves out managed memory.
    return 2 * held >= short.missing


def _named(reading: Reading, gpu: Gpu | None, users: MemoryUsers, back: Sequence[Unit] = ()) -> str:
    groups, files = _groups(reading, gpu, users, back)[:_NAMED], () if gpu else users.files[:_NAMED]
    held = [*map(_group, groups), *(f"the file {path} with {gib(size)}" for path, size in files)]
    if _shared(reading, gpu) - sum(size for _path, size in files) >= NOTABLE:
        held.append(f"shared memory and tmpfs with {gib(_shared(reading, gpu))} in all")
    return "; ".join(held)


def _shared(reading: Reading, gpu: Gpu | None) -> int:
    return reading.memory.shared if reading.memory and not gpu else 0


def _groups(reading: Reading, gpu: Gpu | None, users: MemoryUsers, back: Sequence[Unit] = ()) -> list[Group]:
    """Group the leftovers by cgroup: the unknown first, then the largest. The units that are back are no leftovers."""
    gpus = [gpu] if gpu else reading.gpus_in_host
    groups = {group.largest.cgroup: group for group in (() if gpu else users.groups)}
    on_gpus: dict[str | None, list[Group]] = {}
    for process in processes_on(reading, gpus):
        on_gpus.setdefault(process.cgroup, []).append(Group(process, 1, memory_on(process, gpus)))
    for cgroup, parts in on_gpus.items():
        largest = _largest_first(parts)[0].largest
        resident = groups.get(cgroup, Group(largest, 0, 0))
        memory = total(each.memory for each in (resident, *parts))
        groups[cgroup] = Group(largest, max(resident.processes, len(parts)), memory)
    return _largest_first(
        group
        for group in groups.values()
        if (group.memory is None or group.memory >= NOTABLE)
        and not any(group.largest.within(*unit.cgroups) for unit in back)
    )


def _largest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (group.memory is not None, -(group.memory or 0), group.largest.pid))


def _group(group: Group) -> str:
    text = messages.holding(as_memory_user(group.largest, group.memory))
    if group.processes == 1:
        return text
    process = group.largest
    container = process.container_name or process.container
    where = f"container {container}" if container else process.unit or process.cgroup or "no unit"
    size = text.rpartition(" with ")[2]
    return f"{group.processes} processes in {where}, such as {process.name} (pid {process.pid}), with {size}"
