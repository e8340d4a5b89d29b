"""Keeping a job's user logged in. logind's RemoveIPC= takes a user's shared memory at their last logout.

A job is no login, so its user gets one more session until it ends. That begins only once they have logged in,
since a first session would start their own units.
"""

from __future__ import annotations

import contextlib

from .._core.errors import ReadError
from .._os.machine import Machine
from .._os.system import Account
from .._workloads.systemd.reader import lingers
from .._workloads.systemd.systemctl import manager_of

_FIRST_USER = 1000
_TO_ANSWER = 30.0


class Login:
    def __init__(self, machine: Machine, job_id: str, user: str | None) -> None:
        self._machine, self._unit = machine, f"gpufleet-login-{job_id}"
        account = machine.account(user) if user else None
        self._account = account if account and account.uid >= _FIRST_USER else None

    def keep(self) -> list[str]:
        """Set the session up, and return warnings."""
        account = self._account
        if account is None or lingers(self._machine, account.name):
            return []
        with contextlib.suppress(ReadError):
            if self._machine.run(self._systemd_run(account), _TO_ANSWER).code == 0:
                return []
        return [
            f"When {account.name} logs out, systemd may delete their shared memory, the job's too. "
            f"Run loginctl enable-linger {account.name}."
        ]

    def end(self) -> None:
        with contextlib.suppress(ReadError):
            if self._account:
                units = [f"{self._unit}.path", f"{self._unit}.service"]
                manager_of(self._machine, None, _TO_ANSWER).run(["stop", "--no-block"], units)

    def _systemd_run(self, account: Account) -> list[str]:
        both = ("IgnoreOnIsolate=yes", "CollectMode=inactive-or-failed")
        return [
            *("systemd-run", "--quiet", f"--unit={self._unit}", "--description=Keep the user of a job logged in"),
            *(f"--path-property={each}" for each in (f"PathExists=/run/user/{account.uid}", *both)),
            *(f"--property={each}" for each in (f"User={account.uid}", "PAMName=login", "Type=exec", *both)),
            *("sleep", "infinity"),
        ]
