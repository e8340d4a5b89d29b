"""Telling the processes of a vacate's body, and those of a package manager, from the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .system import System

BODY_VARIABLE = "GPUFLEET_VACATE"  # The roles set it to the vacate's token, for each task of the body.
# By the kernel's names for them, which are cut at 15 characters.
_PACKAGE_MANAGER = r"apt|apt-get|aptitude|dpkg|unattended-upgr|packagekitd|snapd|dnf5?|dnf-automatic|yum|rpm|zypper"


def read_marks(system: System, pids: Iterable[int]) -> dict[int, str]:
    """Give the token of each process that has one. It blocks on a process that is stuck, so call it in a fork."""
    environments = ((pid, f"\0{system.read_optional(f'/proc/{pid}/environ')}") for pid in pids)
    found = ((pid, text.partition(f"\0{BODY_VARIABLE}=")[2].partition("\0")[0]) for pid, text in environments)
    return {pid: token for pid, token in found if token}


def is_package_manager(name: str) -> bool:
    return bool(re.fullmatch(_PACKAGE_MANAGER, name))
