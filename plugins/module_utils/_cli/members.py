"""What the members of `cli_group` may do without sudo. Whatever is not listed here is refused."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .._core.errors import OptionError, Refused
from .._options.settings import ANYONE
from .._os.accounts import is_in_group
from .._os.system import Account, System

MEMBERS, SOCKET = "/etc/gpufleet/members.json", "/run/gpufleet-cli.socket"

_NEEDS = "need_memory need_gpu_memory resources exclusive wait"
_ALLOWED = {
    "status": "need_memory",
    "admit": _NEEDS,
    "run": f"{_NEEDS} name max_runtime env chdir detach interactive",
    "jobs": "all",
    "logs": "follow",
    "cancel": "",
}
_IF_THEY_MAY_VACATE = {"run": "vacate", "switch": ""}
VERBS = (*_ALLOWED, *_IF_THEY_MAY_VACATE)


class Members(NamedTuple):
    group: str
    may_vacate: bool

    def include(self, account: Account | None) -> bool:
        return bool(account and is_in_group(account, self.group))

    def flags_of(self, verb: str) -> list[str] | None:
        """List the flags that they may give the verb, or give None if they may not use it at all."""
        tables = (_ALLOWED, _IF_THEY_MAY_VACATE) if self.may_vacate else (_ALLOWED,)
        lists = [table[verb] for table in tables if verb in table]
        return [*" ".join(lists).split(), "json", "help"] if lists else None

    def check(self, verb: str, given: Collection[str]) -> None:
        allowed = self.flags_of(verb)
        refused = verb if allowed is None else next((name for name in given if name not in allowed), None)
        if refused is not None:
            unless = ", since cli_group_may_vacate is off" if refused in ("vacate", "switch") else ""
            raise OptionError(refused, f"needs root: it is not open to the members of {self.group}{unless}")


def encode_members(members: Members) -> bytes:
    return json.dumps({"version": 1, "members": members._asdict()}, indent=1).encode() + b"\n"


def read_members(system: System) -> Members | None:
    """Read who the members are. If the file is missing or damaged, there are none."""
    try:
        found = json.loads(system.read(MEMBERS))["members"]
        return Members(str(found["group"]), found["may_vacate"] is True)
    except (KeyError, OSError, TypeError, ValueError):
        return None


def identity_of_member(account: Account, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options that say who asks. Whoever has named the group has let it use the host, as its owner."""
    owner = None if saved.get("owned_by") == ANYONE else saved.get("owned_by")
    return {"holder": account.name, "subject": saved.get("subject") or owner, "is_member": True}


def needs_root(system: System) -> str:
    members = read_members(system)
    return f"needs root, or the group {members.group}: use sudo, or join it" if members else "needs root: use sudo"


def check_again(system: System, options: Mapping[str, Any]) -> None:
    """Refuse a job that has waited, if its caller has since lost the leave to ask for it."""
    members = read_members(system) if options.get("is_member") else None
    is_in = members and members.include(system.account(options["user"]))
    if options.get("is_member") and not (members and is_in and (members.may_vacate or not options.get("vacate"))):
        raise Refused(f"{options['user']} may no longer run it without sudo.")
