"""A lab host under its watcher: a model that leaves so much, runaways beside it, and who was ended."""

import json
import re
import shlex
import subprocess

from lab.gpu import SPARK_IDLE
from lab.host import wait_for
from support.serving import lowest_available, serve

IDLE_MIB = SPARK_IDLE[1] // 1024
FAST = 13352  # MiB a second, which is 14 GB.
UNIT = "gpufleet-watcher.service"
# A test gives ram-hold these names, and the stand-in counts the real memory of what has them.
REAL = ("ram-hold", "cc1plus", "apt-get", "postgres")


def leaving(gib):
    """The MiB of a model that leaves this much."""
    return IDLE_MIB - round(gib * 1024)


def loading_to(gib, rate=60000):
    return f"/usr/local/bin/gpu-hold -g {rate} -t {leaving(gib)} {leaving(20)}"


class Watched:
    def __init__(self, direct, host):
        self.direct, self.host = direct, host
        self._sessions = []
        copies = "; ".join(f"cp /usr/local/bin/ram-hold /usr/local/bin/{name}" for name in REAL[1:])
        host.run(f"{copies}; printf '%s\\n' {' '.join(REAL)} >/var/lib/gpulab/real")

    def watch(self, **options):
        """As the role does it."""
        self.direct.options.update(options)
        return self.direct.succeeds("_watcher")

    def beside_a_model(self, left=2.4, **options):
        self.model = serve(self.host, "vllm", f"ExecStart=/usr/local/bin/gpu-hold {leaving(left)}")
        self.settles_at(left)
        self.watch(units="vllm", **options)
        return self

    def service(self, name, command, *properties):
        self.host.run(f"systemd-run --quiet --unit={name} {' '.join(f'-p {each}' for each in properties)} {command}")

    def session(self, script, terminal=False):
        """A login over SSH."""
        variables = self.host.connection()
        login = ["-i", variables["ansible_ssh_private_key_file"], *shlex.split(variables["ansible_ssh_common_args"])]
        argv = [
            "ssh",
            *login,
            "-tt" if terminal else "-T",
            "svc@host",
            script if terminal else f"exec 2>/dev/null; {script}",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._sessions.append(subprocess.Popen(argv, text=True, **pipes))
        return self._sessions[-1]

    def available(self):
        return int(re.search(r"MemAvailable: +(\d+)", self.host.run("cat /proc/meminfo"))[1]) / (1 << 20)

    def settles_at(self, gib):
        def has_settled():
            assert self.events() == self.events_before
            return abs(self.available() - gib) < 0.02

        self.events_before = self.events()
        wait_for(has_settled, f"{gib} GiB to be left")

    def events(self, kind="ended"):
        lines = self.host.run(f"journalctl --quiet --all -o json GPUFLEET_EVENT={kind}").splitlines()
        entries = map(json.loads, lines)
        return [{"msg": each["GPUFLEET_MSG"], **json.loads(each["GPUFLEET_DETAILS"])} for each in entries]

    def ended(self, count=1):
        """Wait for that many endings, and check that the host lives and that nothing stays frozen."""
        wait_for(lambda: len(self.events()) >= count, "the watcher to end something", 40)
        self.assert_well()
        events = self.events()
        assert len(events) == count, events
        return events[-1]

    def assert_well(self):
        wait_for(lambda: not self.frozen(), "the thaw", 10)
        assert lowest_available(self.host) > 0
        assert self.host.run(f"journalctl --quiet -o cat --unit={UNIT} | grep -A30 Traceback || true") == ""

    def assert_nothing_ended(self):
        """Once the watcher has had time to judge what is there now."""
        beats = {self.beat()["at"]}
        wait_for(lambda: beats.add(self.beat()["at"]) or len(beats) > 2, "two more heartbeats")
        self.assert_well()
        assert self.events() == []

    def beat(self):
        return wait_for(lambda: json.loads(self.host.run("cat /run/gpufleet/watcher.alive")), "a heartbeat")

    def frozen(self):
        return self.host.run("grep -rlx 1 --include=cgroup.freeze /sys/fs/cgroup", check=False).split()

    def is_alive(self, pid):
        return bool(self.host.run(f"grep -s '^State:.[^Z]' /proc/{pid}/status", check=False))

    def pids(self, name):
        return self.host.run(f"pgrep -r RSD -x {name}", check=False).split()

    def state_of(self, unit):
        return self.host.run(f"systemctl is-active {unit}", check=False)

    def close(self):
        for session in self._sessions:
            session.kill()
            session.wait()


def in_words(event):
    """Its message, without the figures that vary."""
    return re.sub(r"(?<=pid )\d+|(?<=session-)\w+|\d+(\.\d)?(?= [GM]iB(?!\.( |$)))", "N", event["msg"])
