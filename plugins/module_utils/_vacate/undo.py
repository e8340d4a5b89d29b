"""Taking the undo steps that a record owes. Each says here what its failure, or the loss of its commands, means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._core.coerce import Argv
from .._core.errors import ReadError, Refused
from .._core.spelling import option
from .._leases.ending import end_leases_of_vacate
from .._leases.job_units import stop_jobs
from .._leases.store import LedgerStore
from .._os.cgroups import services_after
from .._state import undo_steps as names
from .._state.job_names import JOB_PREFIX
from .._state.record import ITS_CALLER, Record
from . import undo_cutover
from .body import end_body
from .context import VacateContext
from .drain.steps import end_drain
from .errors import RETRY_LATE, RETRY_SOON, Blocked
from .events import of_record
from .restore_plan import CLEANUP, DRAIN, ROLLBACK

BLOCKS = "blocks"  # Nothing starts, unless the caller forces it.
KEEPS_OPEN = "keeps open"  # The units start, and the host tries the step again.
WARNS = "warns"  # The step is given up.
_LEDGER_WITHIN = 5.0  # A process that is stopped with the ledger's lock must not keep the units down.


class UndoStep(NamedTuple):
    take: Callable[[VacateContext, Record], None]  # It raises Refused if it fails.
    if_failed: str
    needs: str | None = None  # The key of the restore plan that has its commands.
    if_lost: str = WARNS
    retry_in: float = RETRY_SOON
    until: str | None = None  # A boot would bring back what it stops, so it is owed for as long as this later step is.


def undo(context: VacateContext, steps: Sequence[str]) -> list[str]:
    """Take those of `steps` that are owed, in the record's order. Returns the problems that keep the record open."""
    store, problems = context.store, []
    for name in [name for name in store.record.undo if name in steps]:
        step = UNDO_STEPS[name]
        problem, meaning = _attempt(context, step)
        if meaning == BLOCKS and not context.asked.force:
            way_out = f"The workloads stay down; {option('force')} starts them as they are."
            raise Blocked(f"{problem} {way_out}", (name,), step.retry_in)
        if meaning == KEEPS_OPEN:
            problems.append(problem)
            continue
        if problem:
            warn_and_log(context, problem)
        if step.until is None:
            store.note(store.record.no_longer_owing(name, *(each for each in steps if UNDO_STEPS[each].until == name)))
    return problems


def warn_and_log(context: VacateContext, problem: str) -> None:
    """Tell the caller and the history what the way back goes on without."""
    context.warnings.append(problem)
    context.machine.log(of_record("skipped", context.store.record, context.store.who, problem, trouble=True).entry())


def end_work(context: VacateContext, awaits_jobs: bool = True) -> None:
    """End the body's leases and jobs, and take the steps that undo the rest of its work.

    A restore that cuts the body short ends its tasks too. Abandoning, which awaits no job, leaves those alone.
    """
    machine, token = context.machine, context.store.record.token
    try:
        ledger = LedgerStore(machine, _LEDGER_WITHIN).amend(lambda old, now: end_leases_of_vacate(old, now, token))[1]
        jobs = [job.id for lease in ledger.leases if lease.token == token for job in lease.jobs]
    except (OSError, ReadError, Refused) as error:
        context.warnings.append(f"The leases of the body could not be ended: {error}")
        jobs = services_after(machine, JOB_PREFIX)  # No other can have been granted while the host was claimed.
    stop_jobs(machine, jobs, block=awaits_jobs)
    record = context.store.record
    is_marked = record.planned is not None  # The roles of an older release mark nothing.
    if awaits_jobs and is_marked and record.restored_by not in (None, ITS_CALLER):
        end_body(context, had_jobs=bool(jobs))
    undo(context, names.OF_THE_BODY)


def put_back_policies(context: VacateContext, record: Record, may_wake: bool = True) -> None:
    problems = {}
    for saved in record.saved_policies:
        try:
            context.workloads.of(saved.unit).put_back_policy(saved, may_wake)
        except ReadError as error:
            problems[saved] = f"The restart policy of {saved.unit} could not be put back to {saved.policy}: {error}."
    context.store.note(record._replace(saved_policies=tuple(problems)))
    if problems:
        raise Refused(" ".join(problems.values()))


def _attempt(context: VacateContext, step: UndoStep) -> tuple[str, str | None]:
    """Attempt the step. Returns its problem and what that means, if it has one."""
    if step.needs and step.needs in context.plan.lost:
        return f"{_LOSSES[step.needs]}, since {context.plan.lost[step.needs]}.", step.if_lost
    try:
        step.take(context, context.store.record)
    except Refused as error:
        return str(error), step.if_failed
    return "", None


def _stop_helpers(context: VacateContext, record: Record) -> None:
    context.stop_quietly(record.helpers, "was started for the body")


def _run_all(context: VacateContext, commands: Sequence[Argv], kind: str) -> None:
    if problems := list(filter(None, [_run(context, argv, kind) for argv in commands])):
        raise Refused(" ".join(problems))


def _remake_old_version(context: VacateContext, record: Record) -> None:
    """Run the rollback's commands up to the first that fails. The next try begins with that one."""
    for argv in context.plan.rollback[record.rollback_done :]:
        if problem := _run(context, argv, "rollback"):
            raise Refused(problem)
        record = context.store.note(record._replace(rollback_done=record.rollback_done + 1))


def _run(context: VacateContext, argv: Argv, kind: str) -> str | None:
    try:
        code = context.machine.run(argv, context.plan.settle_timeout).code
    except ReadError as error:
        return f"The {kind} command {error}."
    return f"The {kind} command {argv[0]} exited {code}." if code else None


_LOSSES = {
    CLEANUP: "The cleanup is lost and was not run",
    ROLLBACK: "The commands of cutover_rollback are lost and were not run",
    DRAIN: "The drain's end is lost, and this member must be put back in service by hand",
}
UNDO_STEPS = {
    names.STOP_HELPERS: UndoStep(_stop_helpers, WARNS),
    names.CLEAN_UP: UndoStep(lambda context, _: _run_all(context, context.plan.cleanup, "cleanup"), WARNS, CLEANUP),
    names.STOP_SUCCESSORS: UndoStep(undo_cutover.stop_successors, BLOCKS, until=names.RESET_BOOT),
    names.UNDO_UPGRADE: UndoStep(undo_cutover.undo_upgrade, BLOCKS),
    # The old units of a cutover are still there. In an upgrade in place, only these commands may bring them back.
    names.RUN_ROLLBACK: UndoStep(
        lambda context, _: _run_all(context, context.plan.rollback, "rollback"), WARNS, ROLLBACK, BLOCKS, RETRY_LATE
    ),
    names.REMAKE_OLD_VERSION: UndoStep(_remake_old_version, BLOCKS, ROLLBACK, BLOCKS, RETRY_LATE),
    names.RESET_BOOT: UndoStep(undo_cutover.reset_boot, WARNS),
    names.STOP_RETIRED: UndoStep(undo_cutover.stop_retired, BLOCKS, until=names.SWITCH_BOOT),
    names.SWITCH_BOOT: UndoStep(undo_cutover.switch_boot, KEEPS_OPEN),
    names.PUT_BACK_POLICIES: UndoStep(put_back_policies, KEEPS_OPEN),
    names.END_DRAIN: UndoStep(end_drain, KEEPS_OPEN, DRAIN),
}
