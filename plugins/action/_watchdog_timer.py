"""Turn the variables of the role `watchdog` into the command of one round. By default it is run as this play was."""

from __future__ import annotations

import getpass
import json
import os
import sys

from ansible import constants

from ..module_utils._core.coerce import as_argv, decoded
from ..module_utils._core.commands import split_words
from ..module_utils._core.errors import OptionError
from ..module_utils._core.quantities import parse_timeout
from ..module_utils._options.request import parse_name
from ..plugin_utils._action import Result
from ..plugin_utils._plan import PlanAction
from ..plugin_utils._private import connection_flags

_VARIABLES = ("target", "subject", "interval", "state", "command", "user")
_SHORTEST_INTERVAL = 5
_USUAL_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_OF_A_ROUND = {
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
    "ANSIBLE_NOCOLOR": "true",
    # Its connections end with each round, so nobody else may be using them.
    "ANSIBLE_SSH_CONTROL_PATH_DIR": "~/.ansible/cp-watchdog",
    "LC_ALL": "C.UTF-8",
}


class ActionModule(PlanAction):
    MODULE = "_watchdog_timer"
    INVENTORY = ()
    CARRIES = ()
    SECRET = ("run",)

    def act(self, args: Result) -> Result:
        self.check_spelling("watchdog")
        with self.role_variables("watchdog", _VARIABLES) as given:
            subject = parse_name("subject", given.get("subject"))
            run = {} if given.get("state") == "absent" else {"run": self._run_of(given, subject)}
        return self.run_module({"subject": subject, **run})

    def _run_of(self, given: Result, subject: str | None) -> Result:
        if "target" not in given:
            raise OptionError("target", "is needed; it is the pattern of the hosts to watch, such as serving")
        interval = parse_timeout("interval", given.get("interval", "2m"))
        if interval < _SHORTEST_INTERVAL:
            raise OptionError("interval", f"{given['interval']!r} is under 5 seconds; give it a unit, as in 2m")
        target = ",".join(given["target"]) if isinstance(given["target"], list) else str(given["target"])
        variables = json.dumps({"target": target, "subject": subject or "", "only_unready": True})
        own = _as_given(given["command"]) if "command" in given else self._as_this_play()
        argv = [*own["argv"], "gpufleet.admission.restart", "--extra-vars", variables]
        return {**own, "argv": argv, "user": str(given.get("user", getpass.getuser())), "interval": interval}

    def _as_this_play(self) -> Result:
        env = {name: value for name, value in os.environ.items() if name.startswith("ANSIBLE_") or name == "PYTHONPATH"}
        if config := self.task_vars.get("ansible_config_file"):
            env["ANSIBLE_CONFIG"] = str(config)
        # The collection may have been found beside this playbook, which the timer does not run.
        own = os.path.abspath(__file__).rpartition("/ansible_collections/")[0]
        env["ANSIBLE_COLLECTIONS_PATH"] = os.pathsep.join(dict.fromkeys([own, *constants.COLLECTIONS_PATHS]))
        env["PATH"] = os.pathsep.join(dict.fromkeys([os.path.dirname(sys.executable), *_USUAL_PATH]))
        inventories = [f"--inventory={source}" for source in self.task_vars["ansible_inventory_sources"]]
        argv = [sys.executable, "-m", "ansible", "playbook", *inventories, *connection_flags()]
        return {"argv": argv, "folder": os.getcwd(), "env": {**dict(sorted(env.items())), **_OF_A_ROUND}}


def _as_given(command: object) -> Result:
    command = decoded("command", command)
    argv = split_words("command", command) if isinstance(command, str) else as_argv("command", command)
    return {"argv": argv, "folder": "~", "env": _OF_A_ROUND}
