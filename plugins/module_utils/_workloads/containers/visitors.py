"""The processes that `exec` has put into a container. Starting the container does not bring those back."""

from __future__ import annotations

from collections.abc import Sequence

from ..._os.lineage import with_descendants
from ..._os.system import System
from .container import Container


def from_exec(system: System, container: Container, pids: Sequence[int]) -> list[int]:
    """The engine lists an exec only while its first process lives, and a server that it began may long outlive that.

    So this goes by sessions: each exec begins one. A server may begin sessions too, for its own descendants. But an
    orphan also becomes a descendant of the main process, so where that only waits, it has none of its own.
    """
    family = with_descendants(system, [container.pid])
    children = system.read_optional(f"/proc/{container.pid}/task/{container.pid}/children").split()
    has_init = system.read_optional(f"/proc/{container.pid}/comm").strip() in ("docker-init", "podman-init", "tini")
    own = {_session(system, pid) for pid in (container.pid, *map(int, children[: int(has_init)]))}
    sessions = {pid: _session(system, pid) for pid in pids}
    return [
        pid
        for pid, session in sessions.items()
        if session and session not in own and (container.only_waits or pid not in family)
    ]


def _session(system: System, pid: int) -> str | None:
    fields = system.read_optional(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[3] if fields[3:] else None
