"""Reading every cgroup's processes and memory. It asks only the kernel."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping

from .._core.quantities import KIB
from .._os.cgroups import cgroup_root, read_cgroup
from .._os.marks import is_package_manager
from .._os.system import System
from .._state.job_names import JOB_PREFIX, job_cgroup, job_containers_file
from .._state.watcher_files import WATCHER_UNIT
from .._workloads.containers.cgroups import container_id_of
from .._workloads.units import START_SCOPE
from .trends import Use
from .work import CONTAINER, SERVICE, SESSION, VITAL, Cgroup, Member, has_run

GPU_DEVICE, SHARED_FILE = r"/dev/nvidia-uvm$", r"^/dev/shm/"  # Every CUDA program opens the first, and no desktop does.
_VITAL_UNIT = (
    r"init\.scope|libpod-conmon-.*|"
    r"(systemd-[a-z-]+|dbus.*|docker|snap\.docker\..*|containerd|podman|nvidia-persistenced|gpufleet-.*)\.service"
)
_STATUS = re.compile(
    r"Name:\t(.*?)\n.*?\nPPid:\t(\d+)\n.*?\nRssAnon:\s+(\d+) kB\n.*?RssShmem:\s+(\d+) kB\n"
    r".*?VmSwap:\s+(\d+) kB\n.*?\nvoluntary_ctxt_switches:\t(\d+)\nnonvoluntary_ctxt_switches:\t(\d+)",
    re.DOTALL,
)
_CHARGED = r"(?m)^(anon|shmem|slab_unreclaimable|pagetables|sock) ([0-9]+)$"


def list_cgroups(system: System) -> dict[str, Cgroup]:
    """List the cgroups of all units and containers, without their processes. This takes milliseconds."""
    root = cgroup_root(system) or ""
    found = {path: _described(system, root, path, kind) for path, kind in _walk(system, root, "")}
    for job in [each.job for each in found.values() if each.job]:
        with contextlib.suppress(ValueError):
            own = json.loads(system.read_optional(job_containers_file(job))).get("own", ())
            found.update({path: found[path]._replace(job=job) for path in own if path in found})
    return found


def take_census(system: System, before: Mapping[str, Cgroup]) -> dict[str, Cgroup]:
    """Read the processes too, but only where some have run since `before`."""
    root, found = cgroup_root(system) or "", {}
    for path, cgroup in list_cgroups(system).items():
        if has_run(cgroup.cpu_time, before.get(path)):
            members = tuple(filter(None, (_member(system, pid) for pid in read_cgroup(system, path))))
            found[path] = cgroup._replace(members=members, charged=_charged(system, root + path))
        else:
            found[path] = cgroup._replace(members=before[path].members, charged=before[path].charged)
    return found


def _walk(system: System, root: str, above: str) -> Iterator[tuple[str, str]]:
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = system.list_folders(root + above)
    if above and not names and not above.endswith((".slice", ".mount", ".socket", ".swap")):
        yield above, SESSION  # Something other than systemd has made it.
    for name in names:
        path = f"{above}/{name}"
        if name == WATCHER_UNIT:
            continue  # Its forks would seem to be memory that it has taken.
        if name.startswith(JOB_PREFIX):
            yield path, SERVICE
        elif re.fullmatch(_VITAL_UNIT, name):
            yield path, VITAL
        elif container_id_of(path):
            yield path, CONTAINER
        elif name.endswith(".scope"):
            yield path, SERVICE if name.startswith(START_SCOPE) else SESSION
        elif name.endswith(".service") and not name.startswith("user@"):
            yield path, SERVICE
        else:
            yield from _walk(system, root, path)


def _described(system: System, root: str, path: str, kind: str) -> Cgroup:
    unit = path.rpartition("/")[2]
    job = unit.removeprefix(JOB_PREFIX).removesuffix(".service") if unit.startswith(JOB_PREFIX) else None
    used = re.match(r"usage_usec ([0-9]+)", system.read_optional(f"{root}{path}/cpu.stat"))
    return Cgroup(path, kind, unit, int(used[1]) if used else None, (), job=job, freezes=job and job_cgroup(job))


def _member(system: System, pid: int) -> Member | None:
    """Read a process. A kernel thread and a zombie have no memory, and are left out."""
    found = _STATUS.match(system.read_optional(f"/proc/{pid}/status"))
    if found is None:
        return None
    parent, anonymous, shared, swapped, *switches = map(int, found.groups()[1:])
    name = found[1]
    return Member(pid, parent, name, (anonymous + swapped) * KIB, shared * KIB, sum(switches), is_package_manager(name))


def _charged(system: System, folder: str) -> Use | None:
    sizes = {name: int(size) for name, size in re.findall(_CHARGED, system.read_optional(f"{folder}/memory.stat"))}
    if not sizes:
        return None
    shared, swapped = sizes.pop("shmem", 0), int(system.read_optional(f"{folder}/memory.swap.current") or 0)
    return Use(sum(sizes.values()) + swapped, shared)
