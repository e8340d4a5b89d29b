"""Who has typed the command, and in what surroundings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from .._jobs.terminal import Terminal
from .._os.system import Account, System


class Caller(NamedTuple):
    """For a member, all but the account is what their command has said. It is used only with their own rights."""

    name: str
    environ: Mapping[str, str]
    folder: str | None  # None if it has been removed.
    umask: int
    member: Account | None = None  # Set where root acts for a member of cli_group.
    terminal: Terminal | None = None  # Where that member's command waits for an interactive job.


def this_caller() -> Caller:
    system, umask = System(), os.umask(0o077)
    os.umask(umask)
    account = system.account(str(system.uid()))
    name = (system.uid() == 0 and os.environ.get("SUDO_USER")) or (account.name if account else str(system.uid()))
    try:
        return Caller(name, dict(os.environ), os.getcwd(), umask)
    except FileNotFoundError:
        return Caller(name, dict(os.environ), None, umask)
