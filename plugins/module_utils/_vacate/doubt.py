"""Workloads that are up before a restore has started them, and that must stop so that their start runs.

`running` can be fooled, as `pgrep -f llama-server` is by a `tail` of that server's log. So the restore runs `start`
unless a GPU process or the entry's probe shows that the workload is back. The fence repeats a `stop` that changed
nothing only when a new GPU process appears.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from .._core.errors import ReadError
from .._state.record import VACATED
from .._workloads.plans import Stopped
from .._workloads.units import is_up
from .context import VacateContext
from .health import why_unready
from .proof import Proof, has_gpu_process
from .standing import NOT_PROVEN
from .startup import is_started_by_a_peer


def find_doubted(context: VacateContext, proof: Callable[[], Proof]) -> list[Stopped]:
    """List those that only their own word could show as back, and those that have failed their proof."""
    record = context.store.record
    scripted = [each for each in record.units if each.scripted and not is_started_by_a_peer(context, each.unit)]
    if record.obstacle == (NOT_PROVEN,):
        unproven = proof().unproven()
        return [each for each in scripted if each.unit in unproven]
    if record.restored_by or not record.had_outage:
        return []
    own_word = [each for each in scripted if not context.workloads.of(each.unit).has_engine]
    return [each for each in own_word if each.gpu_use or record.phase == VACATED]


def stop_what_only_seems_back(context: VacateContext, doubted: Sequence[Stopped]) -> None:
    """Stop what is not proven to be back. A `running` command can be fooled."""
    states = context.workloads.states([each.unit for each in doubted])
    for stopped in (each for each in doubted if is_up(states[each.unit])):
        probe = context.plan.unit_probes.get(stopped.unit)
        is_on_the_gpu = stopped.gpu_use and has_gpu_process(context, stopped)
        if not is_on_the_gpu and (not probe or why_unready(context, probe)):
            context.stop_quietly([stopped.unit], "only seemed to run")
            context.workloads.of(stopped.unit).doubt(stopped.unit)


def stop_for_their_policies(context: VacateContext) -> None:
    """Stop those that could lose their GPU if they were given their restart policy while they run."""
    record = context.store.record
    starting = {unit for each in record.units for unit in each.in_stop_order}
    for saved in record.saved_policies if record.had_outage and not record.starting else ():
        with contextlib.suppress(ReadError):
            if saved.unit in starting and context.workloads.of(saved.unit).must_stop_for(saved):
                context.stop_quietly([saved.unit], "is to get its restart policy back")
