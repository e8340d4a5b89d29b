"""Lets the runs of one collection share the modules that Ansible has packed, in the folder SHARED_PAYLOADS."""

import os
import zlib
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "notification"
    CALLBACK_NAME = "shared_payloads"

    def v2_playbook_on_play_start(self, play):
        own = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")
        if "SHARED_PAYLOADS" in os.environ and not own.exists():
            shared = Path(os.environ["SHARED_PAYLOADS"], str(zlib.crc32(os.environb[b"ANSIBLE_COLLECTIONS_PATH"])))
            shared.mkdir(parents=True, exist_ok=True)
            own.symlink_to(shared)
