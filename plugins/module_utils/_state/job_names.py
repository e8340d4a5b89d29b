"""What the unit and the cgroups of a job are called."""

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


def queue_unit(job_id: str) -> str:
    """Name the unit that keeps the place of a detached job until it starts."""
    return f"gpufleet-queue-{job_id}.service"
