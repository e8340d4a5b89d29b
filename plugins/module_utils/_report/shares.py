"""Who has how much of a host's memory."""

from __future__ import annotations

from typing import NamedTuple

from .._gate.memory import holdings, used_by
from .._gate.occupants import memory_on, processes_of
from .._gate.reading import Reading
from .._state.job_names import job_cgroup

WORKLOAD, JOB, PROCESS, OTHER = KINDS = ("workload", "job", "process", "other")
_PROCESSES_NAMED = 4


class Share(NamedTuple):
    kind: str
    name: str | None
    memory: int


def memory_shares(reading: Reading) -> list[Share] | None:
    """Split the memory that is not available into shares.

    `other` is the system, small processes, and what nobody accounts for.
    """
    if reading.memory is None:
        return None
    in_host = reading.gpus_in_host
    found, cgroups = [], [cgroup for unit in reading.units for cgroup in unit.cgroups]
    for unit in reading.units:
        on_gpus = sum(memory_on(each, in_host) or 0 for each in processes_of(reading, *unit.cgroups))
        found.append(Share(WORKLOAD, unit.name, unit.host_memory + on_gpus))
    for lease in reading.ledger.leases:
        found.append(Share(JOB, lease.label or lease.name, used_by(lease, reading, None)))
        cgroups += [job_cgroup(job.id) for job in lease.jobs]
    cgroups += [cgroup for _job, cgroup in reading.job_containers]
    loose = [(each, size) for each, size in holdings(reading, None) if size and not each.within(*cgroups)]
    found += [Share(PROCESS, each.container_name or each.name, size) for each, size in loose[:_PROCESSES_NAMED]]
    shares, left = [], reading.memory.total - reading.memory.available
    for share in (*found, Share(OTHER, None, left)):
        if size := min(share.memory, left):
            shares.append(share._replace(memory=size))
            left -= size
    return shares
