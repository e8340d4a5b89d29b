"""A Machine in memory, with a clock of its own: files, /proc, a GPU driver and systemd, all of which can fail.

By default it is a Spark of 120 GiB, of which 112 are available and 6 are the headroom. Sizes here are in GiB.
"""

import contextlib
import errno
import itertools
import os
import time
from dataclasses import dataclass

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB, span
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._os.machine import File, Machine
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import Account
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.owner import OWNER_FILE
from lab.gpu import POOLS_ON
from support.fake_systemd import Systemd

TOTAL, IDLE, DISCRETE = 120, 112, 80
CGROUPS = "/sys/fs/cgroup"
PAGE = os.sysconf("SC_PAGE_SIZE")
USERS = {"root": Account("root", 0, 0, "/root"), "svc": Account("svc", 1000, 1000, "/home/svc")}
READ_ONLY = {"show", "list-jobs", "is-enabled", "cat", "nvidia-smi", "journalctl"}


class Crash(BaseException):
    """The process has died. Nothing that it still tries has any effect."""


@dataclass
class Process:
    name: str
    cgroup: str
    anon: float = 0
    shmem: float = 0
    gpu: float | None = None
    managed: float = 0  # On the GPU, but left out of its figure.
    withheld: bool = False
    lingers: float = 0  # Its GPU memory returns this many seconds after it has ended.
    parent: int | None = None

    @property
    def on_gpu(self):
        return (self.gpu or 0) + self.managed


def kb(size):
    return round(size * (1 << 20))


class Finished:
    def __init__(self, result):
        self.finish = lambda meanwhile=None: result()


class FakeMachine(Machine):
    python = "/usr/bin/python3"

    def __init__(self):
        self.now, self.boot, self.user = 5000.0, "first", 0
        self.files = {"/var/lib/systemd/linger/svc": b"", "/proc/loadavg": b"0.1 0.1 0.1 1/9 9\n"}
        self.files["/sys/devices/system/cpu/online"] = b"0-19\n"
        self.modes, self.owners = {}, {}
        self.booted_on = 0.0  # The wall clock at uptime 0.
        self.processes, self.tmpfs = {}, {}
        self.unified, self.pools = True, False
        self.pool = self.arc = self.cache = self.in_transit = 0  # None of these counts as available.
        self.lowest = IDLE  # Under 0, the host has wedged.
        self.failing = set()  # Paths, words of commands and names of readers.
        self.full = set()  # Folders.
        self.locked = set()  # By another process.
        self.untrusted = set()
        self.exits = {}  # Of programs other than systemctl.
        self.ran, self.dropped, self.entries = [], [], []
        self.busy_until = 0  # For the program `idle`.
        self.changes_left = None
        self.systemd = Systemd(self)
        self._events, self._pids, self._naps = [], itertools.count(100), 0

    # What a test does to it.

    def spawn(self, name, cgroup, **sizes):
        process = self.processes[pid := next(self._pids)] = Process(name, cgroup, **sizes)
        self.pool = max(0, self.pool - process.on_gpu)
        self.lowest = min(self.lowest, self.available + self.pool + self.arc + self.cache, self.gpu_free)
        return pid

    def end(self, pid):
        process = self.processes.pop(pid)
        if process.lingers:
            self.in_transit += process.on_gpu
            self.after(process.lingers, lambda: self._give_back(process.on_gpu, in_transit=True))
        else:
            self._give_back(process.on_gpu)

    def _give_back(self, size, in_transit=False):
        self.in_transit -= size if in_transit else 0
        self.pool += size if self.pools else 0

    def pids_in(self, cgroup):
        return [pid for pid, process in self.processes.items() if process.cgroup == cgroup]

    def end_all_in(self, cgroup):
        for pid in self.pids_in(cgroup):
            self.end(pid)

    def after(self, seconds, event):
        self._events.append((self.now + seconds, event))

    def cut_power(self, soft=False):
        self.processes, self.tmpfs, self._events = {}, {}, []
        self.pool = self.in_transit = 0
        for unit in self.systemd.units.values():
            unit.state, unit.job = "inactive", False
        if soft:
            self.now += 20
        else:
            self.booted_on += self.now
            self.now, self.boot = 30.0, f"{self.boot}+"
            self.files = {path: data for path, data in self.files.items() if not path.startswith("/run/")}
        self.systemd.add("sysinit.target").since = self.now - 5

    def take(self, seconds, timeout):
        """A call of systemctl takes this long."""
        self.sleep(min(seconds, timeout))
        if seconds > timeout:
            raise ReadError(f"systemctl did not end within {span(timeout)}")

    @property
    def _on_gpu(self):
        return sum(process.on_gpu for process in self.processes.values()) + self.in_transit

    @property
    def _anon(self):
        return TOTAL - IDLE + sum(process.anon for process in self.processes.values())

    @property
    def _shmem(self):
        return sum(process.shmem for process in self.processes.values()) + sum(self.tmpfs.values())

    @property
    def available(self):
        return TOTAL - self._anon - self._shmem - self.pool - self.arc - self.cache - self.unified * self._on_gpu

    @property
    def gpu_free(self):
        return IDLE if self.unified else DISCRETE - self._on_gpu

    # System

    def read(self, path):
        if path in self.failing:
            raise OSError(errno.EIO, "Input/output error")
        text = self.files[path].decode() if path in self.files else self._generated(path)
        if text is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return text

    def _generated(self, path):
        if path == "/proc/meminfo":
            free = max(0, self.available)
            sizes = {"MemTotal": TOTAL, "MemFree": free, "MemAvailable": free, "AnonPages": self._anon}
            return "".join(f"{name}: {kb(size)} kB\n" for name, size in {**sizes, "Shmem": self._shmem}.items())
        if path.startswith(CGROUPS):
            cgroup, name = os.path.split(path.removeprefix(CGROUPS))
            below = [each for each in self.processes.values() if f"{each.cgroup}/".startswith(f"{cgroup}/")]
            stat = f"anon {kb(sum(each.anon for each in below)) << 10}\n"
            return {"cgroup.procs": " ".join(map(str, self.pids_in(cgroup))), "memory.stat": stat}.get(name)
        pid, _slash, name = path.removeprefix("/proc/").partition("/")
        if pid.isdecimal():
            return self._of_process(int(pid), name) if int(pid) in self.processes else None
        return {
            "/proc/sys/kernel/random/boot_id": self.boot,
            "/proc/driver/nvidia/params": POOLS_ON if self.pools else None,
            "/proc/spl/kstat/zfs/arcstats": f"c_min 4 {GIB}\nsize 4 {int(GIB + self.arc * GIB)}\n"
            if self.arc
            else None,
            "/proc/self/mounts": "/dev/vda / ext4 rw 0 0\ntmpfs /dev/shm tmpfs rw 0 0\n",
        }.get(path)

    def _of_process(self, pid, name):
        each = self.processes[pid]
        sizes = f"RssAnon:\t{kb(each.anon)} kB\nRssShmem:\t{kb(each.shmem)} kB\n"
        return {
            "status": f"Name:\t{each.name}\nUid:\t0\n{sizes}",
            "comm": f"{each.name}\n",
            "cgroup": f"0::{each.cgroup}\n",
            "statm": f"0 {(kb(each.anon + each.shmem) << 10) // PAGE} {(kb(each.shmem) << 10) // PAGE}",
            "task/1/children": " ".join(str(child) for child, it in self.processes.items() if it.parent == pid),
        }.get(name)

    def list_dir(self, path):
        if path.startswith("/proc"):
            return list(map(str, self.processes)) if path == "/proc" else ["1"]
        paths = (CGROUPS + each.cgroup for each in self.processes.values()) if path.startswith(CGROUPS) else self.files
        return sorted({each[len(path) + 1 :].partition("/")[0] for each in paths if each.startswith(f"{path}/")})

    def exists(self, path):
        return path.startswith(CGROUPS) or any(f"{each}/".startswith(f"{path}/") for each in self.files)

    def read_link(self, path):
        return "pid:[4026531836]"

    def files_below(self, folder):
        return ((path, kb(size) << 10) for path, size in self.tmpfs.items() if path.startswith(folder))

    def which(self, program):
        return program

    def log(self, entry):
        """As journalctl gives it back."""
        fields = dict(line.split("=", 1) for line in entry.decode().splitlines())
        self.entries.append({**fields, "_UID": str(self.user), "__REALTIME_TIMESTAMP": str(int(self.clock() * 1e6))})

    def pynvml(self):
        raise ModuleNotFoundError("No module named 'pynvml'")

    def uid(self):
        return self.user

    def account(self, user):
        return next((each for each in USERS.values() if user in (each.name, str(each.uid))), None)

    def uptime(self):
        return self.now

    def clock(self):
        return self.booted_on + self.now

    def can_run(self, program):
        return program != "missing"

    def timestamp(self, seconds_ahead=0):
        return time.strftime("%H:%M:%S", time.gmtime(self.now + seconds_ahead))

    def side_by_side(self, jobs, timeout, meanwhile=None):
        answers = {}
        for name, job in jobs.items():
            try:
                if name in self.failing:
                    raise ReadError(f"reading {name} took longer than read_timeout")
                answers[name] = job()
            except ReadError as error:
                answers[name] = error
        return answers

    def start(self, argv, timeout=None, account=None):
        return Finished(lambda: self._run(list(argv), timeout, account))

    def _run(self, argv, timeout, account):
        self._live(changes=not READ_ONLY & set(argv))
        if self.failing & {*argv, account and account.name}:
            raise ReadError(f"{argv[0]} did not end within {span(timeout or 0)}")
        if argv[0] == "systemctl":
            answer = self.systemd.systemctl(argv, timeout, account and account.name)
        elif argv[0] == "nvidia-smi":
            answer = self._nvidia_smi(argv[1])
        elif argv[0] == "journalctl":
            answer = f"the log of {argv[-1]}\n"
        elif argv[0] == "ready":
            unit = self.systemd.units[f"{argv[1]}.service"]
            answer = Completed(int(unit.state != "active" or self.now < unit.since + unit.ready_after), "", "")
        elif argv[0] == "idle":
            answer = Completed(int(self.now < self.busy_until), "", "")
        else:
            self.ran.append(" ".join(argv))
            answer = Completed(self.exits.get(argv[0], 0), "", "")
        return Completed(0, answer, "") if isinstance(answer, str) else answer

    def _nvidia_smi(self, query):
        if query.startswith("--query-gpu"):
            sizes = "[N/A], [N/A]" if self.unified else f"{DISCRETE << 10} MiB, {max(0, kb(self.gpu_free) >> 10)} MiB"
            return f"index, uuid, memory.total [MiB], memory.free [MiB], name\n0, GPU-a, {sizes}, GPU\n"
        rows = [
            f"GPU-a, {pid}, {'[N/A]' if each.withheld else f'{kb(each.gpu) >> 10} MiB'}, {each.name}\n"
            for pid, each in self.processes.items()
            if each.gpu is not None
        ]
        return "gpu_uuid, pid, used_gpu_memory [MiB], process_name\n" + "".join(rows)

    # Machine

    def _live(self, changes=True):
        if self.changes_left is not None:
            self.changes_left -= changes
            if self.changes_left < 0:
                raise Crash

    def write(self, path, data, mode, owner=None):
        self._live(changes=path != OWNER_FILE)
        if path.startswith(tuple(self.full)):
            raise OSError(errno.ENOSPC, "No space left on device")
        self.files[path], self.modes[path], self.owners[path] = data, mode, owner or (0, 0)

    def overwrite(self, path, data, is_durable=False):
        self.read(path)
        self.files[path] = data

    def link(self, target, path, owner=None):
        self.write(path, target.encode(), None, owner)

    def read_file(self, path, limit):
        if path in self.failing:
            raise OSError(errno.EIO, "Input/output error")
        found = path in self.files
        return File(self.files[path], self.modes.get(path, 0o644), self.owners.get(path, (0, 0))) if found else None

    def real_path(self, path):
        return path

    def remove(self, path):
        if path in self.files:
            self._live(changes=path != OWNER_FILE)
            del self.files[path]

    @contextlib.contextmanager
    def lock(self, path, while_waiting):
        while os.path.basename(path) in self.locked:
            while_waiting()
            self.sleep(0.5)
        yield

    def sync(self):
        self._live()

    def drop_caches(self, which):
        self._live()
        if "drop_caches" in self.failing:
            raise OSError(errno.EROFS, "Read-only file system")
        self.dropped.append(which)
        self.pool, self.cache = 0, 0 if which & 1 else self.cache

    def is_roots_alone(self, path):
        return path not in self.untrusted

    def sleep(self, seconds):
        self._naps += 1
        assert self._naps < 50_000, "it waits for ever"
        self.now += max(0, seconds)
        for event in [each for each in self._events if each[0] <= self.now]:
            self._events.remove(event)
            event[1]()
        self.systemd.advance()

    def notify(self, news):
        pass
