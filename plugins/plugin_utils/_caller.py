"""Who is running Ansible."""

from __future__ import annotations

import getpass
import os


def caller() -> str:
    """The login name on the controller. It tells operators apart; it does not authenticate them."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
