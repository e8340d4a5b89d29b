"""The processes that `exec`, or typing at its prompt, has put into a container. No start brings those back."""

from __future__ import annotations

from collections.abc import Sequence

from ..._os.lineage import with_descendants
from ..._os.system import System
from .container import Container

_INITS = ("docker-init", "podman-init", "tini")


def from_exec(system: System, container: Container, pids: Sequence[int]) -> list[int]:
    """Pick the processes that came from an exec.

    The engine lists an exec only while its first process lives, and a server that it began may long outlive that.

    So this goes by sessions: each exec begins one. A server may begin sessions too, for its own descendants. But an
    orphan also becomes a descendant of the main process, so where that only waits, it has none of its own.
    """
    family = with_descendants(system, [container.pid])
    children = system.read_optional(f"/proc/{container.pid}/task/{container.pid}/children").split()
    has_init = _name(system, container.pid) in _INITS
    leaders = (container.pid, *map(int, children[: int(has_init)]))
    if container.is_shell:
        return [pid for pid in pids if pid not in leaders or not _name(system, pid).endswith(("sh", *_INITS))]
    own, sessions = {_session(system, pid) for pid in leaders}, {pid: _session(system, pid) for pid in pids}
    return [
        pid
        for pid, session in sessions.items()
        if session and session not in own and (container.only_waits or pid not in family)
    ]


def _name(system: System, pid: int) -> str:
    return system.read_optional(f"/proc/{pid}/comm").strip()


def _session(system: System, pid: int) -> str | None:
    fields = system.read_optional(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[3] if fields[3:] else None
