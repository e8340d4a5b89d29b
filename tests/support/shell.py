"""The gpufleet command on a lab host."""

import json
import shlex
import subprocess

from lab.host import wait_for
from support.terminal import Terminal

PAUSE = "until [ -e /go ]; do sleep 0.1; done"


class Shell:
    def __init__(self, direct, host):
        self._direct, self.host = direct, host
        self._started, self._terminals = [], []

    def install(self, **options):
        self._direct.options.update(options)
        return self._direct.succeeds("cli_installed")

    def start(self, line, user="root"):
        script = f"exec setpriv --reuid={user} --regid={user} --clear-groups gpufleet {line}"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._started.append(subprocess.Popen(self.host.command(script), text=True, **pipes))
        return self._started[-1]

    def run(self, line, user="root"):
        return ended(self.start(line, user))

    def json(self, line, code=0, user="root"):
        verb, _space, rest = line.partition(" ")
        done = self.run(f"{verb} --json {rest}", user)
        assert done.returncode == code, done
        return json.loads(done.stdout)

    def job(self, flags, command="gpu-hold 1000"):
        """Start one, and return once it has said that it holds its memory."""
        process = self.start(f"run {flags} -- {command}")
        process.first_line = process.stdout.readline()
        assert process.first_line, process.stderr.read()
        return process

    def detach(self, name, script="true", flags="", user="root"):
        done = self.run(f"run --detach --name {shlex.quote(name)} {flags} -- sh -c {shlex.quote(script)}", user)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def states(self, user="root"):
        return [(job["name"], job["state"]) for job in self.json("jobs", user=user)["jobs"]]

    def add_members(self, **options):
        """ana and ben are in the group research, which may use the command, and svc is not."""
        self.host.run("groupadd -f research")
        for name in ("ana", "ben"):
            self.host.run(f"id {name} || useradd --create-home --password '*' -s /bin/bash -G research {name}")
        return self.install(group="research", **options)

    def terminal(self, user="ops"):
        self._terminals.append(Terminal(self.host, user))
        return self._terminals[-1]

    def leases(self):
        return {lease["name"]: lease for lease in self.json("status")["leases"]}

    def job_unit(self):
        return wait_for(
            lambda: self.host.run("ls /sys/fs/cgroup/system.slice | grep gpufleet-job-", check=False), "a job"
        )

    def signal(self, name, words):
        """To the gpufleet command that has these words."""
        self.host.run(f"pkill -{name} -f {shlex.quote('^[^ ]*python.*gpufleet run.*' + words)}")

    def close(self):
        for terminal in self._terminals:
            terminal.drop()
        for process in self._started:
            process.kill()
            process.wait()


def ended(process):
    stdout, stderr = process.communicate(timeout=200)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
