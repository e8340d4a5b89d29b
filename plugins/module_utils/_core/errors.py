"""What can go wrong: what the user typed, what the host answered, and what must not be done."""

from __future__ import annotations

from typing import NamedTuple


class OptionError(Exception):
    """An option has a value that cannot be used. Raised before anything changes."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(f"{option}: {problem}")
        self.option, self.problem = option, problem


class ReadError(Exception):
    """A read failed. It is `permanent` when trying again cannot help until somebody mends the cause."""

    def __init__(self, cause: str, permanent: bool = False) -> None:
        super().__init__(cause, permanent)
        self.cause = cause
        self.permanent = permanent

    def __str__(self) -> str:
        return self.cause


class Refused(Exception):
    """A change was not made, or not finished. The text is a whole message for the operator."""


class Failure(NamedTuple):
    """A read that was needed and failed."""

    cause: str
    permanent: bool = False


def cause_of(error: Exception) -> str:
    """Give the cause without an OSError's number and path, for the end of a sentence."""
    return str(error.strerror if isinstance(error, OSError) else error).rstrip(".")
