"""Holding units down without a reload.

A start job waits for every unfinished start job that is ordered before it. The barrier is a unit that is ordered
before the fenced ones and never finishes starting, one in each manager. It is named after the token, so systemd has
never seen it. The jobs that queue up behind it are cancelled, which fails their callers and lets a boot complete.

A loaded unit cannot be given more to keep down, so the units that a fence gains later get a barrier of their own.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._core.errors import ReadError
from ..._os.machine import PUBLIC, Machine
from ..runtime import ANSWER_TIME, STANDS_FOR
from ..units import DOWN_STATES, SYSTEMD, UnitName
from .own_unit import UNITS_FOLDER, file_word
from .reader import has_processes
from .systemctl import manager_of

_SYSTEM, _USERS = UNITS_FOLDER, "/etc/systemd/user"
_WANTS = {_SYSTEM: "multi-user.target.wants", _USERS: "default.target.wants"}
_NEEDRESTART = "/etc/needrestart/conf.d"
_PART_OF_THE_BOOT = ("mount", "automount", "swap", "device", "slice", "scope")  # The barrier comes after these.
_POLL = 0.05
# Sockets and timers come before basic.target, so the barrier must not come after it.
_TEXT = """\
[Unit]
Description=Keep down what gpufleet.admission has stopped
DefaultDependencies=no
{conditions}
{units}Conflicts=shutdown.target
Before=shutdown.target
IgnoreOnIsolate=yes
CollectMode=inactive-or-failed
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
TimeoutStartSec={timeout}
{precedence}"""


Parts = Sequence[Sequence[UnitName]]  # The fenced units, in the groups in which they were fenced.


class _Post(NamedTuple):
    """One of the barrier's units."""

    name: str
    user: str | None
    uid: int
    keeps_down: list[str]


class Barrier:
    """The units that hold a fence's starts back. A call that fails raises ReadError or OSError."""

    def __init__(self, machine: Machine, token: str) -> None:
        self._machine = machine
        self._stem = f"gpufleet-fence-{token}"

    def write(self, command: Callable[[bool], Sequence[str]], folder: str, parts: Parts) -> None:
        """Write the units that it lacks, so that it also stands after a boot.

        `command` is told whether a unit is the system's first, and needs what is mounted at `folder`.
        """
        for name, user, uid, keeps_down in self._posts(parts):
            where = _SYSTEM if user is None else _USERS
            if self._machine.exists(link := f"{where}/{_WANTS[where]}/{name}"):
                continue
            if self._machine.exists(_NEEDRESTART):
                text = f"# A restart would never end.\n$nrconf{{override_rc}}{{qr(^{self._stem})}} = 0;\n"
                self._machine.write(f"{_NEEDRESTART}/{self._stem}.conf", text.encode(), PUBLIC)
            text = _TEXT.format(
                conditions=f"ConditionUser={uid}" if user else f"After=local-fs.target\nRequiresMountsFor={folder}",
                units="".join(f"Before={each}\n" for each in keeps_down),
                command=" ".join(map(file_word, command(name == f"{self._stem}.service"))),
                timeout=STANDS_FOR,
                precedence="" if user else "OOMScoreAdjust=-1000\n",
            )
            self._machine.write(f"{where}/{name}", text.encode(), PUBLIC)
            self._machine.link(f"{where}/{name}", link)

    @property
    def is_up(self) -> bool:
        return has_processes(self._machine, f"{self._stem}.service")

    def put_up(self, parts: Parts) -> None:
        """Start it, and wait until it has reported in. A user whose manager is down gets it at their login."""
        managers = [(post.user, post.name) for post in self._posts(parts) if self._is_awake(post.user)]
        for user, name in managers:
            manager_of(self._machine, user, ANSWER_TIME).call(["start", "--no-block"], [name])
        end = self._machine.uptime() + ANSWER_TIME
        for user, name in managers:
            while True:
                (answer,) = manager_of(self._machine, user, ANSWER_TIME).show([name], ["Job", "StatusText"])
                if answer["ActiveState"] == "activating" and answer.get("StatusText"):
                    break
                if (answer["ActiveState"] in DOWN_STATES and not answer.get("Job")) or self._machine.uptime() >= end:
                    raise ReadError(f"{UnitName(name, user)} did not come up")
                self._machine.sleep(_POLL)

    def turn_back(self, parts: Parts, keep_up: bool) -> dict[str | None, list[UnitName]]:
        """Cancel the starts that wait behind it. Returns their units, for each manager that answered."""
        found: dict[str | None, list[UnitName]] = {}
        for name, user, _uid, keeps_down in self._posts(parts):
            with contextlib.suppress(ReadError):
                manager = manager_of(self._machine, user, ANSWER_TIME)
                text = manager.call(["list-jobs", "--no-legend", "--full"], [])
                jobs = {unit: number for number, unit in re.findall(r"([0-9]+) +(\S+) +start ", text)}
                if keep_up and name not in jobs:  # As after `systemctl cancel`.
                    manager.call(["start", "--no-block"], [name])
                waiting = [each for each in keeps_down if each in jobs]
                if waiting:
                    manager.run(["cancel"], [jobs[each] for each in waiting])  # One may take another along.
                found.setdefault(user, []).extend(UnitName(each, user) for each in waiting)
        return found

    def take_down(self, parts: Parts) -> None:
        """Stop it, beginning with the system's first unit, whose process would put the others up again."""
        for name, user, _uid, _keeps_down in reversed(list(self._posts(parts))):
            if self._is_awake(user):
                manager_of(self._machine, user, ANSWER_TIME).run(["stop"], [name])

    def remove(self) -> None:
        for folder in (*(f"{where}/{wants}" for where, wants in _WANTS.items()), _SYSTEM, _USERS, _NEEDRESTART):
            for name in self._machine.list_dir(folder) if self._machine.exists(folder) else ():
                if name.startswith(f"{self._stem}."):
                    self._machine.remove(f"{folder}/{name}")

    def _posts(self, parts: Parts) -> Iterator[_Post]:
        """Give one for each part in each manager. The system's first comes last, and is there whatever the units."""
        for number, units in reversed(list(enumerate(parts))):
            stem = f"{self._stem}.part{number}" if number else self._stem
            for user in dict.fromkeys(unit.user for unit in units if unit.runtime == SYSTEMD and unit.user):
                if account := self._machine.account(user):
                    yield _Post(f"{stem}.{account.uid}.service", user, account.uid, _names(units, user))
            if _names(units, None) or not number:
                yield _Post(f"{stem}.service", None, 0, _names(units, None))

    def _is_awake(self, user: str | None) -> bool:
        account = self._machine.account(user) if user else None
        return account is None or self._machine.exists(f"/run/user/{account.uid}/systemd/private")


def _names(units: Sequence[UnitName], user: str | None) -> list[str]:
    return [
        each.name
        for each in units
        if (each.runtime, each.user) == (SYSTEMD, user) and each.kind not in _PART_OF_THE_BOOT
    ]
