"""What a job, its unit and its cgroups are called."""

from __future__ import annotations

import re

JOB_SLICE = "/system.slice"
JOB_PREFIX = "gpufleet-job-"


def job_unit(job_id: str) -> str:
    return f"{JOB_PREFIX}{job_id}.service"


def job_unit_cgroup(job_id: str) -> str:
    return f"{JOB_SLICE}/{job_unit(job_id)}"


def job_cgroup(job_id: str) -> str:
    """Name the command's own cgroup, below the one that it shares with its supervisor."""
    return f"{job_unit_cgroup(job_id)}/job"


def job_containers_file(job_id: str) -> str:
    """Name the file in which the job's supervisor lists the containers that count as the job's."""
    return f"/run/gpufleet/containers-{job_id}.json"


def job_name(name: str | None, label: str | None) -> str | None:
    """Give what a job goes by besides its id: its name or, if that was only made up, its label."""
    return label if name is None or re.fullmatch(r"job-[0-9a-f]{8,}", name) else name
