"""A host at one moment. Sizes are bytes. None means unknown, and never stands for zero or empty."""

from __future__ import annotations

from typing import NamedTuple

from .._core.errors import Failure
from .._core.figures import Gpu, Memory, Process
from .._options.resources import NOTHING, Amounts
from .._state.ledger import Ledger
from .._state.record import CutoverAttempt, Outcome, Record, WatchdogNotes
from .._workloads.units import ServingUnit, Unit


class SlurmJob(NamedTuple):
    id: str
    state: str
    user: str
    pids: frozenset[int] = frozenset()


class Reading(NamedTuple):
    read_at: str
    units: tuple[Unit, ...] = ()  # In their listed order.
    unread_units: tuple[ServingUnit, ...] = ()
    gpus: tuple[Gpu, ...] | None = None
    gpu_processes: tuple[Process, ...] | None = None
    gpu_source: str | None = None
    blind_spot: str | None = None  # Why the driver may have left processes out.
    memory: Memory | None = None
    largest: tuple[Process, ...] = ()  # By host memory.
    load: float | None = None
    cpus: int | None = None
    vacate: Record | None = None
    vacate_left: float = 0  # Seconds until the host takes that record over.
    restore_unit_running: bool = False
    outcomes: tuple[Outcome, ...] = ()
    cutovers: tuple[CutoverAttempt, ...] = ()
    model: str | None = None  # The one that serves, of those that the entries name.
    watchdog: WatchdogNotes = WatchdogNotes()
    ledger: Ledger = Ledger()
    job_memory: Amounts = NOTHING  # The host memory of each running job, by its id.
    job_containers: tuple[tuple[str, str], ...] = ()  # A job's id, and the cgroup of a container of its.
    slurm_jobs: tuple[SlurmJob, ...] | None = None
    uptime: float = 0
    failures: tuple[Failure, ...] = ()

    @property
    def is_unified(self) -> bool:
        return any(gpu.unified for gpu in self.gpus or ())

    @property
    def may_be_unified(self) -> bool:
        """Tell whether it is, or its GPUs went unread."""
        return self.gpus is None or self.is_unified

    @property
    def gpus_in_host(self) -> list[Gpu]:
        """The GPUs that use the host's memory."""
        return [gpu for gpu in self.gpus or () if gpu.uses_host_memory]
