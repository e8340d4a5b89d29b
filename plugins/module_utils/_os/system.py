"""Everything that a reader asks of the operating system, behind one object that is passed in."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pwd
import socket
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.errors import ReadError
from .._core.figures import Moment
from .children import Command, Completed, Task, side_by_side

# sudo, cron and SSH without a login shell can all leave these off the PATH.
_USUAL_PLACES = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin", "/usr/lib/wsl/lib")
_JOURNAL, _TO_LOG = "/run/systemd/journal/socket", 0.5


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str


class System:
    hides_arguments = False  # Set where this process's own arguments are a user's, and so may hold a secret.

    @functools.cached_property
    def printed(self) -> deque[str]:
        """What the programs of `failure` printed. It can hold secrets, so it is for the caller and for root alone."""
        return deque(maxlen=5)

    def failure(self, command: str, done: Completed) -> ReadError:
        """Make the error for a command that was to change something, and keep its output apart from that."""
        if words := quoted(" ".join((done.stderr or done.stdout).strip().split("\n")[-2:])):
            self.printed.append(f"{command} printed: {words}")
        return ReadError(f"{command} exited {done.code}")

    def read(self, path: str) -> str:
        with open(path, "rb", buffering=0) as stream:
            return stream.read().decode(errors="replace")

    def list_dir(self, path: str) -> list[str]:
        return os.listdir(path)

    def list_folders(self, path: str) -> list[str]:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def read_link(self, path: str) -> str:
        return os.readlink(path)

    def files_below(self, folder: str) -> Iterator[tuple[str, int]]:
        """Each file of the folder's own file system, with the bytes that it takes up."""
        device, waiting = os.stat(folder).st_dev, [folder]
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    info = entry.stat(follow_symlinks=False)
                    if info.st_dev == device and entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif info.st_dev == device:
                        yield entry.path, info.st_blocks * 512

    def read_needed(self, path: str) -> str:
        try:
            return self.read(path)
        except OSError as error:
            raise ReadError(f"{path} could not be read: {error.strerror}") from None

    def read_optional(self, path: str) -> str:
        """Read a file, or "" if that fails.

        Use it for details, such as a process's owner, and never as evidence of vacancy.
        """
        try:
            return self.read(path)
        except OSError:
            return ""

    def which(self, program: str) -> str | None:
        for folder in (*os.get_exec_path(), *_USUAL_PLACES):
            path = os.path.join(folder, program)
            if os.path.isabs(path) and os.path.isfile(path):
                return path
        return None

    def can_run(self, program: str) -> bool:
        return os.access(self.which(program) or "", os.X_OK)

    def start(
        self, argv: Sequence[str], timeout: float | None = None, account: Account | None = None, **popen: Any
    ) -> Command:
        """Start a program; with `account`, as that user and within reach of their systemd manager."""
        env = dict(os.environ, LC_ALL="C", SYSTEMD_COLORS="0")
        for name in ("NOTIFY_SOCKET", "INVOCATION_ID"):  # With these a program takes our unit for its own.
            env.pop(name, None)
        identity: dict[str, Any] = {}
        if account:
            env.pop("DBUS_SESSION_BUS_ADDRESS", None)
            if account.uid != self.uid():
                # The user can read this process's environment, so none of root's goes along.
                env = {"LC_ALL": "C", "PATH": os.defpath, "HOME": account.home}
                identity = {"user": account.uid, "group": account.gid, "extra_groups": []}
            env["XDG_RUNTIME_DIR"] = f"/run/user/{account.uid}"
        return Command([self.which(argv[0]) or argv[0], *argv[1:]], timeout, env=env, **identity, **popen)

    def run(self, argv: Sequence[str], timeout: float | None = None, account: Account | None = None) -> Completed:
        return self.start(argv, timeout, account).finish()

    def run_with(self, argv: Sequence[str], timeout: float | None, **popen: Any) -> Completed:
        """Run a user's own command, in the surroundings that they have asked for."""
        return Command(argv, timeout, **popen).finish()

    def run_with_input(
        self, argv: Sequence[str], data: bytes, timeout: float, account: Account | None = None
    ) -> Completed:
        with open(os.memfd_create("input"), "w+b", 0) as stream:
            stream.write(data)
            stream.seek(0)
            return self.start(argv, timeout, account, stdin=stream).finish()

    def side_by_side(self, jobs: Mapping[str, Task], timeout: float, meanwhile: Task | None = None) -> dict[str, Any]:
        return side_by_side(jobs, timeout, meanwhile)

    def log(self, entry: bytes) -> None:
        """Hand an entry to the journal. It never fails, and waits only a moment for a journal that is behind."""
        if self.hides_arguments:  # journald adds the arguments of whichever process sends an entry.
            with contextlib.suppress(OSError, ReadError):
                self.run_with_input(["logger", "--journald"], entry, 4 * _TO_LOG)
            return
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.settimeout(_TO_LOG)
            out.connect(_JOURNAL)
            out.send(entry)

    def pynvml(self) -> Any:
        return importlib.import_module("pynvml")

    def uid(self) -> int:
        return os.geteuid()

    def account(self, user: str) -> Account | None:
        """Look up an account by name or by uid."""
        try:
            entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
        except (KeyError, OverflowError):
            return None
        return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)

    def boot_id(self) -> str:
        return self.read_needed("/proc/sys/kernel/random/boot_id").strip()

    def uptime(self) -> float:
        """Read the clock that systemd stamps its units with."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))

    def clock(self) -> float:
        return time.time()

    def moment(self) -> Moment:
        ticks = self.read_optional("/proc/1/stat").rpartition(")")[2].split()[19:20] or ["0"]
        return Moment(self.boot_id(), self.uptime(), self.clock(), int(ticks[0]) / os.sysconf("SC_CLK_TCK"))

    def timestamp(self, seconds_ahead: float = 0) -> str:
        """Format the time, now or `seconds_ahead` from now, for people to read."""
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.clock() + seconds_ahead))


def quoted(text: str) -> str:
    """A tool's own words, made fit for one line of a message."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text[:1000]).split())
    return line if len(line) <= 200 else line[:200] + "..."
