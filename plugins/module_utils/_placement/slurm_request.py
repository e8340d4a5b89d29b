"""A job's shape as flags for salloc, and an allocation as the job's shares.

Slurm fills one node after the other, so it would lay 5 GPUs out as 4 and 1. To get the 3 and 2 of an even layout, the
job asks for 3 on each node, and is then laid out within what it was given.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._core.quantities import MIB
from .layout import lay_out
from .shape import PLACED, Host, Layout, Shape


def shape_to_ask_for(pool: Sequence[Host], shape: Shape) -> Shape:
    """Make the shape to ask Slurm for, with a count of nodes. The job must fit the pool, at least when that is idle."""
    if lay_out(pool, shape).state != PLACED:
        pool = [host._replace(cpus_used=0, gpus_used=0, memory_used=0) for host in pool]
    shares = lay_out(pool, shape).hosts
    plain = shape._replace(nodes=len(shares))
    tasks, gpus = max(share.tasks for share in shares), max(share.gpus for share in shares)
    if not all(share.tasks for share in shares):  # Slurm would drop the nodes that have no task.
        plain = plain._replace(ntasks=None, ntasks_per_node=tasks)
    even = plain._replace(ntasks=None, ntasks_per_node=tasks, gpus=0, gpus_per_node=gpus)
    return even if not (shape.pack or shape.exclusive) and lay_out(pool, even).state == PLACED else plain


def flags_of(shape: Shape) -> list[str]:
    counts = {
        "nodes": shape.nodes,
        "ntasks": shape.ntasks,
        "ntasks-per-node": shape.ntasks_per_node or (None if shape.ntasks else 1),
        "cpus-per-task": shape.cpus_per_task,
        "gpus": shape.gpus,
        "gpus-per-node": shape.gpus_per_node,
        "mem": shape.mem and f"{-(-shape.mem // MIB)}M",
    }
    return [f"--{name}={value}" for name, value in counts.items() if value] + ["--exclusive"] * bool(shape.exclusive)


def required_and_allowed(pool: Sequence[Host], shape: Shape) -> tuple[list[str], list[str]]:
    """The hosts that the job must have, and those that it may have."""
    if len(shape.nodelist) > (shape.nodes or 0):
        return [], list(shape.nodelist)
    return list(shape.nodelist), [host.name for host in pool]


def lay_out_within(allocated: Sequence[Host], shape: Shape) -> Layout:
    """Lay the job out within its allocation. The nodelist gives the first ranks, and the names give the rest."""
    names = {host.name for host in allocated}
    listed = tuple(name for name in shape.nodelist if name in names)
    return lay_out(sorted(allocated), shape._replace(nodes=len(allocated), nodelist=listed, exclude=()))
