"""The file that has the leases, and the jobs that run under them."""

from __future__ import annotations

import json
import zlib
from typing import NamedTuple

from .._core.errors import ReadError
from .._options.resources import NOTHING, Amounts
from .._os.cgroups import memory_of, read_cgroup, services_after
from .._os.system import System
from .codec import Codec, Data, each, fields
from .job_names import JOB_PREFIX, job_cgroup, job_containers_file, job_unit, job_unit_cgroup
from .ledger import CANCELLED, Counts, Job, Lease, Ledger, Waiter, WaiterKey, WaitNote
from .state_file import RUN_FOLDER, StateFile

_job = fields(Job, "id start_by floor amounts need_gpu_memory ending why", gpus=each())
LEASE = fields(
    Lease,
    "name holder entry label priority treaty token exclusive whole_host unified need_memory need_gpu_memory amounts "
    "asked grant granted_at since expires",
    gpus=each(),
    jobs=each(_job),
)
_waiter = fields(
    Waiter,
    "name holder entry priority token since expires blocks first_until cancelled_by",
    note=fields(WaitNote, "msg is_job label"),
)
_ledger = fields(
    Ledger,
    "revision boot",
    leases=each(LEASE),
    waiters=each(_waiter),
    counts=fields(Counts, "full partial denied preempted"),
)


def _read(data: Data) -> Ledger:
    ledger: Ledger = _ledger.read(data)
    return ledger._replace(
        waiters=tuple(waiter for waiter in ledger.waiters if waiter.blocks != CANCELLED),
        cancelled=tuple(waiter for waiter in ledger.waiters if waiter.blocks == CANCELLED),
    )


def _write(ledger: Ledger) -> object:
    """Store the cancelled among the waiters. Release 0.2.0 would drop a key of their own, and they would then run."""
    return _ledger.write(ledger._replace(waiters=(*ledger.waiters, *ledger.cancelled)))


# Both copies are always written, so that moving a damaged one aside loses nothing.
LEASES = StateFile(
    "leases.json", Codec(_read, _write), Ledger(), "move it aside, and the other copy of the ledger takes over"
)


class LeaseReading(NamedTuple):
    ledger: Ledger = Ledger()
    job_memory: Amounts = NOTHING
    job_containers: tuple[tuple[str, str], ...] = ()


def read_ledger(system: System) -> Ledger:
    ledger = LEASES.read(system)
    jobs = [job.id for lease in ledger.leases for job in lease.jobs]
    running = [each for each in jobs if read_cgroup(system, job_unit_cgroup(each))]
    waiters = tuple(each._replace(note=each.note or read_old_note(system, each.key)) for each in ledger.waiters)
    return ledger._replace(waiters=waiters).current(system.boot_id(), system.uptime(), running)


def old_note_path(key: WaiterKey) -> str:
    """Name the file in which a waiter of release 0.2.0 keeps its note, and looks for who has cancelled it."""
    return f"{RUN_FOLDER}/waiting/{zlib.crc32(json.dumps(key).encode()):08x}"


def read_old_note(system: System, key: WaiterKey) -> WaitNote | None:
    try:
        return WaitNote(*json.loads(system.read(old_note_path(key)))[:3])
    except (OSError, LookupError, TypeError, ValueError):
        return None


def read_leases(system: System) -> LeaseReading:
    commands = {
        each: pids for each in services_after(system, JOB_PREFIX) if (pids := read_cgroup(system, job_cgroup(each)))
    }
    ledger = read_ledger(system)
    for job_id in commands:
        # Its cgroup again, since it may just have ended.
        if not ledger.job(job_id) and read_cgroup(system, job_cgroup(job_id)):
            raise ReadError(f"{job_unit(job_id)} runs, but the ledger has lost its lease; wait for it, or stop it")
    memory = {each: memory_of(system, job_unit_cgroup(each), pids) for each, pids in commands.items()}
    containers = tuple(
        (each, cgroup)
        for each in commands
        for cgroup in json.loads(system.read_optional(job_containers_file(each)) or "{}").get("own", ())
    )
    for job_id, cgroup in containers:
        memory[job_id] += memory_of(system, cgroup, read_cgroup(system, cgroup))
    return LeaseReading(ledger, memory, containers)
