"""The processes that `exec`, or typing at its prompt, has put into a container. No start brings those back."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._os.lineage import all_pids, name_of, session_of, with_descendants, words_of
from ..._os.sockets import read_sockets
from ..._os.system import System
from ..units import DOCKER, PODMAN
from .api import ask_docker
from .container import Container
from .engine import Engine

_INITS = ("docker-init", "podman-init", "tini")


def from_exec(system: System, container: Container, pids: Sequence[int]) -> list[int]:
    """Pick the processes that came from an exec.

    The engine lists an exec only while its first process lives, and a server that it began may long outlive that.

    So this goes by sessions: each exec begins one. A server may begin sessions too, for its own descendants. But an
    orphan also becomes a descendant of the main process, so where that only waits, it has none of its own.
    """
    family = with_descendants(system, [container.pid])
    children = system.read_optional(f"/proc/{container.pid}/task/{container.pid}/children").split()
    has_init = name_of(system, container.pid) in _INITS
    leaders = (container.pid, *map(int, children[: int(has_init)]))
    if container.is_shell:
        return [pid for pid in pids if pid not in leaders or not name_of(system, pid).endswith(("sh", *_INITS))]
    own, sessions = {session_of(system, pid) for pid in leaders}, {pid: session_of(system, pid) for pid in pids}
    return [
        pid
        for pid, session in sessions.items()
        if session and session not in own and (container.only_waits or pid not in family)
    ]


def find_server(engine: Engine, container: Container, visitors: Sequence[int], on_gpus: Collection[int]) -> str | None:
    """Describe a visitor that serves, if there is one. Somebody's shell or `tail -f` does not."""
    system = engine.system
    if pid := next((pid for pid in visitors if pid in on_gpus), None):
        return f"a GPU process (pid {pid})"
    if pid := next((pid for pid in visitors if read_sockets(system, [pid]).listening), None):
        return f"a listening process (pid {pid})"
    sessions = {pid: session_of(system, pid) for pid in visitors}
    watched = {session_of(system, container.pid), 0}  # What was typed at its prompt has that prompt's session.
    if visitors and container.is_shell:
        watched |= {sessions[pid] for pid in with_descendants(system, [container.pid]) if pid in sessions}
    if {*sessions.values()} - watched:
        watched |= _attached(engine, container, {*sessions.values()} & {*visitors})
    pid = next((pid for pid in visitors if sessions[pid] not in watched and session_of(system, pid)), None)
    return f"a detached process (pid {pid})" if pid else None


def _attached(engine: Engine, container: Container, leaders: set[int]) -> set[int]:
    """Pick the execs whose output somebody takes, as a person or a health check does, by their first processes."""
    if engine.name != DOCKER:
        system = engine.system
        clients = [words_of(system, pid) for pid in all_pids(system) if name_of(system, pid) == PODMAN]
        named = (words for words in clients if any(word == container.name or _is_id(word, container) for word in words))
        return leaders if any({"exec", "healthcheck"} & {*words} for words in named) else set()
    found = set()
    for each in (it for now in engine.inspect([container.id]) for it in now.execs):
        state = ask_docker(engine, "GET", f"/exec/{each}/json", quietly=True)  # It may have ended.
        if state and (state["OpenStdout"] or state["OpenStdin"]):
            found.add(state["Pid"])
    return found


def _is_id(word: str, container: Container) -> bool:
    return len(word) >= 3 and container.id.startswith(word)
