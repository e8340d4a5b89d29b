"""When a node is to be drained, and which drains are ours to change."""

from __future__ import annotations

from .._core.figures import Process
from .._core.text import printable
from .._gate import messages
from .._gate.admission import judge_occupancy
from .._gate.occupants import slurm_job_of
from .._gate.reading import Reading
from .._options.request import Request
from .._options.settings import Settings
from .._state.ledger import Ledger
from .output import NodeState

PREFIX = "gpufleet:"
_JOINT = " : "  # With this Slurm adds a reason of its own to the one that a node has.
_WHILE_AWAY = ("Not responding", "Node unexpectedly rebooted")
_LONGEST = 200


def why_drained(reading: Reading, settings: Settings) -> str | None:
    """Say why Slurm may not have the node, if so. Load and memory are left out, since its own jobs drive them."""
    if promise := why_promised(reading):
        return promise
    processes = reading.gpu_processes and tuple(each for each in reading.gpu_processes if not _is_slurms(each, reading))
    rest = reading._replace(gpu_processes=processes, slurm_jobs=(), ledger=Ledger())
    verdict = judge_occupancy(rest, settings._replace(max_load=0), Request())
    if verdict.cause:
        return f"not read: {verdict.cause}"
    if verdict.occupant:
        return f"occupied by {messages.describe(verdict.occupant)}"
    # A job that took the node now would keep the model from coming back.
    crashed = (unit for unit in reading.units if unit.expected and unit.crashed and not unit.may_be_a_job)
    return next((f"kept for {unit.key.label}, which has crashed" for unit in crashed), None)


def why_promised(reading: Reading) -> str | None:
    """What the state files alone can tell. A placement's lease is Slurm's for as long as its allocation lasts."""
    if record := reading.vacate:
        return ("held" if record.is_hold else "vacated") + (f" by {record.holder}" if record.holder else "")
    jobs = {job.id for job in reading.slurm_jobs or ()}
    foreign = (lease for lease in reading.ledger.leases if lease.exclusive and lease.slurm_job not in jobs)
    return next((f"taken by {lease.title}" for lease in foreign), None)


def _is_slurms(process: Process, reading: Reading) -> bool:
    """Tell whether it is Slurm's. A placement's body runs outside Slurm's steps, so is known by its lease's GPUs."""
    jobs = {job.id for job in reading.slurm_jobs or ()}
    placed = {index for lease in reading.ledger.leases if lease.slurm_job in jobs for index in lease.gpus or ()}
    return bool(slurm_job_of(process, reading) or (placed and all(use.gpu in placed for use in process.gpus)))


def is_ours(node: NodeState) -> bool:
    first, *added = node.reason.split(_JOINT)
    return "drain" in node.flags and first.startswith(PREFIX) and all(each in _WHILE_AWAY for each in added)


def change_for(node: NodeState, why: str | None) -> list[str]:
    """The arguments of `scontrol update` that drain the node for this reason, or resume it; or none."""
    away = [each for each in node.reason.split(_JOINT) if each in _WHILE_AWAY] if "down" in node.flags else []
    if why is None:
        if not is_ours(node):
            return []
        # RESUME would also bring up a node that is down, and whether that returns is for ReturnToService to say.
        is_only_drained = not node.flags & {"down", "fail", "reboot_requested", "reboot_issued"}
        return ["State=RESUME"] if is_only_drained else ["State=UNDRAIN", *(f"Reason={each}" for each in away[-1:])]
    # A node that is down only because it was away takes jobs again the moment it is back.
    is_away = "drain" not in node.flags and away == node.reason.split(_JOINT)
    if node.takes_no_jobs and not (is_ours(node) or is_away):
        return []
    # Slurm takes quotes off a reason's end.
    words = " ".join(printable(why).replace('"', "'").split()).replace(_JOINT, ": ")[:_LONGEST].rstrip(" :")
    reason = _JOINT.join([f"{PREFIX} {words}", *away])
    return [] if is_ours(node) and node.reason == reason else ["State=DRAIN", f"Reason={reason}"]
