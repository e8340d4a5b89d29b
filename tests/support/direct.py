"""The collection's modules on lab hosts, with no Ansible: quicker, for the cases that are about the host."""

import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import time

from ansible_collections.gpufleet.admission.plugins.filter.status_table import status_table
from lab.image import LAB, ROOT


@functools.cache
def shared_code():
    """Where a lab host finds this checkout's code: in the one folder that all of them share."""
    files = {path.relative_to(ROOT): path for path in sorted(ROOT.glob("plugins/module*/**/*.py"))}
    files.update({name: ROOT / "tests/support" / name for name in ("call.py", "sweep.py")})
    name = "code-" + hashlib.sha256(b"".join(path.read_bytes() for path in files.values())).hexdigest()[:16]
    folder, partial = LAB / "bytecode" / name, LAB / "bytecode" / f"{name}.{os.getpid()}"
    if not folder.exists():
        for target, source in files.items():
            (partial / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, partial / target)
        try:
            partial.rename(folder)
        except OSError:
            shutil.rmtree(partial)  # Another worker was first.
    return f"/var/cache/bytecode/{name}"


def age(host, seconds=4 * 3600):
    """For the open record, it is as if this much time had passed. The default is a vacate's whole deadline."""
    host.run(f"python3 {shared_code()}/call.py age {seconds}")


class Direct:
    """`options` stands for the inventory's gpufleet_ variables, and `own` for those of each host."""

    def __init__(self):
        self.hosts, self.options, self.own = {}, {}, {}
        self.python, self._servers = "python3", {}

    def add(self, name, host):
        self.hosts[name], self.own[name] = host, {"trust_pid_namespace": True}

    def call(self, name, module, arguments="", check=False, **options):
        """One run of the module. `arguments` are written as they are ad hoc."""
        words = dict(word.split("=", 1) for word in shlex.split(arguments))
        caller = {} if module in ("cli_installed", "_watcher") else {"member": name, "login": "root", "holder": "root"}
        given = {**caller, **self.options, **self.own[name], **options}
        module = "_vacate_step" if module == "pair_vacated" else module  # As its action does.
        if module == "admit" and given.get("slurm_node"):
            module = "_admit_with_slurm"  # As the action does.
        if name not in self._servers or self._servers[name].poll() is not None:  # It dies with its host.
            argv = self.hosts[name].command(f"exec {self.python} {shared_code()}/call.py")
            self._servers[name] = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps([module, words, given, check]), file=self._servers[name].stdin, flush=True)
        result = json.loads(self._servers[name].stdout.readline())
        assert "traceback" not in result, result["traceback"]
        return result

    def succeeds(self, module, arguments="", **options):
        """On the first host."""
        result = self.call(next(iter(self.hosts)), module, arguments, **options)
        assert not result["failed"], result
        return result

    def fails(self, module, arguments="", **options):
        result = self.call(next(iter(self.hosts)), module, arguments, **options)
        assert result["failed"], result
        return result

    def step(self, name, arguments="", waiting=lambda msg: None, **options):
        """pair_vacated, asked again for as long as it is pending. `waiting` hears each message meanwhile."""
        start, changed = time.monotonic(), False
        asks_once = "patience" in options or "patience=" in arguments
        while True:
            clock = {} if asks_once else {"waited": time.monotonic() - start, "patience": 1}
            result = self.call(name, "pair_vacated", arguments, **clock, **options)
            changed |= result["changed"]
            if asks_once or not result.get("pending"):
                return {**result, "changed": changed}
            waiting(result["msg"])
            options["last_wait"] = result.get("waits_for")
            time.sleep(0.3)

    def table(self):
        return status_table({name: self.call(name, "host_occupancy") for name in self.hosts}, None)

    def close(self):
        for server in self._servers.values():
            server.communicate()
        self._servers.clear()
