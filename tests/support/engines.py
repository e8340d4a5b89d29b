"""Containers on a lab host. No image can be pulled, so the image is empty, and borrows the host's /usr."""

import json
import os
import re
import shlex

from lab import programs
from lab.host import wait_for
from support.serving import as_user, gpu_pids, linger

VOLUMES = ["/usr:/usr:ro", "/var/lib/gpulab:/var/lib/gpulab"]
FLAGS = "--network host --pid host " + " ".join(f"-v {volume}" for volume in VOLUMES)
STORES = "/var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/rootless"
MODEL, IDLE = "/usr/local/bin/gpu-hold 99700", "/usr/bin/sleep infinity"


def rank(number):
    """The model, under the name that vLLM gives its worker."""
    return f"/usr/bin/bash -c 'exec -a VLLM::Worker_TP{number} {MODEL}'"


class Engine:
    """Docker or Podman, with the image `model:1`."""

    def __init__(self, host, name="docker", user=None):
        self.host, self.name, self._user = host, name, user
        if name == "docker":
            host.run("systemctl enable --quiet --no-reload --now docker.socket docker.service")
            if os.environ.get("LAB_COMPOSE") == "5":
                plugins = "/usr/local/lib/docker/cli-plugins"
                host.run(f"mkdir -p {plugins}; ln -sf {programs.compose_5()} {plugins}")
                assert host.run("docker compose version") == host.run(f"{programs.compose_5()} version")
        if user:
            linger(host, user)
            storage = '[storage]\ndriver = "overlay"\ngraphroot = "/var/lib/rootless/storage"\n'
            host.write(f"/home/{user}/.config/containers/storage.conf", storage)
            host.run(f"chown -R {user}: /home/{user}")
        host.run("mkdir -p /image/usr /image/tmp; cd /image; ln -sf usr/bin usr/lib usr/lib64 .; tar cf ../image.tar .")
        self("import /image.tar model:1")

    def __call__(self, words, check=True):
        script = f"cd /; {self.name} {words}"
        if self._user:
            script = f"systemd-run --quiet --scope {as_user(self._user, script)}"
        return self.host.run(script, check=check)

    def create(self, name, flags="", command=MODEL, image="model:1"):
        return self(f"create --name {name} {FLAGS} {flags} {image} {command}")

    def serve(self, name, flags="", command=MODEL):
        return self._until_it_holds(f"run -d --name {name} {FLAGS} {flags} model:1 {command}", command)

    def exec(self, name):
        return self._until_it_holds(f"exec -d {name} {MODEL}", MODEL)

    def compose(self, project, services, verb="up -d", **top):
        common = {"image": "model:1", "network_mode": "host", "pid": "host", "volumes": VOLUMES, "command": IDLE}
        whole = {name: {**common, **service} for name, service in services.items()}
        file = {
            "services": {name: {key: it for key, it in each.items() if it is not None} for name, each in whole.items()},
            **top,
        }
        self.host.write(f"/opt/{project}/compose.yml", json.dumps(file))
        self(f"compose -f /opt/{project}/compose.yml {verb}")

    def shell(self, name, text):
        return self(f"exec {name} sh -ec {shlex.quote(text)}")

    def build(self, tag, step):
        self.host.write("/build/Dockerfile", f"FROM scratch\nADD image.tar /\n{step}\n")
        self.host.run("cp /image.tar /build")
        self(f"build --quiet --tag {tag} /build")

    def inspect(self, name):
        return json.loads(self(f"container inspect {name}"))[0]

    def all(self):
        """Each container's state and restart policy."""
        names = self._names("--all")
        # One that is removed between the two calls fails the second, which still describes the rest.
        found = json.loads(self(f"container inspect {' '.join(names)}", check=False)) if names else []
        return {each["Name"].lstrip("/"): (each["State"]["Status"], _policy(each)) for each in found}

    def running(self):
        return set(self._names())

    def ids(self):
        return {self.inspect(name)["Id"] for name in self._names("--all")}

    def helpers(self):
        """The copies' helpers that run."""
        return self("ps --filter name=gpufleet-copy --format '{{.Names}}'").split()

    def litter(self):
        """All that is there of the copies."""
        files = self.host.run("ls -A /var/lib/gpufleet", check=False)
        files += " " + self.host.run(f"find {STORES} -maxdepth 3 -name 'gpufleet-copy-*'", check=False)
        own = self("ps --all --format '{{.Names}}'") + "\n" + self("images --format '{{.Repository}}'")
        return re.findall(r"\S*gpufleet\S*", own) + re.findall(r"\S*(?:copy|launcher)-\S*", files)

    def _names(self, flags=""):
        """Without the helpers."""
        return [name for name in self(f"ps {flags} --format '{{{{.Names}}}}'").split() if "gpufleet-copy" not in name]

    def started_at(self, name):
        return self.inspect(name)["State"]["StartedAt"]

    def _until_it_holds(self, words, command):
        before = gpu_pids(self.host)
        self(words)
        return min(wait_for(lambda: gpu_pids(self.host) - before, "the GPU process")) if "gpu-hold" in command else None


def _policy(container):
    policy = container["HostConfig"]["RestartPolicy"]
    return (policy["Name"] or "no") + (f":{policy['MaximumRetryCount']}" if policy["MaximumRetryCount"] else "")


def serve_project(docker, model=MODEL):
    """The project `llm`: a model and a proxy serve, a second model has been stopped, and a one-shot has finished."""
    services = {
        "init": {"command": "/usr/bin/true"},
        "model": {"command": model},
        "proxy": {},
        "spare": {"command": model},
    }
    docker.compose("llm", services, "up -d spare")
    assert holds_the_model(docker.host)
    docker("stop llm-spare-1")
    docker.compose("llm", services, "up -d init model proxy")
    docker("wait llm-init-1")
    assert holds_the_model(docker.host)


def script(host, path, text):
    host.write(path, f"#!/bin/sh\nset -e\n{text}\n")
    host.run(f"chmod 755 {path}")


def install_launcher(host, path="/opt/launch.sh", name="vllm_node", model=MODEL):
    """As the common launchers do it: a container that only waits, is removed when it stops, and is given its server."""
    script(host, path, f"docker run -d --rm --name {name} {FLAGS} model:1 {IDLE}\ndocker exec -d {name} {model}")


def run_until_it_holds(host, command):
    before = gpu_pids(host)
    host.run(f"systemd-run --quiet --scope sh -c {shlex.quote(command)} >/dev/null 2>&1")
    return min(wait_for(lambda: gpu_pids(host) - before, "the GPU process"))


def holds_the_model(host):
    """Once it has loaded, the host has one GPU process."""
    return len(wait_for(lambda: gpu_pids(host), "the model to load")) == 1
