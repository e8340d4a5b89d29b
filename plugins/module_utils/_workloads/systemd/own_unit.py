"""The files of a unit that the collection installs. systemd loads a new one when it starts it, with no reload."""

from __future__ import annotations

from ..._os.machine import PUBLIC, Machine
from .systemctl import unit_word

UNITS_FOLDER = "/etc/systemd/system"


class OwnUnit:
    def __init__(self, name: str, wanted_by: str = "multi-user.target") -> None:
        self.name = name
        self.file, self.boot_link = f"{UNITS_FOLDER}/{name}", f"{UNITS_FOLDER}/{wanted_by}.wants/{name}"

    def write(self, machine: Machine, text: str) -> None:
        if machine.read_optional(self.file) != text:
            machine.write(self.file, text.encode(), PUBLIC)

    def is_enabled(self, machine: Machine) -> bool:
        return machine.exists(self.boot_link)

    def enable(self, machine: Machine) -> None:
        if not self.is_enabled(machine):
            machine.link(self.file, self.boot_link)

    def remove(self, machine: Machine) -> None:
        machine.remove(self.boot_link)
        machine.remove(self.file)


def file_word(text: str) -> str:
    """Quote it as one word of an Exec line in a unit file, where `%` would begin a specifier."""
    return unit_word(text).replace("%", "%%")
