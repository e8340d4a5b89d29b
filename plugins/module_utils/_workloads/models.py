"""Models by name. Entries with different values of `model` are alternatives, of which one serves."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .units import ACTIVE, ServingUnit, Unit, UnitName


def models_of(entries: Sequence[ServingUnit]) -> list[str]:
    return list(dict.fromkeys(entry.model for entry in entries if entry.model))


def name_models(known: Sequence[str]) -> str:
    """Say which models there are to choose from."""
    return f"the models are {', '.join(known)}" if known else "no entry of gpufleet_workloads has a model"


def serving_model(
    entries: Sequence[ServingUnit],
    found: Mapping[UnitName, Sequence[Unit]],
    known: str | None,
    retired: Collection[UnitName],
) -> str | None:
    """Name the one that runs, or else the one that is `known` to have served, or else the one that ran last."""
    named = [(entry.model, unit) for entry in entries if entry.model for unit in found.get(entry.unit, ())]
    programs = [(model, unit) for model, unit in named if unit.key.is_program]
    if running := [(model, unit) for model, unit in programs if unit.running]:
        return max(running, key=lambda each: (each[1].state == ACTIVE, each[0] == known))[0]
    if known or not named:
        return known if named else None
    ended = {unit.last_run.end: model for model, unit in programs if unit.last_run and unit.key not in retired}
    return ended[max(ended)] if ended else None
