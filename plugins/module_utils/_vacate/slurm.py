"""A vacate on a node of Slurm: keep new jobs out, wait for the last one, and hand the node back."""

from __future__ import annotations

from collections.abc import Sequence

from .._gate import messages
from .._gate.occupants import slurm_occupant
from .._gate.reading import SlurmJob
from .._slurm.commands import Slurm
from .._slurm.cordon import BETWEEN_POLLS, Cordon
from .._slurm.reader import read_jobs
from .context import VacateContext
from .errors import Busy


def close_node(context: VacateContext, token: str, unattended: float, check_mode: bool) -> Busy | None:
    """Drain the node, and return what is in the way. The caller may be busy with its peers for `unattended`."""
    machine, settings = context.machine, context.settings
    if settings.slurm_node is None:
        return None
    if check_mode:
        jobs = read_jobs(machine, Slurm(machine, settings.read_timeout), settings.slurm_node)
    else:
        why = f"wanted by {context.store.who} for a vacate"
        jobs = Cordon(machine, settings).close_node(_note(token), why, unattended + BETWEEN_POLLS)
    return in_the_way(jobs) if jobs else None


def in_the_way(jobs: Sequence[SlurmJob]) -> Busy:
    first = messages.describe(slurm_occupant(jobs[0]))
    which, them = (f"{first} and {len(jobs) - 1} more are", "them") if jobs[1:] else (f"{first} is", "it")
    text = f"Nothing was stopped, since {which} on this node. Wait for {them} to end, as vacate_wait does."
    return Busy(text, f"Slurm job {jobs[0].id}")


def after_claim(context: VacateContext, token: str) -> None:
    """Remove the note, since from here on it is the record that keeps the node drained."""
    cordon = Cordon(context.machine, context.settings)
    if context.settings.slurm_node and cordon.remove_notes(_note(token)):
        context.warnings += cordon.warnings()


def without_claim(context: VacateContext, token: str | None) -> None:
    """Hand the node back for a vacate that has given up before its claim. With no token, that is any vacate."""
    cordon = Cordon(context.machine, context.settings)
    if context.settings.slurm_node and context.machine.uid() == 0 and cordon.remove_notes(_note(token or "*")):
        context.warnings += cordon.review_quietly()


def after_close(context: VacateContext) -> None:
    if context.settings.slurm_node:
        context.warnings += Cordon(context.machine, context.settings).review_quietly()


def _note(token: str) -> str:
    return f"vacate-{token}"
