"""The file that has the vacate's record. Its copy in memory exists only while the disk cannot be written."""

from __future__ import annotations

from .._workloads.plans import CutoverPlan, Footprint, SavedPolicy, Service, Stopped, Upgrade
from .._workloads.units import SYSTEMD, ServingUnit, UnitName
from . import undo_steps
from .codec import Codec, Data, Migration, each, fields, stored_as
from .record import (
    CutoverAttempt,
    DrainProgress,
    Fence,
    Levels,
    Outcome,
    Reboot,
    Record,
    StartTime,
    State,
    UnattributedProcess,
    WatchdogNotes,
)
from .state_file import StateFile

_RECORD_SINCE_2 = (
    "format opened_uptime stopped_uptime starting reason is_hold stopped_clock cleared stop_by rollback_done "
    "is_open failure started_clock time_to_ready"
)
_STOPPED_SINCE_2 = "listed seen pulled fires scripted revived gpu_use on_demand"
_RECORD_KEYS = {"had_outage": "disturbed", "outside_processes": "loose", "saved_policies": "holds", "drain": "drainage"}


def _read_name(data: Data) -> UnitName:
    *before, name = data["name"].split("/")
    return UnitName(name, data.get("user"), *before)


def _write_name(unit: UnitName) -> Data:
    """Encode a name, such as `docker/vllm`. No unit's name has a slash, so format 1's keys can name any workload."""
    parts = [unit.name] if unit.runtime == SYSTEMD else filter(None, (unit.runtime, unit.project, unit.name))
    return {"name": "/".join(parts), "user": unit.user}


_name = Codec(_read_name, _write_name)
_names = each(_name)
_serving = each(fields(ServingUnit, "memory optional", unit=_name))
_footprint = fields(Footprint, "host", gpus=each(each()))
_runs = each(fields(Stopped, "steady", unit=_name))
_stopped = each(
    fields(
        Stopped,
        f"stop_first start_last steady feeds unexplained {_STOPPED_SINCE_2}",
        unit=_name,
        footprint=_footprint,
        runs=_runs,
        ends=_names,
    )
)
_services = each(
    fields(
        Service,
        "project name image image_id folder checksum replicas",
        unit=_name,
        files=each(),
        env_files=each(),
        siblings=each(),
        needs=each(),
    )
)
_plan = fields(
    CutoverPlan,
    "id model",
    serving=_serving,
    units=_stopped,
    retiring=_names,
    pulled_in=_names,
    were_disabled=_names,
    were_enabled=_names,
    upgrade=fields(Upgrade, "", files=each(), reloads=_names, services=_services),
)
_record = fields(
    Record,
    "token subject holder opened_at opened_boot boot due deadline_at phase margin had_outage "
    f"committed restored_by ready_by problem {_RECORD_SINCE_2}",
    start_order=each(),
    undo=each(),
    planned=each(),
    obstacle=each(),
    bystanders=each(),
    units=_stopped,
    outside_processes=each(fields(UnattributedProcess, "pid cgroup", footprint=_footprint)),
    keep_down=_names,
    helpers=_names,
    culprits=_names,
    succession=_plan,
    saved_policies=each(fields(SavedPolicy, "id policy made_as", unit=_name)),
    levels=fields(Levels, "before attributed unaccounted vacant"),
    fence=fields(Fence, "lifted_in sweeps lead", units=_names, grown_at=each()),
    reboot=fields(Reboot, "clock since_boot"),
    drain=fields(DrainProgress, "until has_begun is_over"),
)
# The file also has a flag for each of these groups of undo steps. An older release reads and writes only those.
_FLAGS = {"has_work": undo_steps.OF_THE_BODY, "to_undo": undo_steps.OF_A_TRIAL, "to_switch": undo_steps.OF_A_COMMIT}
_stored_record = stored_as(_record, _RECORD_KEYS)


def _read_record(data: Data | None) -> Record | None:
    record: Record | None = _stored_record.read(data)
    if data is None or record is None or "undo" in data:
        return record
    steps = {**_FLAGS, "to_undo": undo_steps.to_roll_back(bool(record.succession and record.succession.is_in_place))}
    return record.owing(
        *(step for flag in _FLAGS if data.get(flag) for step in steps[flag]),
        *([undo_steps.PUT_BACK_POLICIES] if record.saved_policies and record.had_outage else []),
        *([undo_steps.END_DRAIN] if record.drain else []),
    )


def _write_record(record: Record | None) -> Data | None:
    if record is None:
        return None
    return {**_stored_record.write(record), **{flag: bool({*record.undo} & {*steps}) for flag, steps in _FLAGS.items()}}


_state = fields(
    State,
    "revision model",
    start_times=each(fields(StartTime, "seconds", workloads=each())),
    watchdog=fields(WatchdogNotes, "has_given_up told taken_in taken_until loaded_in loaded_by", restarts=each()),
    record=Codec(_read_record, _write_record),
    outcomes=each(fields(Outcome, "token result by subject holder opened_at closed_at", units=_names)),
    closed=each(),
    cutovers=each(fields(CutoverAttempt, "id committed model", start_order=each(), serving=_serving)),
    serving=_serving,
    retired=_names,
)


def _to_2(state: Data) -> Data:
    if "format" in (state["record"] or ()):
        raise ValueError("a record of format 2 under version 1")  # The checksum does not cover the version.
    return {**state, "record": state["record"] and {**state["record"], "format": 1}}


def _to_1(state: Data) -> Data:
    def without(data: Data, keys: str) -> Data:
        return {key: value for key, value in data.items() if key not in keys.split()}

    def with_old_units(owner: Data) -> Data:
        return {**owner, "units": [without(unit, f"{_STOPPED_SINCE_2} runs ends") for unit in owner["units"]]}

    record = with_old_units(
        without(
            state["record"], f"{_RECORD_SINCE_2} levels holds fence reboot drainage undo planned obstacle bystanders"
        )
    )
    plan = record["succession"] and with_old_units(without(record["succession"], "upgrade model"))
    state = {
        **without(state, "model start_times watchdog"),
        "cutovers": [without(it, "model") for it in state["cutovers"]],
    }
    return {**state, "record": {**record, "succession": plan}}


VACATES = StateFile(
    "vacate.json",
    _state,
    State(),
    "move it aside, and check that the serving units are as they should be",
    [Migration(_to_2, _to_1)],
)


def encode_state(state: State) -> bytes:
    """Encode it in the format of the open record, whose pinned code knows no later one."""
    return VACATES.encode(state, state.record.format if state.record else 2)
