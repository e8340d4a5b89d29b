"""The names of the undo steps that a record can owe, in the order in which they are taken."""

from __future__ import annotations

STOP_HELPERS, CLEAN_UP = OF_THE_BODY = ("stop_helpers", "clean_up")
STOP_SUCCESSORS, UNDO_UPGRADE, RUN_ROLLBACK, REMAKE_OLD_VERSION, RESET_BOOT = OF_A_TRIAL = (
    "stop_successors",
    "undo_upgrade",
    "run_rollback",
    "remake_old_version",
    "reset_boot",
)
STOP_RETIRED, SWITCH_BOOT = OF_A_COMMIT = ("stop_retired", "switch_boot")
PUT_BACK_POLICIES = "put_back_policies"  # Once the units are up.
END_DRAIN = "end_drain"  # Once they are ready.
IN_ORDER = (*OF_THE_BODY, *OF_A_TRIAL, *OF_A_COMMIT, PUT_BACK_POLICIES, END_DRAIN)


def to_roll_back(in_place: bool) -> list[str]:
    return [step for step in OF_A_TRIAL if step != (RUN_ROLLBACK if in_place else REMAKE_OLD_VERSION)]
