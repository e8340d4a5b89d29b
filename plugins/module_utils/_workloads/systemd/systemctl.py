"""Asking a systemd manager, the system's or a user's, about units."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..._core.errors import ReadError
from ..._core.spelling import either
from ..._os.children import Completed
from ..._os.system import Account, System, quoted
from ..units import DEACTIVATING, DOWN_STATES, UnitName, by_manager

_ALWAYS = ("Id", "LoadState", "ActiveState", "SubState")

_STATES = (*DOWN_STATES, "active", "activating", DEACTIVATING, "reloading", "maintenance", "refreshing")

Properties = dict[str, str]


class Systemctl:
    def __init__(self, system: System, account: Account | None = None, timeout: float | None = None) -> None:
        self._system = system
        self._account = account
        self._timeout = timeout

    def run(self, verb: Sequence[str], names: Sequence[str]) -> Completed:
        if self._account and self._system.uid() not in (0, self._account.uid):
            remedy = either("use become", "use sudo")
            raise ReadError(f"only root and {self._account.name} can ask about that user's units; {remedy}", True)
        scope = "--user" if self._account else "--system"
        argv = ["systemctl", scope, "--no-pager", "--no-ask-password", *verb, "--", *names]
        return self._system.run(argv, self._timeout, self._account)

    def call(self, verb: Sequence[str], names: Sequence[str]) -> str:
        """Run it, and return its output or raise. Only the error of `show` quotes systemctl."""
        done = self.run(verb, names)
        if done.code != 0 and verb[0] != "show":
            raise self._system.failure(f"systemctl {verb[0]}", done)
        if done.code != 0:
            words = quoted(done.stderr or done.stdout)
            raise ReadError(f"systemctl {verb[0]} exited {done.code}: {words}", permanent="not been booted" in words)
        return done.stdout

    def show(self, names: Sequence[str], properties: Sequence[str] = ()) -> list[Properties]:
        """One answer for each name, in order. `is-active` would not do: it calls a misspelt unit inactive."""
        return parse_show(self.call(["show", "--all", f"--property={','.join((*_ALWAYS, *properties))}"], names), names)


def manager_of(system: System, user: str | None, timeout: float) -> Systemctl:
    account = None if user is None else system.account(user)
    if user is not None and account is None:
        raise ReadError(f"there is no user {user}", permanent=True)
    return Systemctl(system, account, timeout)


def show_units(
    system: System, units: Iterable[UnitName], properties: Sequence[str], timeout: float
) -> dict[UnitName, Properties]:
    """Read the units' properties, with one call for each manager."""
    return {
        UnitName(name, user): answer
        for user, names in by_manager(units).items()
        for name, answer in zip(names, manager_of(system, user, timeout).show(names, properties))
    }


def parse_show(text: str, names: Sequence[str]) -> list[Properties]:
    blocks = [block for block in text.strip("\n").split("\n\n") if block]
    if len(blocks) != len(names):
        raise ReadError(f"systemctl answered for {len(blocks)} of {len(names)} units")
    return [_parse_block(block, name) for block, name in zip(blocks, names)]


def _parse_block(block: str, name: str) -> Properties:
    properties: Properties = {}
    for line in block.split("\n"):
        key, equals, value = line.partition("=")
        if not equals or key in properties:
            raise ReadError(f"systemctl's answer for {name} is not understood: {quoted(line)!r}")
        properties[key] = value
    for key in _ALWAYS:
        if not properties.get(key):
            raise ReadError(f"systemctl gave no {key} for {name}")
    if properties["ActiveState"] not in _STATES:
        raise ReadError(f"unit {name} is in the unknown state {quoted(properties['ActiveState'])!r}")
    return properties


def unit_word(text: str) -> str:
    """Quote it as one word of an Exec line."""
    return '"' + re.sub(r'([\\"])', r"\\\1", text) + '"'


def variable_line(name: str, value: str) -> str:
    """Write it as a line of an EnvironmentFile."""
    return f'{name}="' + re.sub(r'(["\\`$])', r"\\\1", value) + '"\n'
