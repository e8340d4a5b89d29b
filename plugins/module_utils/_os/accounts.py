"""Running a user's own command as that user."""

from __future__ import annotations

import grp
import os
from collections.abc import Mapping
from typing import Any

from .._core.errors import ReadError
from .system import Account, System


def account_of(system: System, user: str | None) -> Account:
    """Find the user's account, or root's where no user is named."""
    account = system.account(user or "0")
    if account is None:
        raise ReadError(f"there is no user {user}", permanent=True)
    return account


def environment_of(account: Account, own: Mapping[str, str]) -> dict[str, str]:
    env = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
    env.update(HOME=account.home, USER=account.name, LOGNAME=account.name)
    if os.path.isdir(runtime := f"/run/user/{account.uid}"):
        env["XDG_RUNTIME_DIR"] = runtime
    return {**env, **own}


def identity_of(account: Account) -> dict[str, Any]:
    """Give Popen's arguments to run as this user, with the user's groups, such as `docker` and `video`."""
    if os.geteuid() != 0:
        return {}
    return {"user": account.uid, "group": account.gid, "extra_groups": os.getgrouplist(account.name, account.gid)}


def is_in_group(account: Account, group: str) -> bool:
    """Ask the host's list of groups, so that a change counts at once, and not from the next login."""
    try:
        return grp.getgrnam(group).gr_gid in os.getgrouplist(account.name, account.gid)
    except KeyError:
        return False
