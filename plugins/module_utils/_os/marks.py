"""Telling the processes of a vacate's body, and those of a package manager, from the rest."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from .system import System

BODY_VARIABLE = "GPUFLEET_VACATE"  # The roles set it to the vacate's token, for each task of the body.
RPM_DATABASE = r"^/(var/lib|usr/lib/sysimage)/rpm/"  # Ansible's dnf module has it open, under Python's name.
# By the kernel's names for them, which are cut at 15 characters.
_PACKAGE_MANAGER = r"apt|apt-get|aptitude|dpkg|unattended-upgr|packagekitd|snapd|dnf5?|dnf-automatic|yum|rpm|zypper"


def read_marks(system: System, pids: Iterable[int]) -> dict[int, str]:
    """Give the token of each process that has one. It blocks on a process that is stuck, so call it in a fork."""
    environments = ((pid, f"\0{system.read_optional(f'/proc/{pid}/environ')}") for pid in pids)
    found = ((pid, text.partition(f"\0{BODY_VARIABLE}=")[2].partition("\0")[0]) for pid, text in environments)
    return {pid: token for pid, token in found if token}


def holders_of(system: System, pattern: str, pids: Iterable[int]) -> list[int]:
    """Pick the processes that have such a file open."""

    def holds(pid: int) -> bool:
        with contextlib.suppress(OSError):
            for fd in system.list_dir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if re.search(pattern, system.read_link(f"/proc/{pid}/fd/{fd}")):
                        return True
        return False

    return list(filter(holds, pids))


def is_package_manager(name: str) -> bool:
    return bool(re.fullmatch(_PACKAGE_MANAGER, name))
