"""Everything that changes a host, behind the same object that reads it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import importlib
import os
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from .._core.errors import Refused
from .._core.spelling import either
from .cgroups import cgroup_root, read_cgroup
from .children import in_the_background
from .signals import put_off
from .system import System

PUBLIC, PRIVATE = 0o644, 0o600
OUTBOX = "/run/gpufleet-outbox"
SHRINKERS, ALL_CACHES = 2, 3  # What `drop_caches` takes.
_MCL_CURRENT, _PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 1, 36


class File(NamedTuple):
    data: bytes  # Or a link's target.
    mode: int | None  # None for a link.
    owner: tuple[int, int]


class Machine(System):
    """A host that can be changed as well as read.

    Each change to a file is atomic, and is on the disk when the call returns. Callers hold the lock.
    """

    python = sys.executable

    def write(self, path: str, data: bytes, mode: int, owner: tuple[int, int] | None = None) -> None:
        folder, name = os.path.split(path)
        _make_folder(folder)
        partial = f"{folder}/.{name}.partial"
        try:
            self.remove(partial)  # The folder may be a user's, who could have put a link there.
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, PRIVATE)) as stream:
                if owner:
                    os.fchown(stream.fileno(), *owner)
                stream.write(data)
                stream.flush()
                os.fchmod(stream.fileno(), mode)
                os.fsync(stream.fileno())
            os.replace(partial, path)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise
        _sync(folder)

    def link(self, target: str, path: str, owner: tuple[int, int] | None = None) -> None:
        _make_folder(os.path.dirname(path))
        os.symlink(target, path)
        if owner:
            os.lchown(path, *owner)
        _sync(os.path.dirname(path))

    def read_file(self, path: str, limit: int) -> File | None:
        """Read a link or a plain file, or return None if nothing is there.

        It follows no link, and raises OSError for anything else.
        """
        try:
            info = os.lstat(path)
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(info.st_mode):
            return File(os.fsencode(os.readlink(path)), None, (info.st_uid, info.st_gid))
        if not stat.S_ISREG(info.st_mode) or info.st_size > limit:
            raise OSError(errno.EINVAL, f"It is not a plain file of up to {limit >> 20} MiB")
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW)) as stream:
            return File(stream.read(), stat.S_IMODE(info.st_mode), (info.st_uid, info.st_gid))

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def remove(self, path: str) -> None:
        if os.path.lexists(path):
            os.unlink(path)
            _sync(os.path.dirname(path))

    def remove_folder(self, folder: str) -> None:
        """Remove a folder that has only files, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(folder):
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)

    @contextlib.contextmanager
    def lock(self, path: str, while_waiting: Callable[[], object]) -> Iterator[None]:
        """Hold a lock, which the kernel frees if its holder dies. Only root can open it, so only root can hold it up.

        Ctrl-Z takes effect once it has been let go.
        """
        _make_folder(os.path.dirname(path))
        with open(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE), "rb") as file, put_off(signal.SIGTSTP):
            try:
                while True:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    while_waiting()
                    self.sleep(0.05)
                yield
            finally:
                # Explicitly, since a fork that has yet to let go of its descriptors shares the lock.
                fcntl.flock(file, fcntl.LOCK_UN)

    def sync(self) -> None:
        os.sync()

    def log(self, entry: bytes) -> None:
        """Also leave the entry in the outbox, which is there only on a host that sends notifications."""
        super().log(entry)
        name = f"{time.time_ns()}-{os.getpid()}"
        with contextlib.suppress(OSError):
            with open(f"{OUTBOX}/.{name}", "xb") as stream:
                stream.write(entry)
            os.rename(f"{OUTBOX}/.{name}", f"{OUTBOX}/{name}")

    def overwrite(self, path: str, data: bytes, is_durable: bool = False) -> None:
        """Write over the file in place, which is not atomic but needs no more space than the file has."""
        with open(path, "r+b", buffering=0) as stream:
            stream.write(data)
            if is_durable:
                os.fdatasync(stream.fileno())

    def drop_caches(self, which: int) -> None:
        self.overwrite("/proc/sys/vm/drop_caches", b"%d\n" % which)

    def send_signal(self, pids: Iterable[int], number: int = signal.SIGKILL) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def kill_cgroup(self, cgroup: str) -> None:
        """Kill all that is in the cgroup or below it, frozen or not."""
        with contextlib.suppress(OSError):
            self.overwrite(f"{cgroup_root(self)}{cgroup}/cgroup.kill", b"1")
        self.send_signal(read_cgroup(self, cgroup))  # For kernels before 5.14.

    def is_roots_alone(self, path: str) -> bool:
        """Whether nobody else could change what this path leads to."""
        try:
            info, folder = os.lstat(path), os.path.dirname(path)
            if stat.S_ISLNK(info.st_mode):
                safe = os.path.exists(path) and self.is_roots_alone(os.path.join(folder, os.readlink(path)))
            else:
                safe = not info.st_mode & (stat.S_IWOTH | (stat.S_IWGRP if info.st_gid else 0))
        except OSError:
            return False
        return safe and info.st_uid == 0 and (folder == path or self.is_roots_alone(folder))

    def can_write_in(self, folder: str) -> bool:
        """Whether a file could be made there, once the folder has been. It makes neither."""
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        space = os.statvfs(folder)
        return os.access(folder, os.W_OK) and (space.f_bfree > 0 or space.f_blocks == 0)

    def await_signal(self, numbers: Collection[int], seconds: float) -> int | None:
        """Sleep until one of these signals comes, and return it. The caller has blocked them."""
        found = signal.sigtimedwait(numbers, max(0.0, seconds))
        return found.si_signo if found else None

    def keep_open(self, path: str) -> Callable[[], str]:
        """Give what reads a small file of /proc anew. That costs a third less than opening it each time."""
        fd = os.open(path, os.O_RDONLY)
        return lambda: os.pread(fd, 8192, 0).decode()

    def in_the_background(self, job: Callable[[], object]) -> None:
        in_the_background(job)

    def open_terminal(self, pid: int) -> BinaryIO | None:
        """Open the terminal that the process writes to, if it has one of its own. A write to it never waits."""
        for path in (f"/proc/{pid}/fd/{number}" for number in (2, 1, 0)):
            with contextlib.suppress(OSError):
                if not os.readlink(path).startswith(("/dev/pts/", "/dev/tty")):
                    continue
                device = os.stat(path)
                if stat.S_ISCHR(device.st_mode) and os.stat(f"/proc/{pid}").st_uid in (0, device.st_uid):
                    return open(os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", buffering=0)
        return None

    def check_root(self) -> None:
        if self.uid() != 0:
            raise Refused(needs_root())

    def take_precedence(self) -> None:
        """Get the CPU when a job has every core busy. A container may not allow it."""
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, -10)

    def stay_in_memory(self) -> None:
        """Lock this process in memory, or it would be paged out just when memory runs short."""
        _libc("mlockall", _MCL_CURRENT)

    def adopt_orphans(self) -> None:
        """Adopt orphaned descendants, so that all of this process's descendants can be found from it."""
        _libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def die_with_parent(self) -> None:
        """Have the kernel kill this process when the one that forked it ends."""
        _libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)

    def library(self, name: str) -> Any:
        """A shared library, through ctypes."""
        return importlib.import_module("ctypes").CDLL(name)

    def notify(self, news: str) -> None:
        """Tell systemd, if it runs this process."""
        address = os.environ.get("NOTIFY_SOCKET")
        if address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(news.encode(), "\0" + address[1:] if address.startswith("@") else address)


def needs_root() -> str:
    return either("Changing a host needs root: use become.", "Changing a host needs root: use sudo.")


def _libc(function: str, *arguments: int) -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        getattr(importlib.import_module("ctypes").CDLL(None), function)(*arguments)


def _make_folder(folder: str) -> None:
    """Make the folder, readable by all from the first moment, whatever root's umask is."""
    if not os.path.isdir(folder):
        umask = os.umask(0o022)
        try:
            os.makedirs(folder, exist_ok=True)
        finally:
            os.umask(umask)
        _sync(os.path.dirname(folder))


def _sync(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
