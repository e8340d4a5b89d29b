"""All verbs but `admit` and `status`. They bring most of the code with them, so those two do not load this file."""

from __future__ import annotations

from .doctor import DOCTOR_FLAGS, doctor
from .flags import Verb
from .history import HISTORY_FLAGS, history
from .jobs import JOB_VERBS
from .metrics import METRICS_FLAGS, metrics
from .restore import RESTORE_FLAGS, restore
from .run import RUN_FLAGS, run
from .slurm_health import SLURM_HEALTH_FLAGS, slurm_health
from .vacating import HOLD_FLAGS, SWITCH_FLAGS, hold, switch

MORE_VERBS = {
    "run": Verb(run, RUN_FLAGS),
    **JOB_VERBS,
    "hold": Verb(hold, HOLD_FLAGS),
    "switch": Verb(switch, SWITCH_FLAGS),
    "restore": Verb(restore, RESTORE_FLAGS),
    "history": Verb(history, HISTORY_FLAGS),
    "metrics": Verb(metrics, METRICS_FLAGS),
    "doctor": Verb(doctor, DOCTOR_FLAGS),
    "slurm-health": Verb(slurm_health, SLURM_HEALTH_FLAGS),
}
