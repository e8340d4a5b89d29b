"""Other programs that kill when memory runs short. They go by size, and so choose the model."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from .._core.errors import ReadError
from .._core.figures import Process
from .._gate.reading import Reading
from .._os.lineage import all_pids, name_of, words_of
from .._os.system import System
from .findings import WARNING, Finding

_INSTEAD = "The role gpufleet.admission.watcher ends the culprit instead."


def find_killers(system: System, reading: Reading, timeout: float) -> Iterator[Finding]:
    running = {name_of(system, pid): pid for pid in all_pids(system)}
    models = [each for each in reading.gpu_processes or () if any(each.within(*it.cgroups) for it in reading.units)]
    models = models or list(reading.gpu_processes or ())
    if "earlyoom" in running and not _spares(words_of(system, running["earlyoom"]), system, models):
        msg = "earlyoom runs, and would kill the model first. Disable it, or name the model's processes in --avoid."
        yield Finding("killers", WARNING, "earlyoom", f"{msg} {_INSTEAD}")
    if "systemd-oomd" in running and (cgroup := _watched_around(system, reading, models, timeout)):
        msg = f"systemd-oomd watches {cgroup}, which has the model, and may kill that first."
        yield Finding("killers", WARNING, "oomd", f"{msg} Disable it, or set ManagedOOMPreference=omit. {_INSTEAD}")


def _spares(words: Sequence[str], system: System, models: Sequence[Process]) -> bool:
    """Tell whether earlyoom has been told to pass over the model, or to kill nothing."""
    patterns = re.findall("\0--(?:avoid|ignore)[\0=]([^\0]+)", "\0".join(words))
    names = [name_of(system, each.pid) for each in models]
    with contextlib.suppress(re.error):
        is_avoided = all(any(re.search(pattern.strip("'"), name) for pattern in patterns) for name in names)
        return "--dryrun" in words or bool(patterns and is_avoided)
    return False


def _watched_around(system: System, reading: Reading, models: Sequence[Process], timeout: float) -> str | None:
    own = [*(cgroup for unit in reading.units for cgroup in unit.cgroups), *(each.cgroup or "" for each in models)]
    with contextlib.suppress(ReadError):
        for path in re.findall(r"(?m)^\s*Path: (/.*)$", system.run(["oomctl", "--no-pager"], timeout).stdout):
            if any(cgroup.startswith(path.rstrip("/") + "/") for cgroup in own):
                return str(path)
    return None
