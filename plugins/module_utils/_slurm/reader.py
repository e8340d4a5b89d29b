"""A host's reading, with the Slurm jobs on its node."""

from __future__ import annotations

import contextlib

from .._core.errors import ReadError
from .._gate.host import read_host
from .._gate.reading import Reading, SlurmJob
from .._options.settings import Settings
from .._os.system import System
from . import output
from .commands import Slurm


def read_with_slurm(system: System, settings: Settings) -> Reading:
    """Read the host as `read_host` does. Slurm is asked beside the other readers, and under the same time limit."""
    node, end = settings.slurm_node, system.uptime() + settings.read_timeout
    if node is None:
        return read_host(system, settings)
    reading = read_host(system, settings, lambda: read_jobs(system, Slurm(system, None), node))
    if reading.slurm_jobs and reading.gpu_processes:
        # After the GPUs, so that it knows every process that they showed. Without an answer, none is Slurm's.
        with contextlib.suppress(ReadError):
            owners = output.parse_pids(Slurm(system, end - system.uptime()).run("scontrol", "listpids").stdout)
            jobs = (
                job._replace(pids=frozenset(pid for pid in owners if owners[pid] == job.id))
                for job in reading.slurm_jobs
            )
            return reading._replace(slurm_jobs=tuple(jobs))
    return reading


def read_jobs(system: System, slurm: Slurm, node: str) -> tuple[SlurmJob, ...]:
    """Read the jobs that hold the node, in any state."""
    had_jobs = read_node(slurm, node).has_jobs
    jobs = output.parse_jobs(slurm.ask("squeue", "--noheader", "--all", f"--nodelist={node}", output.JOB_FORMAT))
    if had_jobs and not jobs and system.uid() != 0 and read_node(slurm, node).has_jobs:
        raise ReadError(f"Slurm hides the jobs on {node} from this user (PrivateData); read as root", permanent=True)
    return tuple(jobs)


def read_node(slurm: Slurm, node: str) -> output.NodeState:
    text = slurm.ask("sinfo", "--noheader", "--all", "--Node", f"--nodes={node}", output.NODE_FORMAT)
    return output.parse_node(text, node)
