"""Following a page of the manual on the lab: its files, its commands, and what it says that they print."""

import json
import re
import shlex
from pathlib import Path

from lab.image import ROOT

STANDINS = Path(__file__).with_name("standins")
# What differs from one run to the next.
_VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:]{8}Z": "TIME",
    r"pid \d+": "pid N",
    r"(deadline in|Down for|took|Downtime: spark-\d|, spark-\d) (\d[\d.]*[hms])+": r"\1 SPAN",
    r"\*{3,}": "***",
}


def _steady(text):
    text = " ".join(text.split())
    for pattern, constant in _VARYING.items():
        text = re.sub(pattern, constant, text)
    return text


def assert_shows(shown, output):
    """The parts between the lines `...` are in the output, word for word and in their order."""
    rest = _steady(output)
    for part in filter(None, map(_steady, re.split(r"(?m)^\.\.\.$", shown))):
        assert part in rest, f"{part}\n\nis not in its place in\n\n{output}"
        rest = rest.partition(part)[2]


class Section:
    """The text under one heading, up to the next. With no heading, all of the page."""

    def __init__(self, controller, page, heading=None):
        self._controller, self.text = controller, (ROOT / page).read_text()
        if heading:
            (self.text,) = re.findall(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", self.text)
        self._examples = []
        for language, block in re.findall(r"(?s)```(console|sh)\n(.*?)```", self.text.replace("\\\n", "")):
            if language == "sh":
                self._examples += [(line, "") for line in block.splitlines()]
            else:
                self._examples += re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block)

    def block(self, language):
        (block,) = re.findall(rf"(?s)```{language}\n(.*?)```", self.text)
        return block

    def write_files(self, host=None):
        """Those with a full path go to the host."""
        for text, name in re.findall(r"(?s)```yaml\n(# (\S+)\n.*?)```", self.text):
            (host if name.startswith("/") else self._controller).write(name, text)
        return self

    def run(self, *codes):
        """Run its next commands, one for each exit code, and return the last run."""
        for code in codes:
            command, shown = self._examples.pop(0)
            run = self._controller.start(*shlex.split(command)).ends(code)
            assert_shows(shown, run.output)
        return run

    def finish(self, *codes):
        """The same, for all the commands that are left."""
        assert len(self._examples) == len(codes), self._examples
        return self.run(*codes)


def connect(controller, hosts, **variables):
    """Reach the hosts as spark-1 and so on from a page's own inventory, and leave `host_vars` to the page.

    SSH picks the host, by its name.
    """
    for number, host in enumerate(hosts, 1):
        (controller.folder / f"spark-{number}").symlink_to(host.folder)
    connection = hosts[0].connection()
    arguments = connection["ansible_ssh_common_args"]
    connection["ansible_ssh_common_args"] = arguments.replace(str(hosts[0].folder), f"{controller.folder}/%h")
    connection["ansible_control_path"] += "-%%h"
    controller.write("group_vars/all.json", json.dumps({**connection, "gpufleet_stable_for": 0.2, **variables}))
    controller.hosts = {name: {} for name in controller.hosts}
    controller.env["SUDO_USER"] = "ops"  # The login name that the pages show.


def install_standins(host):
    """Under /usr, which the lab's containers borrow. The launchers go where the manual has them."""
    for server in (STANDINS.with_name("server.py"), STANDINS / "ollama.py"):
        host.write(f"/usr/local/lib/{server.name}", server.read_text())
    for program in (path for path in STANDINS.iterdir() if path.suffix in ("", ".sh")):
        path = f"/opt/{program.name}" if program.suffix else f"/usr/local/bin/{program.name}"
        host.run(f"cat >{path}; chmod 755 {path}", program.read_text())
