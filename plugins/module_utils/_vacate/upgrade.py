"""Making a cutover's changed files take effect, and the old ones again."""

from __future__ import annotations

from .._core.errors import ReadError
from .._gate import messages
from .._gate.host import read_host
from .._gate.occupants import as_occupant
from .._gate.reading import Reading
from .._workloads.plans import Upgrade
from .context import VacateContext


def why_no_reload(upgrade: Upgrade, reading: Reading) -> str | None:
    """Say why there must be no reload, which can take the GPU from a running container."""
    if upgrade.reloads and (contained := [each for each in reading.gpu_processes or () if each.container]):
        who = messages.describe(as_occupant(contained[0], reading.gpus or ()))
        return f"a file of cutover_files is a unit's, and the reload that it needs could take the GPU from {who}"
    return None


def apply(context: VacateContext, upgrade: Upgrade, back: bool) -> None:
    """Make the files take effect, and start nothing. Raises ReadError."""
    if upgrade.reloads and not context.asked.force:
        reading = read_host(context.machine, context.settings._replace(max_load=0))
        if reading.gpu_processes is None and context.settings.gpu_check != "none":
            raise ReadError("the GPUs could not be read, and a reload could take one from a container")
        if problem := why_no_reload(upgrade, reading):
            raise ReadError(problem)
    context.workloads.upgrade(upgrade, back, context.plan.start_timeout)
