"""The system, the interpreter, systemd and the container engines."""

from __future__ import annotations

import contextlib
import os
import re
import sys

from .._core.errors import ReadError
from .._core.spelling import option
from .._gate.reading import Reading
from .._options.settings import Settings
from .._os.interpreter import trusted_python
from .._os.machine import Machine
from .._os.system import System
from .._state.watcher_files import JOBS_ONLY, WATCHER_UNIT, read_heartbeat
from .._watch.options import KILL, REPORT
from .._watch.settings_file import SETTINGS_FILE
from .._workloads.containers.engine import Down, Engine, NotInstalled
from .._workloads.systemd.systemctl import Systemctl
from .._workloads.units import DOCKER, PODMAN
from .findings import OK, PROBLEM, SKIPPED, WARNING, Finding, sentence

_WATCHER_DOES = {
    KILL: "ends the culprit",
    REPORT: "only reports whom it would end",
    JOBS_ONLY: "ends only guarded commands",
}


def of_system(system: System) -> Finding:
    release = dict(re.findall(r'(?m)^(ID|VERSION_ID)="?([^"\n]*)', system.read_optional("/etc/os-release")))
    name, version, kernel = release.get("ID", "linux"), release.get("VERSION_ID"), os.uname()
    msg = f"{' '.join(filter(None, (name, version)))} on {kernel.machine}, with Linux {kernel.release}."
    facts = {"os": name, "version": version, "arch": kernel.machine, "kernel": _version_in(kernel.release)}
    return Finding("system", OK, "read", msg, {**facts, "root": system.uid() == 0})


def of_watcher(system: System, reading: Reading) -> Finding:
    """Say whether the host is watched."""
    beat = read_heartbeat(system)
    if beat:
        when = "always" if beat.always else "while the collection has work here"
        return Finding("watcher", OK, beat.mode, f"The watcher is on {when}, and {_WATCHER_DOES[beat.mode]}.")
    if system.exists(SETTINGS_FILE):
        msg = f"The watcher should be on, and is not. Run systemctl start {WATCHER_UNIT}, and read its journal."
        return Finding("watcher", WARNING, "down", msg)
    when = "the collection has work here" if reading.is_unified else "a guarded command runs"
    msg = f"The host is not watched now. It is whenever {when}, and always with the role watcher."
    return Finding("watcher", OK, "on_demand", msg)


def of_python(machine: Machine, settings: Settings) -> Finding:
    """Check who owns this Python. A host's own restore runs as root, and so only on one that root alone owns."""
    warnings: list[str] = []
    trusted, version = trusted_python(machine, warnings), ".".join(map(str, sys.version_info[:3]))
    this, facts = f"Python {version} at {machine.python}", {"version": version}
    if warnings:
        return Finding("python", WARNING, "untrusted", f"{this}. {warnings[0]}", facts)
    if trusted == machine.python:
        return Finding("python", OK, "trusted", f"{this}, which root alone owns.", facts)
    msg = f"{this}. Others than root can change it, so a host's own restore runs on {trusted}."
    if settings.gpu_source == "nvml":
        msg += f" {option('gpu_source')} is nvml, so that needs pynvml."
        return Finding("python", WARNING, "replaced", msg, facts)
    return Finding("python", OK, "replaced", msg, facts)


def of_systemd(system: System, timeout: float) -> Finding:
    if not system.exists("/run/systemd/system"):
        msg = "systemd does not run this host. A gate works without it, but a vacate and a guarded command do not."
        return Finding("systemd", PROBLEM, "absent", msg)
    try:
        version = _version_in(Systemctl(system, None, timeout).call(["show", "--property=Version"], []))
    except ReadError as error:
        return Finding(
            "systemd", PROBLEM, "failed", sentence(f"systemd does not answer: {error}"), {"cause": error.cause}
        )
    return Finding("systemd", OK, "running", f"systemd {version} runs this host.", {"version": version})


def of_engines(system: System, timeout: float) -> list[Finding]:
    findings = []
    for name, ask in ((DOCKER, _of_docker), (PODMAN, _of_podman)):
        try:
            findings.append(ask(system, timeout))
        except NotInstalled:
            findings.append(Finding(name, SKIPPED, "absent", f"{name.title()} is not installed."))
        except Down:
            findings.append(Finding(name, SKIPPED, "down", f"{name.title()} is down, and was not started to be asked."))
        except ReadError as error:
            findings.append(Finding(name, WARNING, "failed", sentence(error.cause), {"cause": error.cause}))
    return findings


def _of_docker(system: System, timeout: float) -> Finding:
    engine = Engine(system, DOCKER, None, timeout)
    engine.check_up()
    version, compose = _version_in(engine.call("version", "--format={{.Server.Version}}")), None
    with contextlib.suppress(ReadError):
        compose = _version_in(engine.call("compose", "version", "--short"))
    msg = f"Docker {version} answers, " + (f"with Compose {compose}." if compose else "without Compose.")
    return Finding(DOCKER, OK, "running", msg, {"version": version, "compose": compose})


def _of_podman(system: System, timeout: float) -> Finding:
    """Report Podman's version. Any other question would have Podman set up its storage."""
    if system.which(PODMAN) is None:
        raise NotInstalled(PODMAN)
    done = system.run([PODMAN, "--version"], timeout)
    if done.code:
        raise ReadError(f"podman --version exited {done.code}")
    version = _version_in(done.stdout)
    return Finding(PODMAN, OK, "installed", f"Podman {version} is installed.", {"version": version})


def _version_in(text: str) -> str:
    """Take the version's numbers alone, since what follows them is whatever the builder chose."""
    found = re.search(r"[0-9]+(\.[0-9]+){0,2}", text)
    return found[0] if found else "of an unknown version"
