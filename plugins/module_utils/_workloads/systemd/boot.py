"""What starts at boot, as the unit files and their links have it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from ..._core.errors import ReadError
from ..._os.machine import Machine
from ..._os.system import quoted
from ..runtime import ANSWER_TIME
from ..units import UnitName
from .own_unit import UNITS_FOLDER
from .systemctl import Systemctl, manager_of

_NOT_FOUND = "not-found"
_STARTS = {"enabled": True, "disabled": False, "linked": False}


class BootLinks:
    """Reads and sets which units a boot starts. See Runtime for what each method does."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def enablement(self, unit: UnitName) -> str:
        """Read its enablement, such as `enabled` or `static`, or `not-found` for a unit that has no file."""
        done = self._manager(unit).run(["is-enabled"], [unit.name])
        if not done.stdout.strip() and "No such file" not in done.stderr:  # Before 253 it is an error, and no word.
            raise ReadError(f"systemctl is-enabled exited {done.code}: {quoted(done.stderr)}")
        return done.stdout.strip() or _NOT_FOUND

    def enabled_along_with(self, unit: UnitName) -> list[UnitName]:
        """List the units of its Also=. That is no property of the loaded unit, so it is read from the files."""
        text = self._manager(unit).run(["cat"], [unit.name]).stdout
        return [unit._replace(name=name) for line in re.findall(r"(?m)^\s*Also\s*=(.*)", text) for name in line.split()]

    def starts_at_boot(self, unit: UnitName) -> bool | None:
        return _STARTS.get(self.enablement(unit))

    def check_can_boot(self, unit: UnitName) -> None:
        if (state := self.enablement(unit)) in (_NOT_FOUND, "masked", "masked-runtime", "bad"):
            raise ReadError(f"the file of {unit} is {'gone' if state == _NOT_FOUND else state}")

    def set_boot(self, unit: UnitName, starts: bool) -> None:
        verb = "enable" if starts else "disable"
        if self.starts_at_boot(unit) is (not starts):
            with self._keeping_its_link(unit):
                self._manager(unit).call([verb, "--no-reload"], [unit.name])
            if _STARTS.get(state := self.enablement(unit)) is (not starts):
                raise ReadError(f"{unit} is {state} after systemctl {verb}")

    @contextlib.contextmanager
    def _keeping_its_link(self, unit: UnitName) -> Iterator[None]:
        """Put back the link to a unit file that is kept elsewhere. `disable` removes that, and with it the unit."""
        account = self._machine.account(unit.user) if unit.user else None
        path = f"{f'{account.home}/.config/systemd/user' if account else UNITS_FOLDER}/{unit.name}"
        target = self._target_of(path)
        try:
            yield
        finally:
            if target and not self._target_of(path):
                # As its user, who could have put a link in the place of the folder.
                done = self._machine.run(["ln", "-sT", "--", target, path], ANSWER_TIME, account)
                if done.code:
                    raise self._machine.failure("ln", done)

    def _target_of(self, path: str) -> str | None:
        try:
            return self._machine.read_link(path)
        except OSError:
            return None

    def _manager(self, unit: UnitName) -> Systemctl:
        return manager_of(self._machine, unit.user, ANSWER_TIME)
