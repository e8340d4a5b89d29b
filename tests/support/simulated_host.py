"""A host for the real watcher, on a clock of its own: work that takes and frees memory unless it is frozen."""

import json
import signal
from dataclasses import dataclass, field
from types import SimpleNamespace

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import ReadError
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._os.machine import Machine
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import Account
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger import Job, Lease, Ledger
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.notes import reserve_notes
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.settings_file import (
    SETTINGS_FILE,
    WatcherSettings,
    encode_settings,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.watcher import Watcher
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import UnitName

MIB = 1 << 20
_LONG_AGO = "InactiveExitTimestampMonotonic=-9000000000"
ROOT, BOOT = "/sys/fs/cgroup", 1000.0


@dataclass
class Task:
    """One process. It holds `size` MiB, and each of its `moves` is a wait, a size to go to, and the MiB a second."""

    name: str
    size: float = 0
    moves: list = field(default_factory=list)
    kind: str = "anonymous"  # Or gpu, managed, shared or tmpfs.
    place: str = "service"  # Or session or job.
    need: int = 0
    is_busy: bool = False  # It uses the processor while it rests.
    unit: str = ""
    lingers: float = 0  # For so many seconds its memory outlasts it.
    pid: int = 0
    cpu: float = 0
    is_alive: bool = True
    frozen_for: float = 0
    longest_freeze: float = 0

    @property
    def cgroup(self):
        unit = self.unit or self.name
        return {
            "service": f"/system.slice/{unit}.service",
            "session": f"/user.slice/session-{unit}.scope",
            "job": f"/system.slice/gpufleet-job-{unit}.service/job",
        }[self.place]

    def work(self, seconds):
        self.cpu += seconds * self.is_busy
        while self.moves and seconds > 0:
            wait, size, rate = self.moves[0]
            if wait > 0:
                self.moves[0] = wait - seconds, size, rate
                seconds -= wait
                continue
            needed = abs(size - self.size) / rate
            self.cpu += min(seconds, needed)
            self.size = size if needed <= seconds else self.size + rate * seconds * (1 if size > self.size else -1)
            self.moves, seconds = self.moves[needed <= seconds :], seconds - needed


class SimulatedHost(Machine):
    """`driver` is how long that takes to answer. With `swap`, MemAvailable hovers at `hover` until that is full."""

    def __init__(
        self, tasks, listed=("model",), idle=113 * 1024, driver=0.05, controller=True, swap=0, hover=0, **options
    ):
        self.tasks, self._idle, self._driver, self._controller = tasks, idle, driver, controller
        self._swap, self._hover = swap, hover
        self.now, self._end, self.lowest = BOOT, BOOT, float("inf")
        self.files, self.frozen, self.events, self.stopped, self.looks = {}, set(), [], [], 0
        for pid, task in enumerate(tasks, 100):
            task.pid = pid
        units = tuple(UnitName(f"{name}.service") for name in listed)
        settings = WatcherSettings({"trust_pid_namespace": True, **options}, units, unified=True, always=True)
        self.files[SETTINGS_FILE] = encode_settings(settings).decode()
        floor = settings.watch.levels(settings.host.headroom_of(self._total * MIB)).abort_below
        jobs = tuple(Job(it.name, 0, floor, {"memory": it.need * MIB}) for it in tasks if it.place == "job")
        lease = Lease("l", "h", None, None, 0, None, None, False, False, (), 1, 0, 0, {}, {}, "g", "", 0, 0, jobs)
        self.files[LEASES.in_memory] = LEASES.encode(Ledger(1, "boot", (lease,))).decode()
        reserve_notes(self)

    def watch(self, seconds):
        self._end = self.now + seconds
        assert Watcher(self).run() == 0
        return self

    @property
    def dead(self):
        return [task.name for task in self.tasks if not task.is_alive]

    @property
    def _total(self):
        return self._idle + 9 * 1024

    def _held(self, *kinds):
        holders = (it for it in self.tasks if it.is_alive or it.kind == "tmpfs" or it.lingers > 0)
        return sum(it.size for it in holders if it.kind in kinds or not kinds)

    def _memory(self):
        room = self._idle - self._held()
        swapped = max(0, min(self._swap, self._hover - room))
        return room + swapped, swapped

    def sleep(self, seconds):
        for task in self.tasks:
            task.lingers -= 0 if task.is_alive else seconds
        for task in (each for each in self.tasks if each.is_alive):
            is_frozen = task.cgroup in self.frozen
            task.frozen_for = task.frozen_for + seconds if is_frozen else 0
            task.longest_freeze = max(task.longest_freeze, task.frozen_for)
            task.work(0 if is_frozen else seconds)
        self.now += seconds
        self.lowest = min(self.lowest, self._memory()[0])

    def await_signal(self, numbers, seconds):
        self.sleep(seconds)
        return signal.SIGTERM if self.now >= self._end else None

    def side_by_side(self, jobs, timeout, meanwhile=None):
        """The kernel answers half-way through the first 10 ms, and the driver half-way through its time."""
        self.looks += "the driver" in jobs
        answers, began = {}, self.now
        times = {name: self._driver if name == "the driver" else 0.01 for name in jobs}
        while self.now < began + min(timeout, max(times.values(), default=0)) - 1e-9:
            meanwhile()
            self.sleep(0.005)
            due = [name for name in jobs if name not in answers and self.now >= began + times[name] / 2 - 1e-9]
            answers.update({name: jobs[name]() for name in due})
            self.sleep(0.005)
        return {name: answers[name] if times[name] <= timeout else ReadError("late") for name in jobs}

    def read(self, path):
        if path in self.files:
            return self.files[path]
        if path == "/proc/meminfo":
            available, swapped = self._memory()
            anonymous, shared = self._held("anonymous") - swapped, self._held("shared", "tmpfs")
            figures = {"MemTotal": self._total, "MemFree": 0, "MemAvailable": max(0, available)}
            figures.update(
                SwapTotal=self._swap, SwapFree=self._swap - swapped, AnonPages=9000 + anonymous, Shmem=shared
            )
            return "".join(f"{name}: {max(0, round(size * 1024))} kB\n" for name, size in figures.items())
        folder, _slash, name = path.rpartition("/")
        if name == "status" and (task := self._task(folder)):
            own, shared = (round(task.size * 1024) * (task.kind == kind) for kind in ("anonymous", "shared"))
            return (
                f"Name:\t{task.name}\nState:\tS\nPPid:\t1\nUid:\t0\n"
                f"RssAnon:\t{own} kB\nRssShmem:\t{shared} kB\nVmSwap:\t0 kB\nThreads:\t1\n"
                f"voluntary_ctxt_switches:\t{round(task.cpu * 1000)}\nnonvoluntary_ctxt_switches:\t0\n"
            )
        if folder.startswith(ROOT) and (inside := self._inside(folder)):
            return self._of_cgroup(folder.removeprefix(ROOT), name, inside)
        raise FileNotFoundError(2, "No such file", path)

    def _of_cgroup(self, cgroup, name, inside):
        def held(*kinds):
            return round(sum(it.size for it in inside if it.kind in kinds) * MIB)

        if name == "memory.stat" and self._controller:
            return f"anon {held('anonymous')}\nshmem {held('shared', 'tmpfs')}\n"
        return {
            "cgroup.procs": " ".join(str(it.pid) for it in inside if it.cgroup == cgroup),
            "cgroup.freeze": str(int(cgroup in self.frozen)),
            "cpu.stat": f"usage_usec {round(sum(it.cpu for it in inside) * 1e6)}",
        }.get(name, "")

    def _task(self, folder):
        return next((it for it in self.tasks if it.is_alive and folder.startswith(f"/proc/{it.pid}")), None)

    def _inside(self, folder):
        return [it for it in self.tasks if it.is_alive and f"{ROOT}{it.cgroup}/".startswith(f"{folder}/")]

    def list_folders(self, path):
        below = (f"{ROOT}{it.cgroup}".removeprefix(path).split("/") for it in self._inside(path))
        return sorted({parts[1] for parts in below if parts[1:]})

    def list_dir(self, path):
        return ["3"] if path.endswith("/fd") else self.list_folders(path)

    def read_link(self, path):
        links = {"gpu": "/dev/nvidia-uvm", "managed": "/dev/nvidia-uvm", "tmpfs": "/dev/shm/weights"}
        return links.get(self._task(path).kind, "/dev/null") if self._task(path) else ""

    def exists(self, path):
        return path in self.files or path == f"{ROOT}/cgroup.procs"

    def write(self, path, data, mode=0, owner=None):
        self.files[path] = data.decode()

    def overwrite(self, path, data, is_durable=False):
        cgroup = path.removeprefix(ROOT).removesuffix("/cgroup.freeze")
        if cgroup == path:
            self.write(path, data)
        elif data == b"1":
            self.frozen.add(cgroup)
        else:
            self.frozen.discard(cgroup)

    def kill_cgroup(self, cgroup):
        self.send_signal([it.pid for it in self._inside(ROOT + cgroup)])

    def send_signal(self, pids, number=signal.SIGKILL):
        for task in self.tasks:
            task.is_alive &= task.pid not in pids

    def run(self, argv, timeout=None, account=None):
        names = argv[argv.index("--") + 1 :]
        self.stopped += names if "stop" in argv else []
        blocks = (f"Id={name}\nLoadState=loaded\nActiveState=active\nSubState=running\n{_LONG_AGO}\n" for name in names)
        return Completed(0, "\n".join(blocks), "")

    def pynvml(self):
        on_gpu = [it for it in self.tasks if it.is_alive and it.kind in ("gpu", "managed")]
        rows = [SimpleNamespace(pid=it.pid, usedGpuMemory=round(it.size * MIB) * (it.kind == "gpu")) for it in on_gpu]
        answers = {"GetCount": 1, "GetUUID": "GPU-0", "GetName": "GB10", "GetComputeRunningProcesses": rows}

        class Nvml:
            def __getattr__(self, name):
                return lambda *_arguments: answers.get(name.removeprefix("nvmlDevice"), "x" if "Name" in name else None)

        return Nvml()

    def log(self, entry):
        fields = dict(line.split("=", 1) for line in entry.decode().splitlines())
        self.events.append(
            {"event": fields["GPUFLEET_EVENT"], "msg": fields["GPUFLEET_MSG"], **json.loads(fields["GPUFLEET_DETAILS"])}
        )

    def keep_open(self, path):
        return lambda: self.read(path)

    def in_the_background(self, job):
        job()

    def open_terminal(self, pid):
        return None

    def notify(self, news):
        pass

    def which(self, program):
        return None

    def account(self, user):
        return Account("root", 0, 0, "/root")

    def boot_id(self):
        return "boot"

    def uptime(self):
        return self.now

    def clock(self):
        return 1.8e9 + self.now
