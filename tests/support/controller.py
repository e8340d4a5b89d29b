"""The real ansible and ansible-playbook commands, on an inventory of lab hosts."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

from lab.image import ROOT


class Run:
    """One command, started at once."""

    def __init__(self, argv, stem, env):
        self._records, self._log = stem.with_suffix(".jsonl"), stem.with_suffix(".log")
        self._records.touch()
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(
                argv,
                cwd=stem.parent,
                env={**env, "RECORDER_FILE": str(self._records)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def ends(self, code=None, timeout=400):
        self.process.wait(timeout=timeout)
        assert code in (None, self.process.returncode), self.output
        assert "Traceback" not in self.output, self.output
        return self

    @property
    def code(self):
        return self.process.returncode

    @property
    def output(self):
        return self._log.read_text()

    @property
    def records(self):
        return [json.loads(line) for line in self._records.read_text().splitlines()]

    @property
    def artifacts(self):
        return json.loads(self._records.with_suffix(".jsonl.stats").read_text())

    def results(self, task):
        return {record["host"]: record["result"] for record in self.records if record["task"] == task}

    @property
    def turns(self):
        """The module runs of the vacate's roles, as (member, state, result)."""
        items = [item for record in self.records for item in record["result"].get("results", ())]
        taken = [item for item in items if item.get("__vacate_turn", {}).get("state") and not item.get("skipped")]
        return [(item["__vacate_turn"]["member"], item["__vacate_turn"]["state"], item) for item in taken]

    def said(self, state):
        return [f"{member}: {result['msg']}" for member, each, result in self.turns if each == state]

    @property
    def result(self):
        """That of the last task."""
        return self.records[-1]["result"]

    @property
    def failures(self):
        """The message of each host's last failed task."""
        return {record["host"]: record["result"]["msg"] for record in self.records if record["status"] == "failed"}

    @property
    def failure(self):
        """That of the one host that failed, or the one that all of them share."""
        first, *others = self.failures.values()
        assert others == [first] * len(others)
        return first


class Controller:
    def __init__(self, folder):
        self.folder = folder
        self.hosts = {}
        self.variables = {}
        self.runs = []
        self._numbers = itertools.count()
        self.env = {
            **os.environ,
            "ANSIBLE_COLLECTIONS_PATH": str(ROOT / ".build/collections"),
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callbacks")),
            "ANSIBLE_LOAD_CALLBACK_PLUGINS": "true",
            "ANSIBLE_INVENTORY": str(folder / "inventory.json"),
            "ANSIBLE_GATHERING": "explicit",
            "ANSIBLE_NOCOLOR": "true",
        }

    def add(self, name, host, **variables):
        self.hosts[name] = {**host.connection(), **variables}

    def connect_by_template(self):
        """As an inventory does that has `ansible_host: "{{ inventory_hostname }}.lan"`."""
        for key in ("ansible_ssh_common_args", "ansible_control_path", "ansible_python_interpreter"):
            self.variables[f"all_{key}"] = {name: variables.pop(key) for name, variables in self.hosts.items()}
            self.variables[key] = f"{{{{ all_{key}[inventory_hostname] }}}}"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *argv):
        self.write("inventory.new", json.dumps({"all": {"hosts": self.hosts, "vars": self.variables}})).rename(
            self.folder / "inventory.json"
        )
        self.runs.append(Run(argv, self.folder / f"run-{next(self._numbers)}", self.env))
        return self.runs[-1]

    def adhoc(self, pattern, module, arguments="", *flags):
        return self.start("ansible", pattern, "-m", f"gpufleet.admission.{module}", "-a", arguments, *flags)

    def play(self, text, *flags):
        return self.start("ansible-playbook", self.write(f"play-{next(self._numbers)}.yml", text), *flags)

    def playbook(self, name, *flags):
        return self.start("ansible-playbook", f"gpufleet.admission.{name}", *flags)

    def kill(self, run):
        """As a crash would. From ansible-core 2.19 on, each worker has a session of its own."""
        pids, found = [run.process.pid], []
        while pids:
            found.append(pid := pids.pop())
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids += map(int, children.read_text().split())
        for pid in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run.process.wait()

    def close(self):
        for run in self.runs:
            if run.process.poll() is None:
                os.killpg(run.process.pid, 9)
                run.process.wait()
