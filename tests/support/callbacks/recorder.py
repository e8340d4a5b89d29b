"""Writes each task's result as a line of JSON, beside the usual output."""

import json
import os
import time

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "notification"
    CALLBACK_NAME = "recorder"

    def _record(self, status, result):
        line = {"at": time.monotonic(), "status": status, "host": result._host.name, "task": result._task.name}
        with open(os.environ["RECORDER_FILE"], "a") as file:
            print(json.dumps({**line, "result": dict(result._result)}, default=str), file=file)

    def v2_playbook_on_stats(self, stats):
        """AWX takes these as a job's artifacts."""
        with open(os.environ["RECORDER_FILE"] + ".stats", "w") as file:
            json.dump(stats.custom.get("_run", {}), file)

    def v2_runner_on_ok(self, result):
        self._record("ok", result)

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self._record("failed", result)

    def v2_runner_on_unreachable(self, result):
        self._record("unreachable", result)
