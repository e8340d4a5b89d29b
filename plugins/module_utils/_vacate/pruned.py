"""A switch to a model whose containers have been removed. Its claim makes them again, before anything stops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._core.errors import ReadError, Refused
from .._workloads.units import ServingUnit, definition_of
from .context import VacateContext


def will_be_made(context: VacateContext, entry: ServingUnit, if_refused: str) -> bool:
    """Tell whether the claim is going to make it from its copy. Until then it cannot be planned for."""
    with _refusing(context, entry, if_refused):
        if context.workloads.is_only_a_copy(entry.unit):
            context.warnings.append(f"{entry.unit.title} has been removed, and will be made again.")
            return True
    return False


def make_again(context: VacateContext, entry: ServingUnit, if_refused: str) -> None:
    with _refusing(context, entry, if_refused):
        context.workloads.remake_model(entry.unit)


@contextlib.contextmanager
def _refusing(context: VacateContext, entry: ServingUnit, if_refused: str) -> Iterator[None]:
    """Refuse on a failure, unless the model can do without the entry, or its `start` may make it."""
    try:
        yield
    except ReadError as error:
        if not (entry.optional or definition_of(entry.unit, context.settings.definitions).start):
            raise Refused(
                f"{entry.unit.title} of the model {entry.model} has been removed, and could not be made again: "
                f"{error}.{if_refused}"
            ) from None
