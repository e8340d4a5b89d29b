"""Containers as the kernel sees them, with no engine asked."""

from __future__ import annotations

import contextlib
import re

from ..._os.cgroups import cgroup_root, read_cgroup
from ..._os.processes import parse_cgroup
from ..._os.system import System
from ..units import engine_of

# A container's own cgroup ends in its id. That of a step of `docker build` ends in a shorter one, of BuildKit's.
_CONTAINER = r"(?:^|[/:-])([0-9a-f]{64})(?:\.scope)?$"
_BUILD_STEP = r"(?:buildkit/|:docker:|:buildkit:)[0-9a-z]{25}(?:\.scope)?$"
BUILD_STEP = "buildkit"


def cgroup_of(system: System, container_id: str, pid: int) -> str | None:
    """Find the container's cgroup, or None where it has none of its own, as a rootless one may not."""
    cgroup = parse_cgroup(system.read_optional(f"/proc/{pid}/cgroup")) if pid else None
    match = re.match(rf".*{re.escape(container_id)}[^/]*", cgroup or "")
    return match[0] if match else None


def container_id_of(cgroup: str) -> str | None:
    """Give the id of the container whose own cgroup this is, or BUILD_STEP."""
    if match := re.search(_CONTAINER, cgroup):
        return None if "-conmon-" in cgroup else match[1]
    return BUILD_STEP if re.search(_BUILD_STEP, cgroup) else None


def container_cgroups(system: System) -> dict[str, str]:
    """The id of the container of each, or BUILD_STEP."""
    root, found, waiting = cgroup_root(system), {}, [""]
    while root and waiting:
        cgroup = waiting.pop()
        if container_id := container_id_of(cgroup):
            found[cgroup] = container_id
        else:
            with contextlib.suppress(OSError):
                waiting += [f"{cgroup}/{name}" for name in system.list_folders(root + cgroup)]
    return found


def live_containers(system: System, engine: str, uid: str | None) -> list[str]:
    """The ids of those that have processes."""
    return [
        container_id
        for cgroup, container_id in container_cgroups(system).items()
        if container_id != BUILD_STEP and engine_of(cgroup) == (engine, uid) and read_cgroup(system, cgroup)
    ]
