"""The commands of a server that no unit and no container engine can start again, as far as the host shows them."""

from __future__ import annotations

import contextlib
import os
import re

from .._core.coerce import Argv
from .._core.errors import ReadError
from .._core.figures import Process
from .._os.lineage import name_of, parent_of, words_of
from .._os.system import System

_AROUND_A_SERVER = r"(ba|da|z)?sh|su|sudo|runuser|flock|sshd.*|tmux.*|screen|SCREEN|cron|systemd|tini|.*-shim.*|conmon"
_PLAIN = r"\w[\w.+-]*"  # Anything else could be a secret, or be taken for a template.
_PODS = "/var/log/pods"


def commands_for(system: System, process: Process, swarm_service: str | None, timeout: float) -> dict[str, Argv]:
    """Give `running` and `stop`, or those of them that can be told. Only its owner knows `start`."""
    line = [process.pid]
    while (parent := parent_of(system, line[-1])) > 1:
        line.append(parent)
    if session := _tmux_session(system, process, line, timeout):
        return {"running": ("tmux", "has-session", "-t", session), "stop": ("tmux", "kill-session", "-t", session)}
    around = next((at for at, pid in enumerate(line) if re.fullmatch(_AROUND_A_SERVER, name_of(system, pid))), None)
    pattern = _pattern(words_of(system, line[: around or None][-1]))
    which = (*(("-u", process.user) if process.user and not process.container else ()), "-f", pattern or "")
    commands: dict[str, Argv] = {"running": ("pgrep", *which)} if pattern else {}
    if swarm_service and re.fullmatch(_PLAIN, swarm_service):
        commands["stop"] = ("docker", "service", "scale", f"{swarm_service}=0")
    elif pod := _scaled_down(system, process):
        commands["stop"] = pod
    elif pattern and not (process.container or (process.name or "").startswith("ray::")):
        commands["stop"] = ("pkill", *which)
    return commands


def _tmux_session(system: System, process: Process, line: list[int], timeout: float) -> str | None:
    """Name its session exactly, since tmux takes a plain name for the start of any."""
    if not any(name_of(system, pid).startswith("tmux") for pid in line):
        return None
    with contextlib.suppress(ReadError):
        argv = ["tmux", "list-panes", "-a", "-F", "#{pane_pid} #{session_name}"]
        panes = re.findall(
            rf"(?m)^([0-9]+) ({_PLAIN})$", system.run(argv, timeout, system.account(process.user or "0")).stdout
        )
        return next((f"={name}" for pid, name in panes if int(pid) in line), None)
    return None


def _pattern(words: list[str]) -> str | None:
    """Match the program, and for an interpreter also its script or module. No other argument is shown."""
    names = [os.path.basename(words[0].partition(" ")[0])]
    if names[0].startswith("python"):
        names += [os.path.basename(word) for word in words[1:] if not word.startswith("-")][:1] or [""]
    if not all(re.fullmatch(_PLAIN, name) for name in names) or "-c" in words[1:2]:
        return None
    return "^" + " (-[^ ]+ )*".join("([^ ]*/)?" + re.sub(r"([.+])", r"[\1]", name) for name in names) + "( |$)"


def _scaled_down(system: System, process: Process) -> Argv | None:
    """Give the command that stops its pod. Kubernetes names a pod after what owns it."""
    uid = re.search(r"pod([0-9a-f_-]{36})", process.cgroup or "")
    if not (uid and system.exists(_PODS)):
        return None
    folder = next((each for each in system.list_dir(_PODS) if each.endswith(uid[1].replace("_", "-"))), "_")
    namespace, pod = folder.split("_")[:2]
    for kind, suffix in (("deployment", "-[a-z0-9]{6,10}-[a-z0-9]{5}"), ("statefulset", "-[0-9]+")):
        if owner := re.fullmatch(f"({_PLAIN}){suffix}", pod):
            return "kubectl", "scale", f"--namespace={namespace}", "--replicas=0", f"{kind}/{owner[1]}"
    return None
