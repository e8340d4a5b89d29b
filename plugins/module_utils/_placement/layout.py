"""Laying a job's tasks out on a pool of hosts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.quantities import counted, gib
from .selection import Room, Selector
from .shape import PLACED, QUEUED, REJECTED, Host, Layout, Shape, Share

_NO_LIMIT = 1 << 62


class Bounds(NamedTuple):
    """A shape, normalised: how many nodes it may have, or why it can have none on any pool."""

    fewest: int
    most: int
    least_tasks: int  # On each of them.
    warnings: tuple[str, ...]
    flaw: str | None


def lay_out(hosts: Sequence[Host], shape: Shape) -> Layout:
    """Lay the job out on the hosts. Among equals, the earlier host is chosen."""
    bounds, names = normalise(shape), {host.name for host in hosts}
    strangers = [name for name in shape.exclude if name not in names]
    warnings = (*bounds.warnings, *(f"exclude names {name}, which is not in the pool" for name in strangers))
    unknown = next(
        (f"nodelist names {name}, which is not in the pool." for name in shape.nodelist if name not in names), None
    )
    if bounds.flaw or unknown:
        return Layout(REJECTED, (), warnings, bounds.flaw or unknown)
    pool = _pool(hosts, shape, bounds)
    rooms = _choose(pool, shape, bounds)
    if rooms:
        return Layout(PLACED, _shares(pool, rooms, shape, bounds), warnings)
    idle = [Host(host.name, host.cpus, 0, host.gpus, 0, host.memory, 0) for host in pool]
    if _choose(idle, shape, bounds):
        return Layout(QUEUED, (), warnings, f"There is no room now for {_described(shape, bounds)}.")
    return Layout(
        REJECTED,
        (),
        warnings,
        f"Even idle, a pool of {counted(len(pool), 'host')} cannot run {_described(shape, bounds)}.",
    )


def normalise(shape: Shape) -> Bounds:
    fewest = shape.nodes or len(shape.nodelist) or 1
    most, warnings = shape.nodes or _NO_LIMIT, []
    least_tasks = 1 if shape.ntasks else shape.ntasks_per_node or 1
    if shape.ntasks and shape.ntasks < fewest and shape.ntasks_per_node:
        most, least_tasks = fewest, 0
        warnings.append(f"ntasks_per_node keeps all {fewest} nodes, though some of them get no task")
    elif shape.ntasks and shape.ntasks < fewest:
        warnings.append(
            f"requested {fewest} nodes but only {counted(shape.ntasks, 'task')}; using {counted(shape.ntasks, 'node')}"
        )
        fewest = most = shape.ntasks
    floors = [(fewest, "the job"), (shape.min_nodes, "the pool's min_nodes")]
    ceilings = [(most, "the job"), (shape.max_nodes or _NO_LIMIT, "the pool's max_nodes")]
    if shape.ntasks and least_tasks:
        ceilings.append((shape.ntasks, "ntasks"))
    if shape.ntasks and shape.ntasks_per_node:
        floors.append((-(-shape.ntasks // shape.ntasks_per_node), "ntasks with ntasks_per_node"))
    if shape.gpus and shape.gpus_per_node:
        floors.append((-(-shape.gpus // shape.gpus_per_node), "gpus with gpus_per_node"))
    if shape.gpus:
        ceilings.append((shape.gpus // (shape.gpus_per_node or 1), "the count of gpus"))
    if shape.single_node:
        ceilings.append((1, "mpi: pmix"))
    (fewest, needs), (most, allows) = max(floors, key=lambda each: each[0]), min(ceilings, key=lambda each: each[0])
    flaws = [
        *(f"{name} is in both nodelist and exclude." for name in shape.nodelist if name in shape.exclude),
        *(
            [f"It takes {counted(fewest, 'node')} for {needs}, but {allows} allows only {most}."]
            if fewest > most
            else []
        ),
    ]
    return Bounds(fewest, most, least_tasks, tuple(warnings), next(iter(flaws), None))


def _pool(hosts: Sequence[Host], shape: Shape, bounds: Bounds) -> list[Host]:
    """The hosts of the nodelist in its order, and then the others if the job may be longer than that list."""
    by_name = {host.name: host for host in hosts}
    listed = [by_name.pop(name) for name in shape.nodelist]
    for name in shape.exclude:
        by_name.pop(name, None)
    return listed if len(listed) >= bounds.most else [*listed, *by_name.values()]


def _rooms(pool: Sequence[Host], shape: Shape, bounds: Bounds) -> list[Room]:
    most_tasks = shape.ntasks_per_node or shape.ntasks or 1
    least_gpus, most_gpus = shape.gpus_per_node or min(1, shape.gpus), shape.gpus_per_node or shape.gpus
    rooms = []
    for rank, host in enumerate(pool):
        cpus, gpus = host.cpus - host.cpus_used, max(0, host.gpus - host.gpus_used)
        tasks = min(most_tasks, cpus // shape.cpus_per_task)
        fits = cpus > 0 and tasks >= bounds.least_tasks and gpus >= least_gpus
        if fits and max(0, host.memory - host.memory_used) >= shape.mem and not (shape.exclusive and _is_used(host)):
            rooms.append(Room(rank, tasks, min(most_gpus, gpus)))
    return rooms


def _is_used(host: Host) -> bool:
    return bool(host.cpus_used or host.gpus_used)


def _choose(pool: Sequence[Host], shape: Shape, bounds: Bounds) -> list[Room] | None:
    """Choose as few hosts as will do."""
    rooms = _rooms(pool, shape, bounds)
    listed = len(shape.nodelist) if len(shape.nodelist) <= bounds.fewest else 0
    required, others = rooms[:listed], rooms[listed:]
    if [room.rank for room in required] != list(range(listed)):
        return None
    tasks = (shape.ntasks or 0) - sum(room.tasks for room in required)
    selector = Selector(others, tasks, max(0, shape.gpus - sum(room.gpus for room in required)))
    low, high = bounds.fewest - listed, min(bounds.most - listed, len(others))
    enough = selector.some(high) if low <= high else None
    if enough is None:
        return None
    while low < len(enough):
        middle = (low + len(enough)) // 2
        fewer = selector.some(middle)
        low, enough = (middle + 1, enough) if fewer is None else (low, fewer)
    if not shape.pack and not required:
        each = [-(-total // len(enough)) for total in (shape.ntasks or 0, shape.gpus)]
        level = [room for room in others if room.tasks >= each[0] and room.gpus >= each[1]]
        if len(level) >= len(enough):
            return level[: len(enough)]
    return [*required, *selector.earliest(enough)]


def _shares(pool: Sequence[Host], rooms: Sequence[Room], shape: Shape, bounds: Bounds) -> tuple[Share, ...]:
    spread = _packed if shape.pack else _even
    tasks = spread(shape.ntasks or bounds.least_tasks * len(rooms), [room.tasks for room in rooms], bounds.least_tasks)
    gpus = spread(shape.gpus or shape.gpus_per_node * len(rooms), [room.gpus for room in rooms], min(1, rooms[0].gpus))
    hosts = [pool[room.rank] for room in rooms]
    return tuple(
        Share(host.name, count, host.cpus, host.gpus, shape.mem)
        if shape.exclusive
        else Share(host.name, count, max(1, count * shape.cpus_per_task), own, shape.mem)
        for host, count, own in zip(hosts, tasks, gpus)
    )


def _packed(total: int, limits: Sequence[int], least: int) -> list[int]:
    left, counts = total - least * len(limits), []
    for limit in limits:
        counts.append(min(limit, least + left))
        left -= counts[-1] - least
    return counts


def _even(total: int, limits: Sequence[int], _least: int) -> list[int]:
    """Fill all to one level, and give what is left over to the earliest that have room."""
    left, level = total, max(limits)
    for full, limit in enumerate(sorted(limits)):
        if limit * (len(limits) - full) > left:
            level = left // (len(limits) - full)
            break
        left -= limit
    counts = [min(limit, level) for limit in limits]
    for index in [index for index, limit in enumerate(limits) if limit > level][: total - sum(counts)]:
        counts[index] += 1
    return counts


def _described(shape: Shape, bounds: Bounds) -> str:
    cpus = counted(shape.cpus_per_task, "CPU")
    tasks = counted(shape.ntasks or bounds.least_tasks, "task") + f" of {cpus}" + ("" if shape.ntasks else " a node")
    needs = [
        tasks,
        *([counted(shape.gpus, "GPU")] if shape.gpus else []),
        *([f"{counted(shape.gpus_per_node, 'GPU')} a node"] if shape.gpus_per_node else []),
        *([f"{gib(shape.mem)} a node"] if shape.mem else []),
    ]
    node = "whole node" if shape.exclusive else "node"
    where = f" on {node}s" if shape.exclusive else ""
    if bounds.fewest == bounds.most or bounds.most < (shape.ntasks or shape.gpus or _NO_LIMIT):
        where = f" on {'at most ' if bounds.fewest < bounds.most else ''}{counted(bounds.most, node)}"
    return " and ".join(needs) + where + (f", with {', '.join(shape.nodelist)}" if shape.nodelist else "")
