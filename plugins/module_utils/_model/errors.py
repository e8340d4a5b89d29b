"""The two ways in which input can be unusable: what the user typed, and what the host answered."""

from __future__ import annotations


class OptionError(Exception):
    """An option has a value that cannot be used. Raised before anything changes."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(f"{option}: {problem}")
        self.option = option


class ReadError(Exception):
    """A read failed. It is `lasting` when trying again cannot help until somebody mends the cause."""

    def __init__(self, cause: str, lasting: bool = False) -> None:
        super().__init__(cause, lasting)
        self.cause = cause
        self.lasting = lasting

    def __str__(self) -> str:
        return self.cause
