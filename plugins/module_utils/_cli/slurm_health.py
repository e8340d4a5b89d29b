"""gpufleet slurm-health"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.errors import OptionError, ReadError
from .._core.options import HOST_OPTIONS, Options
from .._core.text import printable
from .._options.settings import parse_settings
from .._os.machine import Machine
from .._slurm.cordon import Cordon
from .console import report
from .saved import read_saved

SLURM_HEALTH_FLAGS: Options = HOST_OPTIONS


def slurm_health(options: Mapping[str, Any]) -> int:
    """Drain or resume the node that slurmd names. Without its settings it cannot see the workloads, and so drains."""
    machine, unread = Machine(), None
    given = {"slurm_node": os.environ.get("SLURMD_NODENAME")}
    settings = parse_settings({**given, **options})
    machine.check_root()
    try:
        settings = parse_settings({**given, **read_saved(machine), **options})
    except (OptionError, ReadError) as error:
        if settings.slurm_node is None:
            raise
        unread = str(error)
    if settings.slurm_node is None:
        raise OptionError("slurm_node", "is needed; set gpufleet_slurm_node, and run the role of that name")
    review = Cordon(machine, settings).review(unread)
    report({"node": settings.slurm_node, **review._asdict()}, options["json"], printable(review.msg))
    return 0
