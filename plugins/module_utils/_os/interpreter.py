"""The Python for what root runs later, with nobody watching."""

from __future__ import annotations

import contextlib
import os

from .._core.errors import ReadError
from .machine import Machine

_USUAL = ("/usr/bin/python3", "/usr/libexec/platform-python", "/usr/local/bin/python3")
_IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 9))"
_ANSWER_TIME = 30.0


def trusted_python(machine: Machine, warnings: list[str]) -> str:
    """Pick a Python for root to run.

    Ansible's own may be in the venv of a user, who could then have root run anything.
    """
    if machine.is_roots_alone(machine.python):
        return machine.python
    for python in filter(machine.is_roots_alone, (*_USUAL, os.path.realpath(machine.python))):
        with contextlib.suppress(ReadError):
            if machine.run([python, "-I", "-c", _IS_RECENT], _ANSWER_TIME).code == 0:
                return python
    warnings.append(
        f"Root will run {machine.python}, which others can change. Install a Python 3.9 or later that root alone owns."
    )
    return machine.python
