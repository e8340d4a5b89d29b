"""Packing the files that a process sees into a tar archive. It may change them meanwhile, and is not trusted."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

from .machine import PRIVATE
from .proc import mount_path
from .system import System

_KINDS = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


class LeftOut(NamedTuple):
    files: int = 0
    size: int = 0


def pack(system: System, pid: int, paths: Sequence[str], target: str, limit: int) -> LeftOut:
    """Pack these paths of the process's own root file system, for root alone.

    Beyond `limit` bytes, or half of the disk's free space, the largest files are left out.
    """
    mounts = [line.split()[4] for line in system.read(f"/proc/{pid}/mountinfo").splitlines()]
    elsewhere = tuple(mount_path(f"{each}/") for each in mounts)
    space = os.statvfs(os.path.dirname(target))
    room, sizes = min(limit, space.f_bavail * space.f_frsize // 2), {}
    for path in (path for path in paths if not f"{path}/".startswith(elsewhere)):
        with contextlib.suppress(OSError), _folder_of(pid, path) as folder:
            sizes[path] = os.lstat(os.path.basename(path), dir_fd=folder).st_size
    left_out = {}
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room < 0:
            left_out[path] = sizes[path]
    ids = _id_map(system, pid, "uid"), _id_map(system, pid, "gid")
    with open(target, "wb", opener=lambda path, flags: os.open(path, flags, PRIVATE)) as stream:
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for path in sorted(sizes.keys() - left_out.keys()):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError), _folder_of(pid, path) as folder:
                    _add(archive, folder, path, *ids)
        stream.flush()
        os.fsync(stream.fileno())
    return LeftOut(len(left_out), sum(left_out.values()))


@contextlib.contextmanager
def _folder_of(pid: int, path: str) -> Iterator[int]:
    """Open the path's folder without following a link, which would lead to this host's own files."""
    folder = os.open(f"/proc/{pid}/root", os.O_PATH | os.O_DIRECTORY)
    try:
        for name in path.split("/")[1:-1]:
            outer, folder = folder, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _add(
    archive: tarfile.TarFile, folder: int, path: str, uid: Callable[[int], int], gid: Callable[[int], int]
) -> None:
    handle = os.open(os.path.basename(path), os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        info, entry = os.fstat(handle), tarfile.TarInfo(path.lstrip("/"))
        if stat.S_IFMT(info.st_mode) not in _KINDS:
            return
        entry.type, entry.mode = _KINDS[stat.S_IFMT(info.st_mode)], stat.S_IMODE(info.st_mode)
        entry.uid, entry.gid, entry.mtime = uid(info.st_uid), gid(info.st_gid), int(info.st_mtime)
        if entry.isreg():
            entry.size = info.st_size
            with open(f"/proc/self/fd/{handle}", "rb") as file:
                archive.addfile(entry, _Padded(file))
        else:
            entry.linkname = os.readlink("", dir_fd=handle) if entry.issym() else ""
            archive.addfile(entry)
    finally:
        os.close(handle)


class _Padded(io.RawIOBase):
    """A file that may shrink while it is read, as a log does."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size).ljust(size, b"\0")


def _id_map(system: System, pid: int, kind: str) -> Callable[[int], int]:
    """Give what turns the host's ids into those that the process sees."""
    ranges = [[*map(int, line.split())] for line in system.read(f"/proc/{pid}/{kind}_map").splitlines()]
    return lambda own: next(
        (inside + own - outside for inside, outside, count in ranges if 0 <= own - outside < count), 0
    )
