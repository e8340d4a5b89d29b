"""A verdict in one or two sentences: what holds the host, the figures, and what to do next."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._core.coerce import as_yaml
from .._core.figures import Gpu, Memory, Process
from .._core.quantities import GIB, MIB, gib
from .._core.spelling import either, option
from .._options.request import Request
from .._options.settings import ANYONE, Settings
from .._state.job_names import JOB_PREFIX, job_cgroup
from .._state.ledger import Job, Lease
from .._state.record import FOR_JOBS, Record
from .._workloads.units import DOCKER, DOWN_STATES, UnitName, as_entry, could_be_listed, engine_of
from .memory import Pool
from .occupants import is_taken
from .reading import Reading
from .verdict import OCCUPIED, SLURM_JOB, MemoryUser, Occupant, Verdict

EMPTY_THE_POOL = "which `echo 2 > /proc/sys/vm/drop_caches` as root gives back"

_WORTH_TOLERATING = GIB
# One of these that sleeps holds little, and takes its whole size again at the next request.
_MODEL_SERVERS = ("vllm", "sglang", "ollama", "llama-server", "tritonserver", "text-generation", "ray::")


def owner(owned_by: str | None) -> str:
    whose = {None: "has no owner", ANYONE: "is open to anyone"}.get(owned_by, f"is owned by {owned_by}")
    return f"This host {whose}. Its occupancy was not read, so it may be busy."


def not_owner(owned_by: str | None, subject: str | None) -> str:
    if owned_by is None:
        return f"This host has no owner, so it is not {subject}'s. Set gpufleet_owned_by to {subject}, or to anyone."
    if subject is None:
        return f"This host is owned by {owned_by}, and the request names no subject. Pass {option('subject')}."
    return f"This host is owned by {owned_by}, not {subject}. Use a host of {subject}, or correct gpufleet_owned_by."


def not_read(cause: str) -> str:
    return f"Could not read this host: {cause.rstrip('.')}. It counts as taken until it can be read."


def occupied(occupants: Sequence[Occupant], reading: Reading, request: Request) -> str:
    first, others = occupants[0], len(occupants) - 1
    if first.kind == "vacate" and reading.vacate:
        return held_by(reading.vacate)
    job = _job_of(first, reading)
    text = f"Occupied by {job[0].title_of(job[1]) if job else describe(first)}"
    if first.gpu_memory is not None:
        text += f", which holds {gib(first.gpu_memory)} of GPU memory"
    elif first.kind == "process":
        text += ", whose memory the driver withholds"
    if others:
        text += f", and by {describe(occupants[1])}" if others == 1 else f", and by {others} others"
    if reading.memory:
        text += f"; {gib(reading.memory.available)} of host memory is available"
    return f"{text}. {way_past_job(job[1].id) if job else _way_past(first, reading, request)}"


def way_past_job(job_id: str) -> str:
    return f"Wait for it, use another host, or end it with gpufleet cancel {job_id}."


def _job_of(who: Occupant | MemoryUser, reading: Reading) -> tuple[Lease, Job] | None:
    """The guarded command that a process belongs to, also where it is in one of that job's containers."""
    found = next((each for each in (*(reading.gpu_processes or ()), *reading.largest) if each.pid == who.pid), None)
    ids = [job.id for lease in reading.ledger.leases for job in lease.jobs]
    for job_id, cgroup in (*((each, job_cgroup(each)) for each in ids), *reading.job_containers):
        if found and found.within(cgroup):
            return reading.ledger.job(job_id)
    return None


def held_by(record: Record) -> str:
    whose = (f" of {record.subject}" if record.subject else "") + (f" by {record.holder}" if record.holder else "")
    why = f" for {record.reason!r}" if record.reason else ""
    state = "which is being restored" if record.restored_by else f"open until {record.deadline_at}"
    if record.token.startswith(FOR_JOBS) and not record.restored_by:
        return f"Occupied by the jobs of a vacate{whose}{why}. The model comes back once they have ended."
    kind = "hold" if record.is_hold else "vacate"
    text = f"Occupied by a {kind}{whose}{why}, {state}."
    if record.is_hold and not record.restored_by:
        steal = either("gpufleet.admission.restore -e steal=true", "gpufleet restore --steal")
        return f"{text} Wait, ask {record.holder} to end it, or end it with {steal}."
    return f"{text} Wait for it, or finish it with {either('gpufleet.admission.restore', 'gpufleet restore')}."


def not_vacant(verdict: Verdict, timeout: str) -> str:
    if verdict.verdict != OCCUPIED or verdict.occupant is None:
        return f"The host did not come vacant. {verdict.msg}"
    occupant = verdict.occupant
    size = "" if occupant.gpu_memory is None else f", which holds {gib(occupant.gpu_memory)}"
    more = f", and by {len(verdict.others)} more" if verdict.others else ""
    return f"Still occupied {timeout} after the stop by {describe(occupant)}{size}{more}. Nothing was killed."


def _way_past(occupant: Occupant, reading: Reading, request: Request) -> str:
    if occupant.kind == SLURM_JOB:
        return "Wait for it to end, or use another host."
    if occupant.kind != "process":
        if not request.exclusive:
            variable = "gpufleet_units" if occupant.kind == "unit" else "gpufleet_workloads"
            return f"It may still be loading: to share the host, declare its memory in {variable}."
        if occupant.state in DOWN_STATES:
            return "End those processes, or use another host."
        return either(
            "Run the work inside the vacate role, or use another host.",
            "Stop it for the job with gpufleet run --vacate, or share the host with --no-exclusive.",
        )
    found = next(each for each in reading.gpu_processes or () if each.pid == occupant.pid)
    if any(is_taken(gpu, reading) for gpu in reading.gpus or () if gpu.index == found.gpus[0].gpu):
        return "Its GPU is in the compute mode Exclusive_Process. Wait for it to end, or use another GPU."
    return what_to_list(found) or "Wait for it to end, or use another host."


def what_to_list(process: Process) -> str | None:
    """The entries that would let a vacate stop this GPU process, or let a gate pass it."""
    entry, advice = _unit_entry(process), []
    if entry:
        advice.append(f"If it serves a model, add {entry} to gpufleet_units, so that a vacate stops it.")
    elif process.container_name:
        engine, uid = engine_of(process.cgroup or "")
        entry = as_entry(UnitName(process.container_name, uid, engine or DOCKER))
        advice.append(f"If it serves a model, add {entry} to gpufleet_workloads, so that a vacate stops it.")
    elif model_server(process):
        advice.append("It is a model server: gpufleet.admission.discover prints the entry that lets a vacate stop it.")
    if tolerance := tolerance_for(process):
        advice.append(f"If it is harmless, add {tolerance} to gpufleet_tolerate.")
    return " ".join(advice) or None


def _unit_entry(process: Process) -> str | None:
    unit = process.unit or ""
    if process.container or not could_be_listed(unit) or unit.startswith(JOB_PREFIX):
        return None
    return f"{{name: {unit}, user: {process.user}}}" if "/user@" in (process.cgroup or "") else unit


def unusable(gpu: Gpu) -> str:
    if gpu.recovery_action:
        remedy = f"run nvidia-smi --gpu-reset -i {gpu.index}" if gpu.recovery_action == "reset" else "reboot the host"
        return f"GPU {gpu.index} has failed, and its recovery action is {gpu.recovery_action}, so {remedy}"
    if gpu.mig:
        return f"GPU {gpu.index} is in MIG mode, whose instances are not read, so turn MIG off or use another GPU"
    return f"GPU {gpu.index} is in the compute mode Prohibited, so run nvidia-smi -c DEFAULT -i {gpu.index}"


def model_server(process: Process) -> str | None:
    return next((name for name in _MODEL_SERVERS if (process.name or "").lower().startswith(name)), None)


def tolerance_for(process: Process) -> str | None:
    """An entry to paste for a small process."""
    entry = tolerance_of(process)
    return f"{{name: {as_yaml(entry['name'])}, max_memory: {entry['max_memory']}}}" if entry else None


def tolerance_of(process: Process) -> dict[str, str] | None:
    """The entry for a small process, with room to grow: the next power of two at or above twice the figure."""
    name, memory = process.name, process.gpu_memory
    if not name or model_server(process) or memory is None or memory > _WORTH_TOLERATING:
        return None
    cap = max(64, 1 << (2 * memory // MIB - 1).bit_length())
    # A brace is escaped too, or Ansible would take the name for a template.
    return {"name": re.sub(r"([*?\[{])", r"[\1]", name), "max_memory": f"{cap}MiB"}


def describe(occupant: Occupant) -> str:
    if occupant.kind == "process":
        return f"GPU process {process(occupant)}"
    if occupant.kind == SLURM_JOB:
        return f"Slurm job {occupant.name} of {occupant.user} ({occupant.state})"
    left = ", with processes left in its cgroup" if occupant.state in DOWN_STATES else ""
    return f"{'workload' if occupant.kind == 'command' else occupant.kind} {occupant.name} ({occupant.state}{left})"


def process(who: Occupant | MemoryUser) -> str:
    where = ("container", who.container_name or who.container) if who.container else ("unit", who.unit)
    details = ", ".join(f"{key} {value}" for key, value in (("pid", who.pid), ("user", who.user), where) if value)
    return f"{who.name or 'of unknown name'} ({details})"


def holding(holder: MemoryUser) -> str:
    return f"{process(holder)} with {'a withheld figure' if holder.memory is None else gib(holder.memory)}"


def overloaded(reading: Reading, settings: Settings) -> str:
    return (
        f"Overloaded: the one-minute load is {reading.load:.2f} on {reading.cpus} CPUs, "
        f"and {option('max_load')} allows under {settings.max_load:g} per CPU. Wait, or use another host."
    )


def memory_short(pool: Pool, holders: Sequence[MemoryUser], reading: Reading) -> str:
    where = f"GPU {pool.gpu.index}" if pool.gpu else "this host"
    need = gib(pool.need) + (f" plus {gib(pool.headroom)} of headroom" if pool.headroom else "")
    if not pool.can_ever_fit:
        return f"The need of {need} can never fit: {where} has {gib(pool.size)}. Ask for less, or use a larger host."
    text = (
        f"Memory is short by {gib(pool.shortfall)}: the need is {need}, and {where} has {gib(pool.available)} available"
    )
    if pool.promised:
        text += f", of which {gib(pool.promised)} is promised"
    if holders:
        job = _job_of(holders[0], reading)
        text += f"; the largest holder is {holding(holders[0])}" + (f", in {job[0].title_of(job[1])}" if job else "")
    if not pool.gpu and reading.memory and reading.memory.driver_pools:
        text += f"; the NVIDIA driver may be keeping freed memory (EnableSystemMemoryPools is on), {EMPTY_THE_POOL}"
    return f"{text}. Free some, ask for less, or use another host."


def unoccupied(host: Pool, reading: Reading, request: Request) -> str:
    text = f"{'Unoccupied' if request.exclusive else 'There is room to share'}: {gib(host.available)} is available"
    if host.promised:
        text += f" ({gib(host.promised)} of it promised)"
    if host.need:
        text += f" for a need of {gib(host.need)}"
    if not reading.gpus:
        text += "; the GPUs were not read" if reading.gpus is None else "; this host has no NVIDIA GPU"
    return f"{text}."


def page_cache(memory: Memory, need: int) -> str:
    return (
        f"Only {gib(memory.free)} of the {gib(memory.available)} available is free; the rest is page cache. "
        f"CUDA counts free memory alone, so a load of {gib(need)} may fail unless the caches are dropped first."
    )
