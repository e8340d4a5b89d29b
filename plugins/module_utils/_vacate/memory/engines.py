"""Starting an engine that is down. It starts containers of its own accord, so those must fit first.

With an engine down, a vacate warns that it cannot change the restart policies. It refuses if a listed container still
runs, or if Docker would start one and the fence is off. A restore waits for an engine that is starting, and fails on
one that hangs.

Before a restore or a rollback starts Docker, it checks that those containers fit, plus headroom. It then stops those
that were down before, and checks the model's own room. A container that Docker would start counts as follows, and a
host that is as empty as the stop left it always passes.

- It was stopped by this vacate, or declares `memory`: that size.
- It ran on through the stop, or asks for no GPU while another container does: a small helper.
- Any other: a model. On unified memory the set then needs at least 80% of the host.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.figures import NOTABLE
from ..._gate.reading import Reading
from ..._state.record import Record
from ..._workloads.plans import with_their_containers
from ..._workloads.runtime import Sleeper
from ..._workloads.units import UnitName, is_up
from ..context import VacateContext
from .choice import a_models_share
from .footprint import declared_size


def needing_engines(record: Record) -> list[UnitName]:
    """List the units whose engines the way back needs, if only to put a restart policy back."""
    upgrade = record.succession and record.succession.upgrade
    return [
        *(each.unit for each in with_their_containers(record.units)),
        *(each.unit for each in record.saved_policies),
        *(each.unit for each in (upgrade.services if upgrade else ())),
    ]


def size_of(sleepers: Sequence[Sleeper], record: Record, reading: Reading) -> int:
    """Sum what they are taken to need. Those of no known size that may be models share a model's part of the host."""
    known = {unit.key: declared_size(unit.own_memory or unit.declared_memory, reading) for unit in reading.units}
    known.update({each.unit: each.footprint.host for each in record.units})
    sizes = {each: max((size for unit, size in known.items() if each.stands_for(unit)), default=0) for each in sleepers}
    # One that ran on through the stop is no model, since the host came vacant beside it.
    in_doubt = any(each.may_be_a_model and not (sizes[each] or each.ran_at(record.stopped_clock)) for each in sleepers)
    return max(sum(size or NOTABLE for size in sizes.values()), a_models_share(reading) * in_doubt)


def wake_engines(context: VacateContext, units: Sequence[UnitName], sleepers: Sequence[Sleeper]) -> None:
    """Start the engines of `units`, and stop again what has come up with them though it was down before."""
    workloads, record = context.workloads, context.store.record
    known = [*units, *record.keep_down]
    stopped = [each.unit for each in sleepers if each.was_stopped and not any(map(each.stands_for, known))]
    workloads.wake(units)
    for unit, state in workloads.states([*workloads.with_engines(record.keep_down), *stopped]).items():
        if is_up(state):
            context.warnings.append(f"{unit.title} was down before the vacate, and has been stopped again.")
            context.stop_quietly([unit], "was down before")
