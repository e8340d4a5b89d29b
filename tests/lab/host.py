"""One lab host: systemd-nspawn over an overlay, in namespaces and a cgroup of its own."""

import contextlib
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

from .image import BASE, DEBIAN_13, DOCKER_28, KEY, LAB, SITE_PACKAGES

# Each pytest worker has a rack to itself.
RACKS, RACK_SIZE = 3, 4
IMAGE = {"": BASE, "debian13": DEBIAN_13, "docker28": DOCKER_28}[os.environ.get("LAB_IMAGE", "")]
ENGINES = DEBIAN_13 if IMAGE == BASE else IMAGE
TAG = "gpufleet-lab-" + hashlib.sha256(bytes(LAB)).hexdigest()[:8]


def rack(number):
    return [Host(f"spark-{'abc'[number]}{slot + 1}") for slot in range(RACK_SIZE)]


def wait_for(condition, what, seconds=90):
    end = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > end:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


class Scriptable:
    """Running scripts on a host, given its `command`."""

    def run(self, script, stdin="", check=True, timeout=600):
        """Run a shell script as root, without Ansible."""
        done = subprocess.run(
            self.command(script), input=stdin, capture_output=True, text=True, timeout=timeout, check=False
        )
        assert done.returncode == 0 or not check, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, text):
        self.run(f"mkdir -p {shlex.quote(os.path.dirname(path))}; cat >{shlex.quote(path)}", text)


class Host(Scriptable):
    def __init__(self, name):
        self.name = name
        self.folder = LAB / "hosts" / name
        top = Path("/sys/fs/cgroup")
        trees = [top] if (top / "cgroup.procs").exists() else [top / "unified", top / "systemd"]
        self._cgroups = [tree / f"{TAG}-{name}" for tree in trees if tree.is_dir()]

    def power_on(self, image=IMAGE):
        """Start booting; `wait_until_up` finishes. A host that has a disk keeps its image."""
        hosts_file = self.folder / "upper/etc/hosts"
        if not hosts_file.exists():
            hosts_file.parent.mkdir(parents=True)
            (self.folder / "base").symlink_to(image)
            hosts_file.write_text(f"127.0.0.1 localhost {self.name}\n")
            hosts_file.with_name("hostname").write_text(f"{self.name}\n")
        with open(self.folder / "log", "w") as log:
            script = Path(__file__).with_name("boot.sh")
            argv = ["setsid", "--fork", "unshare", "--mount", "sh", script, self.name, *self._cgroups]
            subprocess.run(argv, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)

    def wait_until_up(self):
        pid = wait_for(self._find_init, f"{self.name} to boot; see {self.folder}/log")
        (self.folder / "pid").write_text(str(pid))
        wait_for(lambda: self.run("systemctl is-active multi-user.target", check=False) == "active", self.name)

    def _find_init(self):
        for pid in self._processes():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_text()
                if status.startswith("Name:\tsystemd\n") and f"\t{pid}\t1\n" in status:
                    return pid
        return None

    def _processes(self):
        pids = []
        for folder, _folders, _files in os.walk(self._cgroups[0]):
            with contextlib.suppress(OSError):
                pids += map(int, Path(folder, "cgroup.procs").read_text().split())
        return pids

    def cut_power(self):
        """Kill everything at once. The disk stays."""

        def all_dead():
            pids = self._processes()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        def cgroups_removed():
            for cgroup in self._cgroups:
                for folder, _folders, _files in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(folder)
            return not any(cgroup.exists() for cgroup in self._cgroups)

        (self.folder / "pid").unlink(missing_ok=True)
        if init := self._find_init():
            os.kill(init, signal.SIGKILL)  # First, or it would react to the deaths of the rest.
        wait_for(all_dead, f"{self.name} to die")
        wait_for(cgroups_removed, f"the cgroups of {self.name} to go")

    def power_cycle(self):
        self.cut_power()
        self.power_on()
        self.wait_until_up()

    def destroy(self):
        self.cut_power()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    @property
    def pid(self):
        """That of its systemd, as this machine sees it."""
        return (self.folder / "pid").read_text()

    def command(self, script):
        """No signal is ignored in the script, even where the tests run under nohup."""
        path = "PATH=/usr/local/bin:/usr/bin:/usr/sbin"
        return ["env", "--default-signal", "nsenter", "-t", self.pid, "-a", "env", "-i", path, "sh", "-ec", script]

    def cache_bytecode(self):
        self.write(f"/{SITE_PACKAGES}/bytecode_cache.pth", "import bytecode_cache\n")

    def connection(self):
        """Inventory variables that reach the host's own sshd, on its own loopback."""
        # A shutdown stops every process for a moment. Had nsenter forked, it would stop too, and hold the host up.
        enter = f'nsenter -t "$(cat {self.folder}/pid)" -a --no-fork setsid --fork --wait'
        proxy = f"sh -c 'exec {enter} socat - TCP:127.0.0.1:22,nodelay'"
        options = [
            f"ProxyCommand={proxy}",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "LogLevel=ERROR",
        ]
        return {
            "ansible_control_path": f"%(directory)s/{TAG}-{self.name}-%%r",
            "ansible_user": "root",
            "ansible_ssh_private_key_file": str(KEY),
            "ansible_ssh_common_args": shlex.join(["-F", "/dev/null", *(f"-o{option}" for option in options)]),
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
            # A lab host is a container, and its stand-in driver does see all of its processes.
            "gpufleet_trust_pid_namespace": True,
        }


def renew(hosts, image=IMAGE):
    """Boot these hosts from a clean disk."""
    for host in hosts:
        host.destroy()
        host.power_on(image)
    for host in hosts:
        host.wait_until_up()
