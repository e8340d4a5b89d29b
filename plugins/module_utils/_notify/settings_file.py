"""The receivers, as a host keeps them. The file is root's alone, since a URL or a header can be a secret."""

from __future__ import annotations

import json
import os

from .._core.errors import OptionError
from .._core.version import VERSION
from .._os.system import System
from .._state.state_file import FOLDER
from .options import Receiver, as_calls, parse_notify

SETTINGS_FILE, UNSENT_FILE = f"{FOLDER}/notify.json", f"{FOLDER}/notify.unsent"


def encode_receivers(notify: object) -> bytes:
    return json.dumps({"version": 1, "release": VERSION, "notify": as_calls(notify)}, sort_keys=True).encode()


def read_receivers(system: System) -> tuple[str, tuple[Receiver, ...]]:
    """Give the host's name, and the receivers."""
    try:
        return os.uname().nodename, parse_notify(json.loads(system.read(SETTINGS_FILE))["notify"])
    except (KeyError, OptionError, OSError, TypeError, ValueError):
        return "", ()
