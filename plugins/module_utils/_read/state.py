"""The file that has the vacate's record. Its copy in memory exists only while the disk cannot be written."""

from __future__ import annotations

from .._model.record import Footprint, Loose, Mark, Outcome, Record, State, Stopped, Succession
from .._model.units import ServingUnit, UnitName
from .envelope import StateFile, each, one

_name = one(UnitName)
_names = each(_name)
_serving = each(one(ServingUnit, unit=_name))
_footprint = one(Footprint, gpus=each(tuple))
_stopped = each(one(Stopped, unit=_name, footprint=_footprint))
_record = one(
    Record,
    start_order=tuple,
    units=_stopped,
    loose=each(one(Loose, footprint=_footprint)),
    keep_down=_names,
    helpers=_names,
    culprits=_names,
    succession=one(
        Succession,
        serving=_serving,
        units=_stopped,
        retiring=_names,
        pulled_in=_names,
        were_disabled=_names,
        were_enabled=_names,
    ),
)
_state = one(
    State,
    record=_record,
    outcomes=each(one(Outcome, units=_names)),
    closed=tuple,
    cutovers=each(one(Mark, start_order=tuple, serving=_serving)),
    serving=_serving,
    retired=_names,
)

VACATES = StateFile(
    "vacate.json", _state, State(), "move it aside, and check that the serving units are as they should be"
)
