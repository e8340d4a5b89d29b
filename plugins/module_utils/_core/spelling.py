"""How a message names an option: as a playbook has it, or as a flag of the `gpufleet` command."""

from __future__ import annotations

_at_the_shell = False


def speak_to_the_shell(at_the_shell: bool = True) -> None:
    """Say who reads the messages that this process makes from now on."""
    global _at_the_shell
    _at_the_shell = at_the_shell


def is_at_the_shell() -> bool:
    return _at_the_shell


def either(in_a_play: str, at_the_shell: str) -> str:
    """Pick the wording for this process's reader."""
    return at_the_shell if _at_the_shell else in_a_play


def option(name: str) -> str:
    return either(name, flag(name))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
