"""The host's services and timers, as far as they tell what runs a model and what watches it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from .._core.errors import ReadError
from .._os.system import System
from .._workloads.containers.owners import mentions, read_commands, scripts_in
from .._workloads.systemd.graph import is_vital
from .._workloads.systemd.systemctl import manager_of
from .._workloads.units import UnitName, could_be_listed

# What these start is somebody else's, and stopping them would stop far more than a model.
_LAUNCHERS = "cron.* crond.* atd.* *getty@* rc-local.* docker.* containerd.* podman* kubelet.* k3s* slurmd.* gpufleet-*"

_RUNS_A_MODEL = r"\b(vllm serve|vllm\.entrypoints|sglang(\.launch_server| serve)|llama-server|trtllm-serve)\b|--gpus\b"


class Services:
    """The services of the system's manager and of every user's manager that runs."""

    def __init__(self, system: System, timeout: float) -> None:
        self._system, self._timeout = system, timeout
        accounts = map(system.account, system.list_dir("/run/user") if system.exists("/run/user") else ())
        self._users = [None, *(account.name for account in accounts if account)]
        self._all = read_commands(system, [UnitName("*.service", user) for user in self._users], timeout)
        # The commands of those that run, and that a vacate could stop and start again.
        self.listable = {
            unit: text
            for unit, text in self._all.items()
            if could_be_listed(unit.name)
            and not (is_vital(unit) or any(fnmatchcase(unit.name, pattern) for pattern in _LAUNCHERS.split()))
            and not re.search(r"(?m)^(Transient=yes|ActiveState=(inactive|failed))$", text)
        }
        self._timers = dict(self._read_timers())

    def stopped_servers(self) -> list[UnitName]:
        """List the services that are down, and whose own files, which somebody wrote on this host, run a model."""
        accounts = filter(None, map(self._system.account, filter(None, self._users)))
        folders: dict[str | None, str] = {None: "/etc/systemd/system"}
        folders.update({account.name: f"{account.home}/.config/systemd/user" for account in accounts})
        found = []
        for user, folder in folders.items():
            with contextlib.suppress(OSError):
                for name in sorted(self._system.list_dir(folder)):
                    unit, text = UnitName(name, user), self._system.read_optional(f"{folder}/{name}")
                    words = " ".join(re.findall(r"(?m)^ExecStart=(.*)$", text.replace("\\\n", " "))).split()
                    runs_a_model = re.search(_RUNS_A_MODEL, " ".join([*words, *scripts_in(self._system, words)]))
                    if runs_a_model and re.fullmatch(r"[\w.-]+\.service", name) and unit not in self.listable:
                        found.append(unit)
        return found

    def watchers_of(self, name: str) -> list[UnitName]:
        """The timers whose command, or whose script, names it and starts something."""
        words = {name, name.removesuffix(".service")}
        return [
            timer
            for timer, text in self._timers.items()
            if any(mentions(text, word) for word in words) and re.search(r"\b((re)?start|up|run)\b", text)
        ]

    def _read_timers(self) -> Iterator[tuple[UnitName, str]]:
        for user in self._users:
            with contextlib.suppress(ReadError):
                verb = ["show", "--property=Id,Unit,ActiveState"]
                for block in manager_of(self._system, user, self._timeout).call(verb, ["*.timer"]).split("\n\n"):
                    timer = dict(re.findall(r"(?m)^(\w+)=(.*)$", block))
                    if timer.get("ActiveState") == "active":
                        text = self._all.get(UnitName(timer.get("Unit", ""), user), "")
                        lines = " ".join(re.findall(r"argv\[\]=(.*?) ; ignore_errors=", text, re.DOTALL))
                        yield UnitName(timer["Id"], user), " ".join([lines, *scripts_in(self._system, lines.split())])
