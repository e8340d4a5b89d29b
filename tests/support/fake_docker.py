"""Docker for a FakeHost."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime

from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.commands import scripts
from support.fake_host import BUILD

NEVER = float("inf")


@dataclass
class Container:
    name: str
    gpu: float = 1
    policy: str = "no"
    healthy_after: float | None = None  # None for one that has no health check.
    until_healthy: str = "starting"
    auto_remove: bool = False
    project: str | None = None
    exists: bool = True
    pid: int = 0
    since: float | None = 0  # None for one that has never run.
    until: float = 0
    exit_code: int = 143
    was_stopped: bool = True
    asks_for_gpu: bool = False
    depends_on: str = ""
    memory_limit: int = 0

    @property
    def id(self):
        return f"{self.name.encode().hex():0<64}"

    @property
    def cgroup(self):
        return f"/system.slice/docker-{self.id}.scope"

    @property
    def labels(self):
        own = {"project": self.project, "service": self.name, "depends_on": self.depends_on}
        own.update({"project.working_dir": "/srv", "project.config_files": "/srv/c.yml"})
        return {f"com.docker.compose.{key}": value for key, value in own.items() if self.project}


class Docker:
    """An engine in memory, behind its command line. A start command `/bin/true NAME SECONDS` starts a container."""

    def __init__(self, host, monkeypatch):
        self._host, self._run, self._of_process = host, host._run, host._of_process
        self.containers, self.log, self.sessions, self.updates = {}, [], {}, []
        self.daemon = host.add("docker", holds=None)
        self.image = self.tagged = "sha256:old"  # What the containers were made from, and what their tag names now.
        self.is_mute = lambda: False
        host.add("docker.socket")
        host.files["/proc/self/maps"] = b"7f00-7f01 r--p 00000000 fe:00 1 /usr/lib/ld-linux.so.2\n"
        host.options["units"] = []
        host._run, host._of_process, host.list_folders = self._answer, self._with_stat, lambda _path: []
        host.run_with = lambda argv, timeout, **_popen: self._answer(argv, timeout, None)
        monkeypatch.setattr(scripts, "detach", self._launch)
        monkeypatch.setattr(scripts, "kill_group", host.end)

    def add(self, name, running=True, listed=True, entry=(), **traits):
        container = self.containers[name] = Container(name, **traits)
        if listed:
            self._host.options.setdefault("workloads", []).append({"container": name, **dict(entry)})
        if running:
            self.start(container)
            container.since -= 10_000 if container.healthy_after != NEVER else 0
        return container

    def start(self, container):
        if not container.pid:
            container.pid = self._host.spawn(
                container.name, container.cgroup, **({"gpu": container.gpu} if container.gpu else {})
            )
            container.exists, container.since = True, self._host.now
            self.sessions[container.pid] = container.pid, self._host.now
            self.log.append(("start", container.name))

    def stop(self, container, exit_code=143, by_itself=False):
        self._host.end_all_in(container.cgroup)
        container.until, container.exit_code, container.was_stopped = self._host.now, exit_code, not by_itself
        container.pid, container.exists = 0, not container.auto_remove
        self.log.append(("stop", container.name))

    @property
    def running(self):
        return {name for name, container in self.containers.items() if container.pid}

    @property
    def policies(self):
        return {name: container.policy for name, container in self.containers.items()}

    def _launch(self, argv, _surroundings, adopt, ended):
        adopt(pid := self._host.spawn("launcher", BUILD))
        self._host.end(pid)
        ended(0)
        self._host.after(float(argv[-1]), lambda: self.start(self.containers[argv[-2]]))

    def _with_stat(self, pid, name):
        if name != "stat" or pid not in self.sessions:
            return self._of_process(pid, name)
        session, since = self.sessions[pid]
        return f"{pid} (x) S 1 1 {session} {'0 ' * 15}{round(since * os.sysconf('SC_CLK_TCK'))}"

    def _answer(self, argv, timeout, account):
        if argv[0] == "busctl":
            self._host.processes[int(argv[argv.index("PIDs") + 3])].cgroup = f"/system.slice/{argv[7]}"
            return Completed(0, "", "")
        return self._docker(argv) if argv[0] == "docker" else self._run(argv, timeout, account)

    def _docker(self, argv):
        verb, names = argv[2], argv[argv.index("--") + 1 :] if "--" in argv else []
        there = [each for each in self.containers.values() if each.exists]
        found = [each for each in there if {each.name, each.id, each.id[:12]} & set(names)]
        if verb == "container":
            if self.is_mute():
                return Completed(1, "", "Error: out of order")
            return Completed(0, json.dumps([*map(self._described, found)]), "")
        if verb == "ps":
            project = argv[-1].partition("com.docker.compose.project=")[2]
            states = {"--quiet": [True], "--filter=status=exited": [False]}.get(argv[-1], [True, False])
            listed = [each.name for each in there if (each.project == project if project else bool(each.pid) in states)]
            return Completed(0, " ".join(listed), "")
        if verb == "compose":
            self.image = self.tagged if "up" in argv else self.image
            return Completed(0, json.dumps({"services": {argv[-1]: {}}}), "")
        if verb == "image":
            return Completed(0, json.dumps([{"Id": names[0] if names[0].startswith("sha256:") else self.tagged}]), "")
        if verb == "tag" and not names[1].startswith("gpufleet"):
            self.tagged = names[0]
        for container in found:
            if verb == "update":
                container.policy = argv[3].removeprefix("--restart=")
                self.updates.append((container.policy, "running" if container.pid else "stopped", *argv[4:-2]))
            elif verb in ("start", "stop"):
                getattr(self, verb)(container)
        return Completed(0, "", "")

    def _time(self, uptime):
        if uptime is None:
            return "0001-01-01T00:00:00Z"
        return datetime.fromtimestamp(self._host.clock() - self._host.now + uptime, UTC).isoformat()

    def _described(self, container):
        state = {"Status": "running" if container.pid else "exited", "Pid": container.pid}
        state.update(StartedAt=self._time(container.since), FinishedAt=self._time(container.until))
        state.update(ExitCode=container.exit_code, StoppedByUser=container.was_stopped)
        if container.pid and container.healthy_after is not None:
            is_healthy = self._host.now >= container.since + container.healthy_after
            state["Health"] = {"Status": "healthy" if is_healthy else container.until_healthy}
        settings = {"RestartPolicy": {"Name": container.policy}, "AutoRemove": container.auto_remove}
        settings["Memory"] = container.memory_limit
        settings["DeviceRequests"] = [{"Capabilities": [["gpu"]]}] if container.asks_for_gpu else None
        made_of = {"Image": self.image, "Config": {"Labels": container.labels, "Image": "server:latest"}}
        return {"Id": container.id, "Name": container.name, "State": state, "HostConfig": settings, **made_of}
